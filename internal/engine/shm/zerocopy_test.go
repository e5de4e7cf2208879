package shm

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// kernelAllowsSingleCopy is false under QEMU and in some containers. The tests then check
// the fallback to staging.
func kernelAllowsSingleCopy(t *testing.T) bool {
	allowed := readProcess(make([]byte, 1), pid, uintptr(unsafe.Pointer(&pid))) // a variable that does not move
	if !allowed {
		t.Log("process_vm_readv is not allowed here")
	}
	return allowed
}

var anyAccess = engine.Access{Shared: true, SingleCopy: true}

// staged reports whether any rank has used its bulk buffers.
func (g *group) staged() bool {
	return slices.ContainsFunc(g.members, func(p *member) bool { return p.transport.pages.pooled })
}

func TestSharedBuffersAreNotStaged(t *testing.T) {
	for _, ranks := range []int{2, 5} {
		g := newGroup(t, ranks, tiny)
		g.share(t, 64<<10)
		for _, kind := range []func(args) operation{average, reduce, reduceScatter, broadcast, gather, gatherUneven, scatter, allToAll} {
			for _, seed := range []uint64{0, 17} {
				require.NoError(t, g.perform(kind(args{seed: seed, ranks: ranks, n: 3000, placement: shared})))
			}
		}
		require.False(t, g.staged())
		g.close(t)
	}
}

func TestSingleCopyBuffersAreNotStaged(t *testing.T) {
	g := newGroup(t, 2, singleCopying)
	defer g.close(t)
	for _, kind := range []func(args) operation{reduceScatter, broadcast, gather, gatherUneven, scatter, allToAll} {
		require.NoError(t, g.perform(kind(args{seed: 1, ranks: 2, n: 3000})))
	}
	require.Equal(t, !kernelAllowsSingleCopy(t), g.staged())
}

func TestRanksMayCloseARegionAtDifferentTimes(t *testing.T) {
	g := newGroup(t, 3, tiny)
	defer g.close(t)
	g.share(t, 64<<10)
	closeOn := func(rank int) {
		g.members[rank].regions[0].Close()
		g.members[rank].regions = nil
	}
	closeOn(1)
	require.NoError(t, g.perform(broadcast(args{seed: 6, ranks: 3, n: 3000, placement: mixed}))) // from rank 0, and ordinary on rank 1
	closeOn(0)
	closeOn(2)
	require.NoError(t, g.perform(average(args{ranks: 3, n: 3000})))
	require.False(t, g.members[0].transport.regions.inUse, "calls no longer spend a round on asking")
}

func TestAllFallBackWhenOneRankCannotRead(t *testing.T) {
	allowed := kernelAllowsSingleCopy(t)
	for _, kind := range []func(args) operation{reduceScatter, broadcast, gather, allToAll} {
		for _, before := range []int{0, 2} { // calls that go well
			g, s := newGroup(t, 2, singleCopying), kind(args{ranks: 2, n: 3000})
			require.NoError(t, g.perform(slices.Repeat([]operation{s}, before)...))
			require.NoError(t, errors.Join(g.each(func(p *member) (err error) {
				if p.rank == 1 && allowed {
					err = forbidSingleCopy()
				}
				return errors.Join(err, p.perform(s, s))
			})...))
			require.True(t, g.members[0].transport.singleCopy.refused && g.members[1].transport.singleCopy.refused)
			g.close(t)
		}
	}
}

func TestAProcessWithAPeersPIDIsNotBelieved(t *testing.T) {
	g := newGroup(t, 2, singleCopying)
	defer g.close(t)
	require.NoError(t, g.perform(broadcast(args{ranks: 2, n: 3000})))
	if !kernelAllowsSingleCopy(t) {
		g.members[1].transport.singleCopy.peers[0].read = true
		require.False(t, g.members[1].transport.verifyPeers(), "a nonce that cannot be read proves nothing")
		return
	}
	require.NoError(t, g.perform(operation{control.Broadcast, func(p *member) error {
		m := p.transport
		if _, err := m.beginZeroCopy(opBroadcast, anyAccess, make([]byte, 1000), 1000, false); err != nil {
			return err
		}
		if p.rank == 1 { // it has been frozen, and the nonce is no longer at its address
			m.read(make([]byte, 1000), 0, 0, memcopy.Builtin)
			m.singleCopy.since = m.singleCopy.since.Add(-pidReuse)
			m.zeroCopy.descriptors[0].identity.nonce++
		}
		if done, err := m.endZeroCopy(); done {
			return errors.Join(err, errWrong)
		}
		return nil
	}}))
}

func TestOnlyPeersThatWereReadAreVerified(t *testing.T) {
	if !kernelAllowsSingleCopy(t) {
		t.Skip("the kernel refuses process_vm_readv")
	}
	g := newGroup(t, 4, singleCopying)
	defer g.close(t)
	require.NoError(t, g.perform(scatter(args{seed: 2, ranks: 4, n: 3000})))
	require.Equal(t, []peerState{{}, {}, {verified: true}, {}}, g.members[1].transport.singleCopy.peers)
}

