package engine

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/elem"
)

// A reporter fails every algorithm with that algorithm's name.
type reporter struct {
	Transport
	SmallCollectives
	ZeroCopier
	sharedBuffers bool
}

func (reporter) Limits() Limits {
	return Limits{SameForAll: 1024, PerReceiver: 256, OneRound: 128, SmallReduce: 64, SharedFrom: 256, PairFrom: 512, ChainFrom: 1024}
}

func (reporter) Outbox(r *Route) []byte { return make([]byte, r.OutboxSize(4)) }

func (reporter) Deliver(r *Route) (*elem.Rows, error) {
	if r.PerReceiver {
		return nil, errors.New("reduce-scatter and gather")
	}
	return nil, errors.New("direct")
}

func (reporter) SmallReduce(_, _ []byte, _ int, _ elem.Reduction) error { return errors.New("small") }
func (reporter) PairAllReduce(*Pieces, elem.Reduction) error            { return errors.New("pair") }
func (reporter) ChainReduce([]byte, *Pieces, elem.Reduction) error      { return errors.New("chain") }

func (r reporter) ZeroCopyReduce([]byte, elem.Reduction, int) (bool, error) {
	return r.sharedBuffers, errors.New("zero-copy")
}

func TestWhichAlgorithmReduces(t *testing.T) {
	all, shared := reporter{}, reporter{sharedBuffers: true}
	roundsOnly := struct{ Rounds }{all}
	for _, c := range []struct {
		transport         Transport
		ranks, size, root int
		typ               elem.Type
		want              string
	}{
		{all, 4, 64, Everyone, elem.Float32, "small"},
		{all, 4, 64, 0, elem.Float32, "direct"},
		{all, 4, 128, Everyone, elem.Float32, "direct"},
		{shared, 4, 252, Everyone, elem.Float32, "reduce-scatter and gather"},
		{shared, 4, 256, Everyone, elem.Float32, "zero-copy"},
		{shared, 2, 1024, 1, elem.Float32, "zero-copy"},
		{all, 2, 508, Everyone, elem.Float32, "direct"},
		{all, 2, 512, Everyone, elem.Float32, "pair"},
		{all, 2, 512, 0, elem.Float32, "direct"},
		{all, 4, 1020, Everyone, elem.Float32, "reduce-scatter and gather"},
		{all, 4, 1024, Everyone, elem.Float32, "chain"},
		{all, 4, 1024, Everyone, elem.Half, "reduce-scatter and gather"},
		{all, 4, 1024, 0, elem.Float32, "reduce-scatter and gather"},
		{roundsOnly, 4, 64, Everyone, elem.Float32, "direct"},
		{roundsOnly, 4, 1024, Everyone, elem.Float32, "reduce-scatter and gather"},
	} {
		err := New(0, c.ranks, c.transport).Reduce(make([]byte, c.size), c.typ, elem.Sum, c.root)
		require.EqualError(t, err, c.want, "%+v", c)
	}
}

// A networkReporter does the same between nodes.
type networkReporter struct{ Network }

func (networkReporter) HypercubeGather(Blocks, []byte, int) error {
	return errors.New("hypercube gather")
}
func (networkReporter) DoublingAllGather(Blocks, []byte) error { return errors.New("doubling") }
func (networkReporter) Direct(Route, Blocks, Blocks) error     { return errors.New("direct") }
func (networkReporter) ChainBroadcast([]byte, int, int) error  { return errors.New("chain") }

func (networkReporter) HypercubeAllToAll(Blocks, int, int) (*elem.Rows, error) {
	return nil, errors.New("hypercube all-to-all")
}

func (networkReporter) DirectReduceScatter([]byte, Blocks, int, elem.Reduction) error {
	return errors.New("direct reduce-scatter")
}

func TestWhichAlgorithmBeginsBetweenNodes(t *testing.T) {
	allReduce := func(e *Engine, buf []byte) error { return e.Reduce(buf, elem.Float32, elem.Sum, Everyone) }
	broadcast := func(e *Engine, buf []byte) error { return e.Broadcast(buf, 0) }
	allGather := func(e *Engine, buf []byte) error { return e.AllGather(buf, buf[:len(buf)/e.size]) }
	for i, c := range []struct {
		call        func(e *Engine, buf []byte) error
		ranks, size int
		want        string
	}{
		{allReduce, 8, 1 << 10, "hypercube gather"},
		{allReduce, 8, 64 << 10, "hypercube all-to-all"},
		{allReduce, 8, 1 << 20, "direct reduce-scatter"},
		{broadcast, 8, 1 << 10, "hypercube gather"},
		{broadcast, 8, 8 << 20, "chain"},
		{broadcast, 1024, 16 << 20, "direct"}, // the scatter of its shares
		{allGather, 8, 64 << 10, "hypercube gather"},
		{allGather, 8, 1 << 20, "doubling"},
		{allGather, 8, 16 << 20, "direct"},
	} {
		require.EqualError(t, c.call(New(0, c.ranks, networkReporter{}), make([]byte, c.size)), c.want, "case %d", i)
	}
}
