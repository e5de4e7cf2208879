package shm

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func needPull(t *testing.T) {
	if !pull(make([]byte, 1), pid, uintptr(unsafe.Pointer(&pid))) { // a variable that does not move
		t.Skip("process_vm_readv is not allowed here")
	}
}

// staged reports whether any rank has used its slots.
func (g *group) staged() bool {
	return slices.ContainsFunc(g.players, func(p *player) bool { return p.transport.bulk.pooled })
}

func TestSharedBuffersAreNotStaged(t *testing.T) {
	for _, ranks := range []int{2, 5} {
		g := newGroup(t, ranks, tiny)
		g.share(t, 64<<10)
		for _, kind := range []func(args) step{average, reduce, reduceScatter, broadcast, gather, gatherUneven, scatter, allToAll} {
			for _, seed := range []uint64{0, 17} {
				require.NoError(t, g.play(kind(args{seed: seed, ranks: ranks, n: 3000, home: shared})))
			}
		}
		require.False(t, g.staged())
		g.close(t)
	}
}

func TestPulledBuffersAreNotStaged(t *testing.T) {
	needPull(t)
	g := newGroup(t, 2, pulling)
	defer g.close(t)
	for _, kind := range []func(args) step{reduceScatter, broadcast, gather, gatherUneven, scatter, allToAll} {
		require.NoError(t, g.play(kind(args{seed: 1, ranks: 2, n: 3000})))
	}
	require.False(t, g.staged())
}

func TestRanksMayCloseARegionAtDifferentTimes(t *testing.T) {
	g := newGroup(t, 3, tiny)
	defer g.close(t)
	g.share(t, 64<<10)
	closeOn := func(rank int) {
		g.players[rank].regions[0].Close()
		g.players[rank].regions = nil
	}
	closeOn(1)
	require.NoError(t, g.play(broadcast(args{seed: 6, ranks: 3, n: 3000, home: mixed}))) // from rank 0, and ordinary on rank 1
	closeOn(0)
	closeOn(2)
	require.NoError(t, g.play(average(args{ranks: 3, n: 3000})))
	require.False(t, g.players[0].transport.shelf.inUse, "calls no longer spend a round on asking")
}