// abortEarly has rank 0 of a pair give up a call in its last round, and then fill its buffer
// with sevens, all before rank 1 touches that buffer. It returns the buffer.
func abortEarly(t *testing.T, g *group, a args, c collective, early func(p *member, buf []byte) error, late func(m *Transport, buf []byte)) []float32 {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	g.members[0].ctx = ctx
	bufs, left := [2][]float32{}, make(chan struct{})
	errs := g.each(func(p *member) error {
		buf := a.place(p, numbers(1, p.rank, a.n))
		bufs[p.rank] = buf
		if p.rank == 0 {
			defer close(left)
			defer copy(buf, slices.Repeat([]float32{7}, a.n))
			return p.call(control.Header{Call: control.Split}, func(p *member) error { return early(p, bytesOf(buf)) })
		}
		return p.call(control.Header{Call: control.Split}, func(p *member) error {
			if begun, err := p.transport.beginZeroCopy(c, anyAccess, bytesOf(buf), 4*a.n, false); !begun {
				return errors.Join(err, errWrong)
			}
			cancel()
			<-left
			late(p.transport, bytesOf(buf))
			_, err := p.transport.endZeroCopy()
			return err
		})
	})
	require.ErrorIs(t, errs[0], context.Canceled)
	require.ErrorContains(t, errs[1], "was given up by rank 0")
	return bufs[0]
}

func TestReadingTheBufferOfAnAbortedCallIsAnError(t *testing.T) {
	for _, placement := range []placement{ordinary, shared} {
		g := newGroup(t, 2, singleCopying)
		g.share(t, 64<<10)
		abortEarly(t, g, args{ranks: 2, n: 3000, placement: placement}, opBroadcast,
			func(p *member, buf []byte) error { return p.Broadcast(buf, 0) },
			func(m *Transport, buf []byte) { m.read(buf, 0, 0, memcopy.Builtin) })
		g.close(t)
	}
}

func TestALatePeerCannotWriteToTheBufferOfAnAbortedCall(t *testing.T) {
	g := newGroup(t, 2, tiny)
	defer g.close(t)
	g.share(t, 64<<10)
	buf := abortEarly(t, g, args{ranks: 2, n: 3000, placement: shared}, opReduce,
		func(p *member, buf []byte) error { return p.Reduce(buf, elem.Float32, elem.Sum, engine.Everyone) },
		func(m *Transport, buf []byte) { copy(m.zeroCopy.region.from(0, 0), buf) })
	require.Equal(t, slices.Repeat([]float32{7}, len(buf)), buf)
}

func TestAutotuningFollowsTheFasterMethod(t *testing.T) {
	tuning := singleCopying
	tuning.AlwaysSingleCopy, tuning.MinInterval, tuning.MaxInterval = false, 2, 10
	g := newGroup(t, 2, tuning)
	defer g.close(t)
	// choices returns s for each staged call and c for each by single copy, if the ranks take the given times for them.
	choices := func(calls int, times [2]map[byte]time.Duration) string {
		var methods [2][]byte
		require.NoError(t, g.perform(slices.Repeat([]operation{{control.AllToAll, func(p *member) error {
			single, err := p.transport.preferSingleCopy(opAllToAll, 1000)
			method := map[bool]byte{false: 's', true: 'c'}[single]
			if s := &p.transport.autotuner; s.timing != nil {
				*s.timing, s.timing = times[p.rank][method], nil
			}
			methods[p.rank] = append(methods[p.rank], method)
			return err
		}}}, calls)...))
		require.Equal(t, methods[0], methods[1])
		return string(methods[0])
	}
	require.Equal(t, "sssccc"+"cccccccccc", choices(16, [2]map[byte]time.Duration{{'s': 10, 'c': 11}, {'s': 30, 'c': 10}}))
	require.Equal(t, "cccsss"+"sss"+"sssccc", choices(15, [2]map[byte]time.Duration{{'s': 100, 'c': 101}, {'s': 100, 'c': 101}}),
		"a close result is soon checked again")
}

func TestTrialsGiveRightResults(t *testing.T) {
	tuning := singleCopying
	tuning.AlwaysSingleCopy, tuning.MaxInterval = false, 1
	for _, ranks := range []int{2, 3} {
		var operations []operation
		for seed := range uint64(30) {
			a := args{seed: seed, ranks: ranks, n: 1500}
			operations = append(operations, broadcast(a), gather(a), allToAll(a), reduceScatter(a), scatter(a))
		}
		g := newGroup(t, ranks, tuning)
		require.NoError(t, g.perform(operations...))
		g.close(t)
	}
}

// A stack may move while a peer reads from it.
func TestNoBufferStaysOnAStack(t *testing.T) {
	m := &Transport{tuning: Tuning{Small: 256}}
	require.Equal(t, 1, testjob.Allocations(10, func() {
		var local [64]byte
		if begun, _ := m.beginZeroCopy(opBroadcast, engine.Access{}, local[:], len(local), false); begun {
			t.Fatal("no access was allowed")
		}
	}))
}
