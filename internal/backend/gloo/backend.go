//go:build gloo && cgo && linux

package gloo

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#cgo CXXFLAGS: -std=c++17 -Wall -Wextra -Werror -I${SRCDIR}/include
#cgo LDFLAGS: -lgloo
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"sync"
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/oob"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/proc"
)

// Without this, go mod vendor would leave the header out.
//
//go:embed include/gloo/common/memory.h
var _ string

// Probe describes the library, or says why it cannot be used.
func Probe() (detail string, err error) {
	if _, err := chosenAddress(); err != nil {
		return "", err
	}
	return "Gloo " + C.GoString(C.lockstep_gloo_version()), nil
}

type library struct {
	boot    backend.Bootstrap
	outward netip.Addr

	mu      sync.Mutex
	devices map[netip.Addr]*C.lockstep_gloo_device
}

// Open returns the backend. It involves no other rank. outward is this host's address that has
// reached the others, or zero.
func Open(boot backend.Bootstrap, outward netip.Addr) (backend.Backend, error) {
	if _, err := Probe(); err != nil {
		return nil, err
	}
	return &library{boot: boot, outward: outward, devices: map[netip.Addr]*C.lockstep_gloo_device{}}, nil
}

func (*library) Name() string { return Name }

func (l *library) Connect(ctx context.Context, ranks []int, id uint32) (backend.Comm, error) {
	c := &messenger{ranks: slices.Clone(ranks), pending: map[*message]bool{}}
	err := oob.With(ctx, l.boot, ranks, id, func(m *oob.Channel) error {
		c.rank = m.Rank()
		own := proc.Identify().Network
		networks, err := control.AllGatherValues(m, own)
		if err != nil {
			return err
		}
		oneNetwork := len(slices.Compact(networks)) == 1
		ip, err := listeningAddress(oneNetwork, l.outward)
		if err == nil {
			err = l.makeMesh(c, ip)
		}
		if err := m.Agree(err); err != nil {
			return err
		}
		return c.connect(ctx, m, ip)
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("gloo: %w", err), c.Close())
	}
	unclosed.Store(c, l) // only now, since connect uses the mesh without its lock
	return c, nil
}

// makeMesh gives c a mesh that has no sockets yet.
func (l *library) makeMesh(c *messenger, ip netip.Addr) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	device := l.devices[ip]
	if device == nil {
		text := C.CString(ip.String())
		defer C.free(unsafe.Pointer(text)) // C memory
		if err := takeError(C.lockstep_gloo_open(text, &device)); err != nil {
			return cannotListen(ip, err)
		}
		l.devices[ip] = device
	}
	var mesh *C.lockstep_gloo_mesh
	err := takeError(C.lockstep_gloo_make_mesh(device, C.int(c.rank), C.int(len(c.ranks)), &mesh))
	c.mesh = mesh
	return err
}

// Close also closes the groups that a failure has left with unfinished messages. They
// would keep their sockets and buffers, and the device its thread.
func (l *library) Close() error {
	var errs []error
	unclosed.Range(func(c, owner any) bool {
		if owner == l {
			errs = append(errs, c.(*messenger).Close())
		}
		return true
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, device := range l.devices {
		C.lockstep_gloo_release(device)
	}
	clear(l.devices)
	return errors.Join(errs...)
}

// sourceLine is the place in Gloo's source with which its errors begin.
var sourceLine = regexp.MustCompile(`^\[[^]]*\.(cc|h):\d+\] `)

func takeError(text *C.char) error {
	if text == nil {
		return nil
	}
	defer C.free(unsafe.Pointer(text)) // C memory
	return errors.New(sourceLine.ReplaceAllString(C.GoString(text), ""))
}
