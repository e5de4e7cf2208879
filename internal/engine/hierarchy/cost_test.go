package hierarchy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/hierarchy"
	"github.com/lockstep/lockstep/internal/engine/network"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/mem/record"
)

// Jobs of this size cannot run here. So one member runs its real schedule alone, on a backend
// and a node that complete everything at once, and count it. docs/clusters.md has these counts.

// counts are one member's.
type counts struct {
	steps, messages, bytes int // on the network; the last two only of what it sends
	rounds                 int // on its node
}

type countingComm struct {
	backend.Comm
	*counts
	monitor *control.Monitor
}

func (c countingComm) Exchange(messages []backend.Message, _ backend.Channel) (backend.Operation, error) {
	c.steps++
	for _, m := range messages {
		if m.Send {
			c.messages, c.bytes = c.messages+1, c.bytes+len(m.Data)
		} else if n := copy(m.Data, record.Of(&c.monitor.Header)); n < len(m.Data) {
			m.Data[n] = 0 // the peer has seen no headers differ
		}
	}
	return c, nil
}

func (countingComm) Poll() (bool, error) { return true, nil }

type countingNode struct {
	engine.Transport
	*counts
	ranks  int
	limits engine.Limits
	memory []byte
}

func (n countingNode) Limits() engine.Limits         { return n.limits }
func (n countingNode) Outbox(r *engine.Route) []byte { return n.memory[:r.OutboxSize(n.ranks)] }
func (countingNode) EndCall()                        {}
func (n countingNode) Deliver(*engine.Route) (*elem.Rows, error) {
	n.rounds++
	return &elem.Rows{Data: n.memory}, nil
}

// count returns the most that a call on size bytes takes on the first two leaders. The first is
// the root, and the second has a guest in a hypercube that has any. In a call with a block for
// each rank, size is that of all blocks.
func count(t *testing.T, nodes, perNode int, kind control.Call, size int) counts {
	a, b := countOn(t, 0, nodes, perNode, kind, size), countOn(t, perNode, nodes, perNode, kind, size)
	c := counts{max(a.steps, b.steps), max(a.messages, b.messages), max(a.bytes, b.bytes), max(a.rounds, b.rounds)}
	t.Logf("%d × %d, %v of %d bytes: %+v", nodes, perNode, kind, size, c)
	return c
}

func countOn(t *testing.T, member, nodes, perNode int, kind control.Call, size int) (c counts) {
	ranks, nodeOf := make([]int, nodes*perNode), make([]int, nodes*perNode)
	for rank := range ranks {
		ranks[rank], nodeOf[rank] = rank, rank/perNode
	}
	monitor := control.NewMonitor(control.Config{Member: member, Ranks: ranks, Timeout: time.Minute}, control.NewPrivateTable(member, len(ranks)))
	onNetwork := func(s control.Subgroup, _ int) (*network.Transport, error) {
		return network.New(countingComm{counts: &c, monitor: monitor}, s), nil
	}
	flat, _ := onNetwork(monitor.AllMembers(), 0)
	limits := shm.Tune(perNode, false, shm.Machine{}).BelowNetwork(hierarchy.Bulk).Limits(perNode)
	transport, err := hierarchy.New(hierarchy.Config{
		Monitor: monitor, Nodes: nodeOf, Rails: hierarchy.MaxRails, Flat: flat, Rail: onNetwork,
		Node: func(control.Subgroup) engine.Rounds {
			return countingNode{counts: &c, ranks: perNode, limits: limits, memory: make([]byte, 2*max(limits.SameForAll, perNode*limits.PerReceiver))}
		},
	})
	require.NoError(t, err)
	require.NoError(t, monitor.Begin(t.Context(), &control.Header{Call: kind}, nil))
	e, all, block := engine.New(member, len(ranks), transport), make([]byte, size), size/len(ranks)
	switch kind {
	case control.AllReduce:
		err = e.Reduce(all, elem.Float32, elem.Sum, engine.Everyone)
	case control.Broadcast:
		err = e.Broadcast(all, 0)
	case control.AllGather:
		err = e.Gather(engine.Equal(all, block), make([]byte, block), block, engine.Everyone)
	case control.Gather:
		err = e.Gather(engine.Equal(all, block), make([]byte, block), block, 0)
	case control.Scatter:
		err = e.Scatter(make([]byte, block), all, 0)
	case control.ReduceScatter:
		err = e.ReduceScatter(make([]byte, block), all, elem.Float32, elem.Sum)
	case control.AllToAll:
		err = e.AllToAll(engine.Equal(make([]byte, size), block), engine.Equal(all, block), block)
	}
	require.NoError(t, err)
	e.EndCall()
	return c
}

