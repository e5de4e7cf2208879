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

	"github.com/lockstep/lockstep/internal/backend"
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

// Goroutines play the ranks, on real segments and sockets. Bulk buffers and chunks are tiny,
// so that short buffers take many rounds. Their tables are private, so whatever a rank learns
// of a mismatch has come with the data.
const (
	maxRanks = 10
	bulk     = 1024
)

func TestMain(m *testing.M) {
	// The same programs in every run, unless -rapid.seed asks for others.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

type member struct {
	*engine.Engine
	rank    int
	nodes   []int
	monitor *control.Monitor
}

type group []*member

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
		staged: rapid.Bool().Draw(t, "staged"),
		small:  rapid.SampledFrom([]int{256, bulk}).Draw(t, "small"), fan: rapid.SampledFrom([]int{0, 2}).Draw(t, "fan"),
	})
}

// A layout places the ranks. small and fan say whether a node's outboxes lie in small buffers or
// in bulk buffers, and whether its flags go through a tree.
type layout struct {
	nodes             []int
	rails, small, fan int
	staged            bool // the backend is taken for a library, which must not see the callers' memory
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
		tuning := shm.Tune(size, true, shm.Machine{MemoryNodes: 2}).BelowNetwork(bulk)
		tuning.Small, tuning.Children = l.small, l.fan
		return tuning
	}
	segments, id := make([]*segment.Segment, slices.Max(nodes)+1), lastID
	lastID += 1 + hierarchy.MaxRails

	var g group
	for rank, node := range nodes {
		monitor := control.NewMonitor(control.Config{Member: rank, Ranks: ranks, Timeout: time.Minute}, control.NewPrivateTable(rank, len(ranks)))
		onNetwork := func(s control.Subgroup, offset int, members []int) (*network.Transport, error) {
			comm, err := backends[rank].Connect(context.Background(), members, id+uint32(offset))
			if l.staged {
				comm = struct{ backend.Comm }{comm}
			}
			return network.New(comm, s), err
		}
		flat, err := onNetwork(monitor.AllMembers(), hierarchy.MaxRails, ranks)
		require.NoError(t, err)
		if slices.Max(nodes) == len(nodes)-1 {
			t.Cleanup(func() { require.NoError(t, flat.Close()) })
			g = append(g, &member{engine.New(rank, len(ranks), flat), rank, nodes, monitor})
			continue
		}
		m, err := hierarchy.New(hierarchy.Config{
			Monitor: monitor, Nodes: nodes, Rails: l.rails, Chunk: 2 * bulk, Flat: flat,
			Rail: func(s control.Subgroup, rail int) (*network.Transport, error) { return onNetwork(s, rail, s.Members) },
			Node: func(p control.Subgroup) engine.Rounds {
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
		g = append(g, &member{engine.New(rank, len(ranks), m), rank, nodes, monitor})
	}
	return g
}

// A call is made on buffers of count elements.
type call struct {
	Kind        control.Call
	Count, Root int
	Op          elem.Op
}

func drawCall(t *rapid.T, ranks int) call {
	return call{
		Kind: rapid.SampledFrom([]control.Call{
			control.Barrier, control.Broadcast, control.AllReduce, control.Reduce, control.AllGather,
			control.AllGatherV, control.ReduceScatter, control.Gather, control.Scatter, control.AllToAll,
			control.AllToAllV, control.AllReduceMany,
		}).Draw(t, "kind"),
		Count: rapid.OneOf(rapid.IntRange(0, 40), rapid.IntRange(0, 1200), rapid.IntRange(4000, 9000)).Draw(t, "count"),
		Root:  rapid.IntRange(0, ranks-1).Draw(t, "root"),
		Op:    rapid.SampledFrom([]elem.Op{elem.Sum, elem.Avg, elem.Max}).Draw(t, "op"),
	}
}

// The model works on memory of its own, and under the race detector it would take most of the time.
//
//go:norace
func operands(rank, n int) []float32 {
	state, s := rand.NewPCG(uint64(n), uint64(rank)).Uint64(), make([]float32, n)
	for i := range s {
		state = state*6364136223846793005 + 1442695040888963407 // Knuth's linear congruential generator
		s[i] = 1000 * float32(state>>40) / (1 << 24)            // so that the order of a sum shows in its bits
	}
	return s
}

//go:norace
func fold(into, next []float32, op elem.Op) []float32 {
	if into == nil {
		return next
	}
	for i, x := range next {
		if op == elem.Max {
			into[i] = max(into[i], x)
		} else {
			into[i] += x
		}
	}
	return into
}

// folded follows the documented order: the ranks of each node, and then the nodes.
func folded(nodes []int, n int, op elem.Op) []float32 {
	byNode, ranks := make([][]float32, slices.Max(nodes)+1), len(nodes)
	for rank, node := range nodes {
		byNode[node] = fold(byNode[node], operands(rank, n), op)
	}
	var want []float32
	for _, sum := range byNode {
		want = fold(want, sum, op)
	}
	for i := 0; op == elem.Avg && i < n; i++ {
		want[i] /= float32(ranks)
	}
	return want
}

// run makes a call, and compares its result with a serial loop's.
func (p *member) run(c call, ranks int) (err error) {
	h := control.Header{Call: c.Kind, Type: elem.Float32, Count: int64(c.Count), Root: int32(c.Root), Op: c.Op}
	if err := p.monitor.Begin(context.Background(), &h, nil); err != nil {
		return err
	}
	defer p.monitor.End()
	defer p.EndCall()

	n, bytes := c.Count, record.Bytes[float32]
	got, want := operands(p.rank, n), operands(p.rank, n)
	switch c.Kind {
	case control.Barrier:
		err = p.Barrier()
	case control.Broadcast:
		want, err = operands(c.Root, n), p.Broadcast(bytes(got), c.Root)
	case control.AllReduce:
		want, err = folded(p.nodes, n, c.Op), p.Reduce(bytes(got), elem.Float32, c.Op, engine.Everyone)
	case control.Reduce:
		err = p.Reduce(bytes(got), elem.Float32, c.Op, c.Root)
		if p.rank == c.Root {
			want = folded(p.nodes, n, c.Op)
		}
	case control.ReduceScatter:
		want = folded(p.nodes, ranks*n, c.Op)[p.rank*n:][:n]
		err = p.ReduceScatter(bytes(got), bytes(operands(p.rank, ranks*n)), elem.Float32, c.Op)
	case control.AllReduceMany:
		cut := n * p.rank / ranks // ranks may cut the same total differently
		want, err = folded(p.nodes, n, c.Op), p.ReduceMany([][]byte{bytes(got[:cut]), nil, bytes(got[cut:])}, elem.Float32, c.Op)
	case control.Scatter:
		want = operands(c.Root, ranks*n)[p.rank*n:][:n]
		err = p.Scatter(bytes(got), bytes(operands(p.rank, ranks*n)), c.Root)
	case control.AllToAllV:
		got, want, err = p.allToAllV(c, ranks)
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

func (p *member) allToAllV(c call, ranks int) (got, want []float32, err error) {
	block := func(from, to int) []float32 { return operands(from*ranks+to, c.Count*((from+2*to+c.Root)%3)/2) }
	var src []float32
	dstBounds, srcBounds := []int{0}, []int{0}
	for peer := range ranks {
		want, src = append(want, block(peer, p.rank)...), append(src, block(p.rank, peer)...)
		dstBounds, srcBounds = append(dstBounds, 4*len(want)), append(srcBounds, 4*len(src))
	}
	got = make([]float32, len(want))
	return got, want, p.AllToAll(engine.Uneven(record.Bytes(got), dstBounds), engine.Uneven(record.Bytes(src), srcBounds), 4*c.Count)
}

func (p *member) gather(c call, ranks int) (got, want []float32, err error) {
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

func (g group) each(body func(p *member) error) []error {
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
		require.NoError(t, errors.Join(g.each(func(p *member) (err error) {
			for i := 0; err == nil && i < len(program); i++ {
				err = p.run(program[i], len(g))
			}
			return err
		})...))

		usual, odd := drawCall(t, len(g)), drawCall(t, len(g))
		if odd == usual {
			odd.Count++
		}
		oddRanks := rapid.SliceOfNDistinct(rapid.IntRange(0, len(g)-1), 1, max((len(g)-1)/2, 1), rapid.ID).Draw(t, "odd ranks")
		for _, err := range g.each(func(p *member) error {
			if slices.Contains(oddRanks, p.rank) {
				return p.run(odd, len(g))
			}
			return p.run(usual, len(g))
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
	for _, nodes := range [][]int{{0, 1, 0}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 0}} {
		g := newGroup(t, backends, layout{nodes: nodes, rails: 1, small: bulk})
		var arrived atomic.Int32
		require.NoError(t, errors.Join(g.each(func(p *member) error {
			defer p.monitor.End()
			defer p.EndCall()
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

// Between hosts with one rank each, the sizes are on both sides of each change of algorithm.
func TestEveryAlgorithmOfTheNetwork(t *testing.T) {
	backends := tcptest.Open(t, 17)
	for _, ranks := range []int{2, 3, 5, 6, 7, 8, 13, 16, 17} {
		nodes := make([]int, ranks)
		for rank := range nodes {
			nodes[rank] = rank
		}
		cube, chunk := engine.HypercubeLimit(ranks)/4, engine.NetworkChunk(ranks)/4
		var program []call
		add := func(kinds []control.Call, counts ...int) {
			for _, kind := range kinds {
				for _, count := range counts {
					program = append(program, call{kind, count, len(program) % ranks, elem.Sum})
				}
			}
		}
		whole := []control.Call{control.Broadcast, control.AllReduce, control.Reduce, control.AllReduceMany}
		blocks := []control.Call{control.AllGather, control.AllGatherV, control.Gather, control.Scatter, control.ReduceScatter, control.AllToAll, control.AllToAllV}
		add(whole, 0, 1, 17*ranks, engine.MessageCost/4+1, cube, cube+1)
		add(blocks, 0, 1, 17, cube/ranks, cube/ranks+1)
		if ranks <= 5 && !testing.Short() { // several segments and chunks
			add(whole, chunk+33)
			add(blocks, 2*chunk/max(ranks, 4)+33)
		}
		g := newGroup(t, backends, layout{nodes: nodes, staged: ranks%3 == 0})
		if ranks == 5 || ranks == 2 {
			g = append(g, newGroup(t, backends, layout{nodes: nodes, staged: true})...)
		}
		for g := range slices.Chunk(g, ranks) {
			require.NoError(t, errors.Join(g.each(func(p *member) (err error) {
				for i := 0; err == nil && i < len(program); i++ {
					err = p.run(program[i], ranks)
				}
				return err
			})...), "%d ranks", ranks)
		}
	}
}

func TestMessagesWithinAndBetweenNodes(t *testing.T) {
	nodes := []int{0, 1, 0, 1, 2, 0}
	g := newGroup(t, tcptest.Open(t, len(nodes)), layout{nodes: nodes, rails: 1, small: bulk})
	exchange := func(p *member, transfers ...engine.Transfer) error {
		defer p.monitor.End()
		defer p.EndCall()
		return errors.Join(p.monitor.Begin(t.Context(), &control.Header{Call: control.Exchange}, nil), p.Exchange(transfers))
	}
	transfer := func(peer int, send bool, data []float32) engine.Transfer {
		return engine.Transfer{Peer: peer, Send: send, Shape: control.Message{Type: elem.Float32, Count: int64(len(data))}, Data: record.Bytes(data)}
	}
	for _, count := range []int{0, 3, 300_000} {
		require.NoError(t, errors.Join(g.each(func(p *member) error {
			var transfers []engine.Transfer
			var got, want [][]float32
			for peer := range g {
				if peer != p.rank {
					got, want = append(got, make([]float32, count)), append(want, operands(10*peer+p.rank, count))
					transfers = append(transfers, transfer(peer, true, operands(10*p.rank+peer, count)), transfer(peer, false, got[len(got)-1]))
				}
			}
			if err := exchange(p, transfers...); err != nil || slices.EqualFunc(got, want, slices.Equal) {
				return err
			}
			return fmt.Errorf("rank %d got wrong data", p.rank)
		})...))
	}

	// Within a node the error still names ranks of the group.
	require.NoError(t, exchange(g[5], transfer(2, true, make([]float32, 3))))
	mismatch, ok := errors.AsType[*control.MismatchError](exchange(g[2], transfer(5, false, make([]float32, 2))))
	require.True(t, ok)
	require.Equal(t, []int{2, 5}, mismatch.Ranks)
}
