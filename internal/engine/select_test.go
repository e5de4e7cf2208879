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
	return Limits{Common: 1024, Personal: 256, Direct: 128, SmallReduce: 64, SharedFrom: 256, PairFrom: 512, ChainFrom: 1024}
}

func (reporter) Outbox(r *Route) []byte { return make([]byte, r.OutboxSize(4)) }

func (reporter) Deliver(r *Route) (*elem.Rows, error) {
	if r.Personal {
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
	roundsOnly := struct{ Transport }{all}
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
