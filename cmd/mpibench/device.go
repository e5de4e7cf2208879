package main

import (
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/ncclbind"
)

// deviceColdSpan is several times the cache of any current GPU.
const deviceColdSpan = 512 << 20

// A device is this rank's GPU, and the stream that its calls follow.
type device struct {
	gpu    *ncclbind.Device
	stream ncclbind.Stream
}

func openDevice() (d device, err error) {
	if d.gpu, err = ncclbind.OpenDevice(dist.DeviceIndex()); err != nil {
		return d, err
	}
	if d.stream, err = d.gpu.NewStream(); err != nil {
		return d, errors.Join(err, d.gpu.Close())
	}
	return d, nil
}

func (d device) close() error { return errors.Join(d.stream.Close(), d.gpu.Close()) }

func allocateOnDevice[T dist.Element](d device, n int) (*memory[T], error) {
	onGPU, err := ncclbind.Alloc[T](d.gpu, n)
	if err != nil {
		return nil, fmt.Errorf("%w; choose a smaller size", err)
	}
	m := &memory[T]{
		host:     make([]T, n),
		buffer:   dist.DeviceSlice[T](onGPU.Ptr(), n).OnStream(d.stream.Handle()),
		upload:   func(part []T, at int) error { return ncclbind.Upload(onGPU.Sub(at, at+len(part)), part, d.stream) },
		download: func(part []T, at int) error { return ncclbind.Download(part, onGPU.Sub(at, at+len(part)), d.stream) },
		release:  onGPU.Free,
	}
	if err := m.upload(m.host, 0); err != nil {
		return nil, errors.Join(err, m.release())
	}
	return m, nil
}
