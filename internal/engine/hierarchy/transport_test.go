package hierarchy_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/backend/tcp"
	"github.com/lockstep/lockstep/internal/backend/tcp/tcptest"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/hierarchy"
	"github.com/lockstep/lockstep/internal/engine/network"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/mem/segment"
)

// Goroutines play the ranks, on real segments and sockets. The slots are tiny, so that
// short buffers take many rounds. Their tables are private, so whatever a rank learns
// of a mismatch has come with the data.
const (
	maxRanks = 10
	slot     = 1024
)

func TestMain(m *testing.M) {
	// The same programs in every run, unless -rapid.seed asks for others.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

type player struct {
	*engine.Engine
	rank    int
	monitor *control.Monitor
}

type group []*player

var lastID uint32

func drawGroup(t *rapid.T, backends []*tcp.Backend) group {
	// Placements are uneven and interleaved, with at least two nodes.
	nodes, count := []int{0}, 1
	for range rapid.IntRange(1, maxRanks-1).Draw(t, "others") {
		nodes = append(nodes, rapid.IntRange(0, min(count, 8)).Draw(t, "node"))
		count = slices.Max(nodes) + 1
	}
	if count == 1 {
		nodes[len(nodes)-1] = 1
	}
	return newGroup(t, backends, layout{
		nodes: nodes, rails: rapid.IntRange(1, 3).Draw(t, "rails"),
		tray: rapid.SampledFrom([]int{256, slot}).Draw(t, "tray"), fan: rapid.SampledFrom([]int{0, 2}).Draw(t, "fan"),
	})
}

// A layout places the ranks. tray and fan say whether a node's outboxes lie in trays or
// in slots, and whether its flags go through a tree.
type layout struct {
	nodes            []int
	rails, tray, fan int
}

// A tester is a testing.T or a rapid.T.
type tester interface {
	require.TestingT
	Cleanup(func())
}

func newGroup(t tester, backends []*tcp.Backend, l layout) group {
	nodes, ranks := l.nodes, make([]int, len(l.nodes))
	for rank := range ranks {
		ranks[rank] = rank
	}
	tune := func(size int) shm.Tuning {
		tuning := shm.Tune(size, true, shm.Machine{MemoryNodes: 2}).ForRounds(slot)
		tuning.Tray, tuning.Fan = l.tray, l.fan
		return tuning
	}
	segments, id := make([]*segment.Segment, slices.Max(nodes)+1), lastID
	lastID += 1 + hierarchy.MaxRails

	var g group
	for rank, node := range nodes {
		monitor := control.NewMonitor(control.Config{Member: rank, Ranks: ranks, Timeout: time.Minute}, control.NewPrivateTable(rank, len(ranks)))
		onLink := func(p control.Subgroup, offset int, members []int) (engine.Transport, error) {
			comm, err := backends[rank].Connect(context.Background(), members, id+uint32(offset))
			return network.New(comm, p), err
		}
		flat, err := onLink(monitor.AllMembers(), hierarchy.MaxRails, ranks)
		require.NoError(t, err)
		m, err := hierarchy.New(hierarchy.Config{
			Monitor: monitor, Nodes: nodes, Rails: l.rails, Slot: slot, Flat: flat, Rail: onLink,
			Node: func(p control.Subgroup) engine.Transport {
				if segments[node] == nil {
					segments[node], _, err = segment.Create(shm.Size(p.Size, tune(p.Size)))
					require.NoError(t, err)
					t.Cleanup(func() { require.NoError(t, segments[node].Close()) })
				}
				return shm.New(segments[node].Bytes(), tune(p.Size), p)
			},
		})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, m.Close()) })
		g = append(g, &player{engine.New(rank, len(ranks), m), rank, monitor})
	}
	return g
}

// A call is a collective on buffers of count elements. Operands are small whole numbers,
// so results do not depend on the order of folding.
type call struct {
	Kind        control.Call
	Count, Root int
	Op          elem.Op
}

func drawCall(t *rapid.T, ranks int) call {
	return call{
		Kind: rapid.SampledFrom([]control.Call{
			control.Barrier, control.Broadcast, control.AllReduce, control.Reduce, control.AllGather,
			control.AllGatherV, control.ReduceScatter, control.Gather, control.AllToAll,
		}).Draw(t, "kind"),
		Count: rapid.OneOf(rapid.IntRange(0, 40), rapid.IntRange(0, 1200)).Draw(t, "count"),
		Root:  rapid.IntRange(0, ranks-1).Draw(t, "root"),
		Op:    rapid.SampledFrom([]elem.Op{elem.Sum, elem.Avg, elem.Max}).Draw(t, "op"),
	}
}

func operands(rank, n int) []float32 {
	rng, s := rand.New(rand.NewPCG(uint64(n), uint64(rank))), make([]float32, n)
	for i := range s {
		s[i] = float32(rng.IntN(1000))
	}
	return s
}

func folded(ranks, n int, op elem.Op) []float32 {
	want := make([]float32, n)
	for rank := range ranks {
		for i, x := range operands(rank, n) {
			if op == elem.Max {
				want[i] = max(want[i], x)
			} else {
				want[i] += x
			}
		}
	}
	for i := 0; op == elem.Avg && i < n; i++ {
		want[i] /= float32(ranks)
	}
	return want
}