const mib = 1 << 20

func TestSmallCallsTakeLogNSteps(t *testing.T) {
	for _, nodes := range []int{1024, 1000} {
		for kind, size := range map[control.Call]int{
			control.AllReduce: 8, control.Broadcast: 8, control.AllGather: 8 * 8 * nodes, control.Gather: 8 * 8 * nodes,
			control.Scatter: 8 * 8 * nodes, control.ReduceScatter: 8 * 8 * nodes, control.AllToAll: 8 * 8 * nodes,
		} {
			c := count(t, nodes, 8, kind, size)
			require.LessOrEqual(t, c.steps, 11, kind)
			require.LessOrEqual(t, c.messages, 10, kind)
			require.LessOrEqual(t, c.rounds, 9, kind)
		}
	}
}

func TestLargeCallsSendEachByteOnce(t *testing.T) {
	for _, nodes := range []int{1024, 1000} {
		const size = 16 * mib
		for kind, copies := range map[control.Call]int{
			control.AllReduce: 2, control.Broadcast: 2, control.AllGather: 1, control.Scatter: 1, control.ReduceScatter: 1,
		} {
			c := count(t, nodes, 8, kind, size/(64*nodes)*64*nodes)
			require.LessOrEqual(t, c.bytes, copies*size*101/100, kind)
			require.LessOrEqual(t, c.messages, nodes+30, kind)
			require.LessOrEqual(t, c.steps, 40, kind)
			require.LessOrEqual(t, c.rounds, 70, kind)
		}
	}
}

// The costs are those of the model in docs/clusters.md, in nanoseconds.
func TestALargeAllReduceIsNearTheBandwidthBound(t *testing.T) {
	const size, message, networkByte, round, nodeByte = 16 * mib, 30_000, 1.3, 2_000, 0.8
	c := count(t, 1024, 8, control.AllReduce, size)
	bound := 2*size*networkByte + size*nodeByte
	cost := float64(c.messages*message+c.rounds*round) + float64(c.bytes)*networkByte + size*nodeByte
	require.Less(t, cost, 2*bound)
}

func TestBlocksDoNotShrinkAsTheJobGrows(t *testing.T) {
	for _, nodes := range []int{4, 16, 128} {
		for _, kind := range []control.Call{control.AllGather, control.ReduceScatter, control.AllToAll} {
			c := count(t, nodes, 8, kind, nodes*8*(64<<10))
			require.GreaterOrEqual(t, c.bytes/c.messages, 32<<10, kind)
		}
	}
}

func TestLargeNodes(t *testing.T) {
	for kind, rounds := range map[control.Call]int{
		control.AllReduce: 70, control.Broadcast: 70, control.AllGather: 70, control.ReduceScatter: 70, control.AllToAll: 40,
	} {
		c := count(t, 2, 192, kind, 384*(42<<10))
		require.LessOrEqual(t, c.rounds, rounds, kind)
		require.LessOrEqual(t, c.steps, 30, kind) // 8 MiB to one peer, 320 KiB at a time
		require.LessOrEqual(t, c.messages, 200, kind)
		require.LessOrEqual(t, c.bytes, 16*mib, kind)
	}
}
