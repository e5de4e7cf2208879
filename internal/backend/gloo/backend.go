//go:build gloo && cgo && linux

package gloo

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#cgo CXXFLAGS: -std=c++17 -Wall -Wextra -Werror
#cgo LDFLAGS: -lgloo
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"context"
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

// Probe describes the library, or says why it cannot be used.
func Probe() (detail string, err error) {
	if _, err := chosenAddress(); err != nil {
		return "", err
	}
	return "Gloo " + C.GoString(C.lockstep_gloo_version()), nil
}

type library struct {
	boot backend.Bootstrap

	mu      sync.Mutex
	devices map[netip.Addr]*C.lockstep_gloo_device
}

// Open returns the backend. It involves no other rank.
func Open(boot backend.Bootstrap) (backend.Backend, error) {
	if _, err := Probe(); err != nil {
		return nil, err
	}
	return &library{boot: boot, devices: map[netip.Addr]*C.lockstep_gloo_device{}}, nil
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
		addresses := make([]byte, m.Size()*C.LOCKSTEP_GLOO_ADDRESS)
		oneNetwork := len(slices.Compact(networks)) == 1
		if err := m.Agree(l.listen(c, addresses, oneNetwork)); err != nil {
			return err
		}
		if addresses, err = m.AllToAll(addresses); err != nil {
			return err
		}
		// This also keeps a quick member from closing while another still connects.
		return m.Agree(c.connect(ctx, addresses))
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("gloo: %w", err), c.Close())
	}
	unclosed.Store(c, l) // only now, since connect uses the mesh without its lock
	return c, nil
}

// listen gives c a socket for each peer, and writes their addresses.
func (l *library) listen(c *messenger, addresses []byte, oneNetwork bool) error {
	ip, err := listeningAddress(oneNetwork)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	device := l.devices[ip]
	if device == nil {
		text := C.CString(ip.String())
		defer C.free(unsafe.Pointer(text)) // C memory
		if err := takeError(C.lockstep_gloo_open(text, &device)); err != nil {
			return fmt.Errorf("cannot listen on %v: %w; set %s to another interface", ip, err, interfaceVariable)
		}
		l.devices[ip] = device
	}
	var mesh *C.lockstep_gloo_mesh
	// C fills addresses, and keeps no pointer to it.
	err = takeError(C.lockstep_gloo_listen(device, C.int(c.rank), C.int(len(c.ranks)), unsafe.Pointer(&addresses[0]), &mesh))
	if err != nil {
		return fmt.Errorf("cannot open a socket for each of %d peers: %w; check ulimit -n", len(c.ranks)-1, err)
	}
	c.mesh = mesh
	return nil
}

// connect takes the peers in rank order, as they all do, so none waits in a circle.
func (c *messenger) connect(ctx context.Context, addresses []byte) error {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		C.lockstep_gloo_interrupt(c.mesh)
		close(interrupted)
	})
	var err error
	for peer := 0; peer < len(c.ranks) && err == nil && ctx.Err() == nil; peer++ {
		if peer == c.rank {
			continue
		}
		address := unsafe.Pointer(&addresses[peer*C.LOCKSTEP_GLOO_ADDRESS]) // C copies it
		if err = takeError(C.lockstep_gloo_connect(c.mesh, C.int(peer), address)); err != nil {
			err = fmt.Errorf("cannot connect to rank %d: %w; set %s to an interface that all hosts can reach",
				c.ranks[peer], err, interfaceVariable)
		}
	}
	if !stop() {
		<-interrupted
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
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
