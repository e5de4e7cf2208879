//go:build cgo && linux

package ucc

/*
#include <stdlib.h>
#include "bridge.h"
*/
import "C"

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/oob"
	"github.com/lockstep/lockstep/internal/control"
)

const (
	// teamIDs is how many ids UCC leaves to its user.
	teamIDs = 1 << 15
	// salts is how many sets of tags, one for each channel, fit below UCC's own.
	salts = 1 << 12
)

// A team is a backend.Comm and a backend.Messenger. process guards it.
type team struct {
	rank, size int
	// UCX keeps data that nobody received, and would give it to a later team with the
	// same id and tags. These 27 bits are random, to make that as good as impossible.
	id, salt int

	handle   unsafe.Pointer // C memory, and nil once closed
	exchange *C.struct_lockstep_ucc_exchange
	pending  map[*operation]bool
}

// form makes the team. One that is half made cannot be destroyed, so it stays.
func (t *team) form(m *oob.Channel) error {
	t.rank, t.size = m.Rank(), m.Size()
	if err := t.agreeOnID(m); err != nil {
		return err
	}
	t.exchange = (*C.struct_lockstep_ucc_exchange)(C.calloc(1, C.sizeof_struct_lockstep_ucc_exchange))
	err := m.Await(func() (bool, error) {
		for {
			done, err := t.advanceForming()
			if done || err != nil || !bool(t.exchange.wanted) {
				return done, err
			}
			// UCC's memory, which it leaves alone until wanted is cleared.
			src := unsafe.Slice((*byte)(t.exchange.src), t.exchange.size)
			dst := unsafe.Slice((*byte)(t.exchange.dst), t.size*len(src))
			all := make([]byte, len(dst))
			if err := m.AllGather(all, slices.Clone(src)); err != nil {
				return false, err
			}
			copy(dst, all)
			t.exchange.wanted = false
		}
	})
	return m.Agree(err)
}

// agreeOnID takes the first member's proposals until one is free in every process.
func (t *team) agreeOnID(m *oob.Channel) error {
	const attempts = 100
	for range attempts {
		proposals, err := control.AllGatherValues(m, rand.Uint32())
		if err != nil {
			return err
		}
		proposal := int(proposals[0])
		t.id, t.salt = proposal%teamIDs, proposal/teamIDs%salts
		answers, err := control.AllGatherValues(m, t.claimID())
		if err == nil && !slices.Contains(answers, false) {
			return nil
		}
		process.Lock()
		t.releaseID()
		process.Unlock()
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("too many groups are open for UCC's %d ids; close some", teamIDs)
}

// claimID reports whether the id was free.
func (t *team) claimID() bool {
	process.Lock()
	defer process.Unlock()
	if process.teams[t.id] != nil {
		return false
	}
	process.teams[t.id] = t
	return true
}

func (t *team) releaseID() {
	if process.teams[t.id] == t {
		delete(process.teams, t.id)
	}
}

func (t *team) advanceForming() (done bool, err error) {
	process.Lock()
	defer process.Unlock()
	status := C.int(C.ABI_OK)
	if t.handle == nil {
		var handle unsafe.Pointer // C memory
		status = C.lockstep_ucc_team_start(C.int(t.rank), C.int(t.size), C.int(t.id), t.exchange, &handle)
		t.handle = handle
	}
	if status == C.ABI_OK {
		status = C.lockstep_ucc_team_test(t.handle)
	}
	if status < 0 {
		return false, fmt.Errorf("cannot make a team: %w; check UCX_TLS and UCX_NET_DEVICES", statusError(status))
	}
	return status == C.ABI_OK, nil
}

// A shared is a second handle on a team, which leaves the closing to the first.
type shared struct{ *team }

// Share implements backend.Comm.
func (t *team) Share() backend.Comm { return shared{t} }

func (shared) Close() error { return nil }

func (t *team) Close() error {
	process.Lock()
	defer process.Unlock()
	handle := t.handle
	// UCC cannot cancel an operation. Its team, and its pinned memory, stay in process.
	t.handle = nil
	if handle == nil || len(t.pending) > 0 {
		return nil
	}
	status := C.lockstep_ucc_team_destroy(handle)
	if status < 0 {
		return fmt.Errorf("ucc: closing a team: %w", statusError(status))
	}
	if status == C.ABI_OK { // anything else would wait for peers
		C.free(unsafe.Pointer(t.exchange)) // C memory
		t.releaseID()
	}
	return nil
}
