package main

import (
	"context"
	"runtime/debug"

	"github.com/lockstep/lockstep/dist"
)

// The kinds of memory.
const (
	hostMemory   = "host"
	sharedMemory = "shared"
	deviceMemory = "device"
)

// A memory is what buffers are cut from.
type memory[T dist.Element] struct {
	host   []T // the memory itself, or the copy that checks use of a device's
	buffer dist.Buffer
	// On a device, these copy a part of host that starts at an element.
	upload, download func(part []T, at int) error
	release          func() error
}

// allocate returns n elements whose pages exist. All ranks call it.
func allocate[T dist.Element](ctx context.Context, s *session, n int) (*memory[T], error) {
	m := &memory[T]{release: func() error { return nil }}
	if s.memory == deviceMemory && n > 0 {
		return allocateOnDevice[T](s.device, n)
	}
	if s.memory == sharedMemory {
		shared, err := dist.Shared[T](ctx, s.world, n)
		if err != nil {
			return nil, err
		}
		m.host, m.release = shared.Data(), shared.Close
	} else {
		m.host = make([]T, n)
	}
	m.buffer = dist.Slice(m.host)
	clear(m.host)
	return m, nil
}

func (m *memory[T]) free() error {
	err := m.release()
	*m = memory[T]{}
	debug.FreeOSMemory() // or the next type's memory comes on top
	return err
}

// A view is a part of a memory.
type view[T dist.Element] struct {
	dist.Buffer
	host []T
	of   *memory[T]
	at   int
}

func (m *memory[T]) view(at, n int) view[T] {
	if n == 0 {
		at = 0
	}
	return view[T]{m.buffer.Sub(at, at+n), m.host[at : at+n], m, at}
}

func (v *view[T]) upload() error   { return v.copyWith(v.of.upload) }
func (v *view[T]) download() error { return v.copyWith(v.of.download) }

func (v *view[T]) copyWith(transfer func(part []T, at int) error) error {
	if transfer == nil || len(v.host) == 0 {
		return nil
	}
	return transfer(v.host, v.at)
}