// play makes a call, and compares its result with a serial loop's.
func (p *player) play(c call, ranks int) (err error) {
	h := control.Header{Call: c.Kind, Type: elem.Float32, Count: int64(c.Count), Root: int32(c.Root), Op: c.Op}
	if err := p.monitor.Begin(context.Background(), &h, nil); err != nil {
		return err
	}
	defer p.monitor.End()
	defer p.Rest()

	n, bytes := c.Count, record.Bytes[float32]
	got, want := operands(p.rank, n), operands(p.rank, n)
	switch c.Kind {
	case control.Barrier:
		err = p.Barrier()
	case control.Broadcast:
		want, err = operands(c.Root, n), p.Broadcast(bytes(got), c.Root)
	case control.AllReduce:
		want, err = folded(ranks, n, c.Op), p.Reduce(bytes(got), elem.Float32, c.Op, engine.Everyone)
	case control.Reduce:
		err = p.Reduce(bytes(got), elem.Float32, c.Op, c.Root)
		if p.rank == c.Root {
			want = folded(ranks, n, c.Op)
		}
	case control.ReduceScatter:
		want = folded(ranks, ranks*n, c.Op)[p.rank*n:][:n]
		err = p.ReduceScatter(bytes(got), bytes(operands(p.rank, ranks*n)), elem.Float32, c.Op)
	case control.AllToAll:
		got, want = make([]float32, ranks*n), nil
		for rank := range ranks {
			want = append(want, operands(rank, ranks*n)[p.rank*n:][:n]...)
		}
		err = p.AllToAll(engine.Equal(bytes(got), 4*n), engine.Equal(bytes(operands(p.rank, ranks*n)), 4*n), 4*n)
	default:
		got, want, err = p.gather(c, ranks)
	}
	if err == nil && !slices.Equal(got, want) {
		err = fmt.Errorf("rank %d has a wrong result of %+v", p.rank, c)
	}
	return err
}

func (p *player) gather(c call, ranks int) (got, want []float32, err error) {
	bounds, root := []int{0}, engine.Everyone
	for rank := range ranks {
		n := c.Count
		if c.Kind == control.AllGatherV {
			n = n * ((rank + c.Root) % 3) / 2
		}
		want = append(want, operands(rank, n)...)
		bounds = append(bounds, 4*len(want))
	}
	got = make([]float32, len(want))
	dst, src := engine.Equal(record.Bytes(got), 4*c.Count), record.Bytes(want)[bounds[p.rank]:bounds[p.rank+1]]
	switch c.Kind {
	case control.AllGatherV:
		dst = engine.Uneven(record.Bytes(got), bounds)
	case control.Gather:
		root = c.Root
		if p.rank != root {
			got = want
		}
	}
	return got, want, p.Gather(dst, src, 4*c.Count, root)
}

func (g group) each(body func(p *player) error) []error {
	errs := make([]error, len(g))
	var wg sync.WaitGroup
	for _, p := range g {
		wg.Go(func() { errs[p.rank] = body(p) })
	}
	wg.Wait()
	return errs
}

func TestRandomProgramsAndThenAMismatch(t *testing.T) {
	backends := tcptest.Open(t, maxRanks)
	rapid.Check(t, func(t *rapid.T) {
		g := drawGroup(t, backends)
		program := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) call { return drawCall(t, len(g)) }), 1, 5).Draw(t, "program")
		require.NoError(t, errors.Join(g.each(func(p *player) (err error) {
			for i := 0; err == nil && i < len(program); i++ {
				err = p.play(program[i], len(g))
			}
			return err
		})...))

		usual, odd := drawCall(t, len(g)), drawCall(t, len(g))
		if odd == usual {
			odd.Count++
		}
		oddRanks := rapid.SliceOfNDistinct(rapid.IntRange(0, len(g)-1), 1, max((len(g)-1)/2, 1), rapid.ID).Draw(t, "odd ranks")
		for _, err := range g.each(func(p *player) error {
			if slices.Contains(oddRanks, p.rank) {
				return p.play(odd, len(g))
			}
			return p.play(usual, len(g))
		}) {
			mismatch, ok := errors.AsType[*control.MismatchError](err)
			require.True(t, ok, "%v", err)
			if len(g) > 2 {
				require.ElementsMatch(t, oddRanks, mismatch.Ranks)
			}
		}
	})
}

// A barrier that follows other rounds of its call has no header to compare, and must
// wait all the same.
func TestABarrierLateInACallWaitsForAll(t *testing.T) {
	backends := tcptest.Open(t, maxRanks)
	for _, nodes := range [][]int{{0, 1, 0}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 0}} { // envelopes are mailed, and gathered
		g := newGroup(t, backends, layout{nodes: nodes, rails: 1, tray: slot})
		var arrived atomic.Int32
		require.NoError(t, errors.Join(g.each(func(p *player) error {
			defer p.monitor.End()
			defer p.Rest()
			if err := errors.Join(p.monitor.Begin(t.Context(), &control.Header{Call: control.Init}, nil), p.Barrier()); err != nil {
				return err
			}
			if p.rank == 1 {
				time.Sleep(50 * time.Millisecond)
			}
			arrived.Add(1)
			err := p.Barrier()
			if n := int(arrived.Load()); err == nil && n < len(g) {
				return fmt.Errorf("rank %d left when %d of %d had arrived", p.rank, n, len(g))
			}
			return err
		})...))
	}
}