// forbidPull does to this goroutine's thread what a container may do to a process. The
// thread ends with the goroutine.
func forbidPull() error {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PROCESS_VM_READV, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

func TestAllFallBackWhenOneRankCannotPull(t *testing.T) {
	needPull(t)
	for _, kind := range []func(args) step{reduceScatter, broadcast, gather, allToAll} {
		for _, before := range []int{0, 2} { // calls that go well
			g, s := newGroup(t, 2, pulling), kind(args{ranks: 2, n: 3000})
			require.NoError(t, g.play(slices.Repeat([]step{s}, before)...))
			require.NoError(t, errors.Join(g.each(func(p *player) (err error) {
				if p.rank == 1 {
					err = forbidPull()
				}
				return errors.Join(err, p.play(s, s))
			})...))
			require.True(t, g.players[0].transport.puller.refused && g.players[1].transport.puller.refused)
			g.close(t)
		}
	}
}

func TestAProcessWithAPeersPIDIsNotBelieved(t *testing.T) {
	needPull(t)
	g := newGroup(t, 2, pulling)
	defer g.close(t)
	require.NoError(t, g.play(broadcast(args{ranks: 2, n: 3000})))
	require.NoError(t, g.play(step{control.Broadcast, func(p *player) error {
		m := p.transport
		if _, err := m.lend(broadcasting, make([]byte, 1000), 1000, false); err != nil {
			return err
		}
		if p.rank == 1 { // it has been frozen, and the proof is no longer at its address
			m.puller.since = m.puller.since.Add(-pidLife)
			m.loan.notes[0].identity.proof++
		}
		if done, err := m.repay(); done {
			return errors.Join(err, errWrong)
		}
		return nil
	}}))
}

// overtake has rank 0 of a pair give up a call in its last round, and then fill its buffer
// with sevens, all before rank 1 touches that buffer. It returns the buffer.
func overtake(t *testing.T, g *group, a args, k kind, early func(p *player, buf []byte) error, late func(m *Transport, buf []byte)) []float32 {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	g.players[0].ctx = ctx
	bufs, left := [2][]float32{}, make(chan struct{})
	errs := g.each(func(p *player) error {
		buf := a.place(p, numbers(1, p.rank, a.n))
		bufs[p.rank] = buf
		if p.rank == 0 {
			defer close(left)
			defer copy(buf, slices.Repeat([]float32{7}, a.n))
			return p.call(control.Header{Call: control.Split}, func(p *player) error { return early(p, bytesOf(buf)) })
		}
		return p.call(control.Header{Call: control.Split}, func(p *player) error {
			if lent, err := p.transport.lend(k, bytesOf(buf), 4*a.n, false); !lent {
				return errors.Join(err, errWrong)
			}
			cancel()
			<-left
			late(p.transport, bytesOf(buf))
			_, err := p.transport.repay()
			return err
		})
	})
	require.ErrorIs(t, errs[0], context.Canceled)
	require.ErrorContains(t, errs[1], "was given up by rank 0")
	return bufs[0]
}

func TestReadingAWithdrawnBufferIsAnError(t *testing.T) {
	for _, home := range []home{ordinary, shared} {
		g := newGroup(t, 2, pulling)
		g.share(t, 64<<10)
		overtake(t, g, args{ranks: 2, n: 3000, home: home}, broadcasting,
			func(p *player, buf []byte) error { return p.Broadcast(buf, 0) },
			func(m *Transport, buf []byte) { m.read(buf, 0, 0, memcopy.Builtin) })
		g.close(t)
	}
}

func TestALatePeerCannotWriteToAWithdrawnBuffer(t *testing.T) {
	g := newGroup(t, 2, tiny)
	defer g.close(t)
	g.share(t, 64<<10)
	buf := overtake(t, g, args{ranks: 2, n: 3000, home: shared}, reducing,
		func(p *player, buf []byte) error { return p.Reduce(buf, elem.Float32, elem.Sum, engine.Everyone) },
		func(m *Transport, buf []byte) { copy(m.loan.region.from(0, 0), buf) })
	require.Equal(t, slices.Repeat([]float32{7}, len(buf)), buf)
}

func TestContestsFollowTheFasterWay(t *testing.T) {
	tuning := pulling
	tuning.AlwaysPull, tuning.LeastPause, tuning.MostPause = false, 2, 10
	g := newGroup(t, 2, tuning)
	defer g.close(t)
	// choices returns the way of each call, if the ranks take the given times for them.
	choices := func(calls int, times [2]map[byte]time.Duration) string {
		var ways [2][]byte
		require.NoError(t, g.play(slices.Repeat([]step{{control.AllToAll, func(p *player) error {
			pull, err := p.transport.choosePull(transposing, 1000)
			way := map[bool]byte{false: 's', true: 'p'}[pull]
			if s := &p.transport.contests; s.timing != nil {
				*s.timing, s.timing = times[p.rank][way], nil
			}
			ways[p.rank] = append(ways[p.rank], way)
			return err
		}}}, calls)...))
		require.Equal(t, ways[0], ways[1])
		return string(ways[0])
	}
	require.Equal(t, "sssppp"+"pppppppppp", choices(16, [2]map[byte]time.Duration{{'s': 10, 'p': 11}, {'s': 30, 'p': 10}}))
	require.Equal(t, "pppsss"+"sss"+"sssppp", choices(15, [2]map[byte]time.Duration{{'s': 100, 'p': 101}, {'s': 100, 'p': 101}}),
		"a close contest is soon repeated")
}

func TestCallsThroughContestsAreRight(t *testing.T) {
	tuning := pulling
	tuning.AlwaysPull, tuning.MostPause = false, 1
	for _, ranks := range []int{2, 3} {
		var steps []step
		for seed := range uint64(30) {
			a := args{seed: seed, ranks: ranks, n: 1500}
			steps = append(steps, broadcast(a), gather(a), allToAll(a), reduceScatter(a), scatter(a))
		}
		g := newGroup(t, ranks, tuning)
		require.NoError(t, g.play(steps...))
		g.close(t)
	}
}

// A stack may move while a peer reads from it.
func TestNoBufferStaysOnAStack(t *testing.T) {
	m := &Transport{tuning: Tuning{Tray: 256}}
	require.Equal(t, 1, testjob.Allocations(10, func() {
		var local [64]byte
		if lent, _ := m.lend(broadcasting, local[:], len(local), false); lent {
			t.Fatal("this tuning lends nothing")
		}
	}))
}
