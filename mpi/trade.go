package mpi

/*
#cgo noescape lockstep_mpi_trade
#cgo nocallback lockstep_mpi_trade
#include "bridge.h"
*/
import "C"

import (
	"runtime"
	"sync"

	"github.com/lockstep/lockstep/internal/native/pace"
	"github.com/lockstep/lockstep/internal/native/trade"
)

// A post implements trade.Post. Its buffers stay pinned between trades, since the next
// one nearly always has the same.
type post struct {
	state     C.struct_lockstep_mpi_trade
	all, mine *C.char
	pins      runtime.Pinner
}

// posts holds each post until it is closed. The library may still write to the buffers
// of one that was abandoned.
var posts sync.Map

func init() {
	trade.NewPost = func(comm uintptr, rank, size, tag int) trade.Post {
		p := &post{state: C.struct_lockstep_mpi_trade{
			isend: mpiSend.started.entry(), irecv: mpiRecv.started.entry(), test: mpiTest.entry(),
			comm: C.uintptr_t(comm), rank: C.int(rank), size: C.int(size), tag: C.int(tag),
		}}
		posts.Store(p, nil)
		return p
	}
}

func (p *post) Start(all, mine []byte, lengths []int) error {
	into, _ := extentOf(all[:len(mine)*int(p.state.size)])
	from, room := extentOf(mine)
	if into != p.all || from != p.mine {
		p.pins.Unpin()
		p.pins.Pin(into)
		p.pins.Pin(from)
		p.all, p.mine = into, from
	}
	for i, n := range lengths {
		p.state.lengths[i] = C.int(min(n, room))
	}
	p.state.room = C.int(room)
	return p.advance(into, from)
}

func (p *post) Poll() (bool, error) {
	if p.state.done < p.state.started {
		if err := p.advance(nil, nil); err != nil {
			return false, err
		}
	}
	return p.state.done == p.state.started, nil
}

func (p *post) advance(all, mine *C.char) error {
	if session.level == ThreadSerialized {
		if err := enter(); err != nil {
			return named("Test", err)
		}
	}
	pace.Call(pace.UnknownSize)
	if code := C.lockstep_mpi_trade(&p.state, all, mine); code != 0 {
		return leaveFailed("Test", mpiTest, code)
	}
	leaveDirect()
	return nil
}

func (p *post) Close() {
	p.pins.Unpin()
	posts.Delete(p)
}

// This compiles only while C has room for as many ranks.
var _ [C.LOCKSTEP_MPI_TRADERS - trade.MaxRanks]byte
