// Package meeting is how the members of a group exchange what a library needs in
// order to connect them. It runs over the backend through which the job has met.
package meeting

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/backend"
)

// A Meeting joins the members of one group. Its calls block, and all members make
// the same ones. They give up with the context that Hold was given.
type Meeting struct {
	Rank, Size int // within the group

	ctx        context.Context
	comm       backend.Comm
	ranks      []int
	unfinished bool
}

// Hold runs agenda in a meeting of the given world ranks.
func Hold(ctx context.Context, boot backend.Bootstrap, ranks []int, id uint32, agenda func(m *Meeting) error) error {
	comm, err := boot.Connect(ctx, ranks, id)
	if err != nil {
		return err
	}
	m := &Meeting{Rank: slices.Index(ranks, boot.Place().Rank), Size: len(ranks), ctx: ctx, comm: comm, ranks: ranks}
	err = agenda(m)
	if !m.unfinished {
		_ = comm.Close() // the outcome is settled, and must be the same on all members
	}
	return err
}

// AllGather returns every member's own, in rank order. All are equally long.
func (m *Meeting) AllGather(own []byte) ([]byte, error) {
	all := make([]byte, m.Size*len(own))
	return all, m.finish(m.comm.AllGather(all, own))
}

// AllToAll sends an equal part of out to each member, and returns their parts.
func (m *Meeting) AllToAll(out []byte) ([]byte, error) {
	part := len(out) / m.Size
	src := backend.Blocks{Data: out, Offsets: make([]int, m.Size), Sizes: slices.Repeat([]int{part}, m.Size)}
	for i := range src.Offsets {
		src.Offsets[i] = i * part
	}
	dst := src
	dst.Data = make([]byte, len(out))
	return dst.Data, m.finish(m.comm.AllToAll(dst, src))
}

// maxReason is how much of an error's text reaches the other members.
const maxReason = 512

// Agree returns an error on every member if any member's own is not nil, so that
// none waits for one that has given up.
func (m *Meeting) Agree(own error) error {
	if m.unfinished {
		return own
	}
	err := m.hearOut(own)
	if own != nil {
		return own
	}
	return err
}

func (m *Meeting) hearOut(own error) error {
	failed, reason := []byte{0}, make([]byte, maxReason)
	if own != nil {
		failed[0] = 1
		copy(reason, own.Error())
	}
	all, err := m.AllGather(failed)
	first := slices.Index(all, 1)
	if err != nil || first < 0 {
		return err
	}
	if err := m.finish(m.comm.Broadcast(reason, first)); err != nil {
		return err
	}
	return fmt.Errorf("on rank %d: %s", m.ranks[first], unix.ByteSliceToString(reason))
}

func (m *Meeting) finish(op backend.Operation, err error) error {
	if err == nil {
		err = m.Await(op.Poll)
	}
	m.unfinished = m.unfinished || err != nil
	return err
}

// Await polls until it hears true or an error. After the first millisecond it sleeps
// in between.
func (m *Meeting) Await(poll func() (bool, error)) error {
	for start := time.Now(); ; {
		if done, err := poll(); done || err != nil {
			return err
		}
		if m.ctx.Err() != nil {
			return context.Cause(m.ctx)
		}
		if waited := time.Since(start); waited > time.Millisecond {
			time.Sleep(min(waited/16, 20*time.Millisecond))
			continue
		}
		runtime.Gosched()
		_, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) // it cannot fail
	}
}
