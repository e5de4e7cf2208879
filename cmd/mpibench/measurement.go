package main

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/bench/results"
)

// A measurement is one row: a benchmark with all its parameters chosen.
type measurement[T dist.Element] struct {
	*benchmark
	position
	datatype *datatype
	codec    codec[T]
	op       operation
	count    int // elements in a block
	pieces   int
	rotates  bool // the root does

	sets    []bufferSet[T]
	current int // in sets
}

// A bufferSet has the buffers of one call.
type bufferSet[T dist.Element] struct {
	dst, src view[T]
	pieces   []dist.Buffer // of dst
}

// A call makes a measurement's call once.
type call[T dist.Element] func(s *bufferSet[T], root int) error

// measureType runs all measurements of one element type, in memory that is allocated once.
func measureType[T dist.Element](ctx context.Context, s *session, d *datatype, c codec[T]) (err error) {
	dstLen, srcLen := s.lengths(d)
	dst, err := allocate[T](ctx, s, dstLen)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dst.free()) }()
	src, err := allocate[T](ctx, s, srcLen)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, src.free()) }()

	for _, b := range s.benchmarks {
		for _, op := range s.operationsOf(b, d) {
			for _, count := range s.counts(b, d) {
				for _, pieces := range s.pieces {
					m := &measurement[T]{
						benchmark: b, position: position{s.world.Rank(), s.world.Size(), max(s.root, 0)},
						datatype: d, codec: c, op: op, count: count, pieces: min(pieces, max(count, 1)), rotates: b.rooted && s.root == rotating,
					}
					m.divide(dst, src, s.coldSpan/d.Size())
					call := m.distCall(ctx, s.world)
					if s.api == mpiAPI {
						call = m.mpiCall()
					}
					if err := m.measure(ctx, s, call, (dstLen+srcLen)*d.Size()); err != nil {
						return err
					}
				}
			}
		}
	}
	return nil
}

// divide makes one buffer set, and as many more as start within span elements.
func (m *measurement[T]) divide(dst, src *memory[T], span int) {
	// Sets lie a page and a cache line apart, where prefetchers do not follow. Many
	// pieces thin them out, which bounds the memory of their lists.
	const line, page = 64, 4096
	size := m.datatype.Size()
	lines := max(m.count*m.blocks(m.ranks)*size/line, m.pieces)
	stride := ((lines+2)*line + page) / size
	for at := 0; at <= span; at += stride {
		s := bufferSet[T]{dst: dst.view(at, m.count*m.dst.blocks(m.ranks)), src: src.view(at, m.count*m.src.blocks(m.ranks))}
		for i := 0; m.pieces > 1 && i < m.pieces; i++ {
			s.pieces = append(s.pieces, s.dst.Sub(i*m.count/m.pieces, (i+1)*m.count/m.pieces))
		}
		slices.Reverse(s.pieces) // so that no piece continues the one before
		m.sets = append(m.sets, s)
	}
}

// advance returns the buffers and the root of the next call.
func (m *measurement[T]) advance() (*bufferSet[T], position) {
	m.current++
	if m.current == len(m.sets) {
		m.current = 0
	}
	if m.rotates {
		m.root++
		if m.root == m.ranks {
			m.root = 0
		}
	}
	return &m.sets[m.current], m.position
}

// measure checks and times the call, and reports its row. held is the size of this
// rank's buffers.
func (m *measurement[T]) measure(ctx context.Context, s *session, call call[T], held int) error {
	wrong, err := m.check(call)
	if err != nil {
		return err
	}
	took, err := timeCalls(ctx, s.world, s.schedule, s.clock, func(calls int) (err error) {
		for ; calls > 0 && err == nil; calls-- {
			set, at := m.advance()
			err = call(set, at.root)
		}
		return err
	})
	if err != nil {
		return err
	}
	for range s.checks {
		more, err := m.check(call)
		if err != nil {
			return err
		}
		wrong += more
	}
	row := m.row(took)
	if row.Wrong, err = dist.AllReduceScalar(ctx, s.world, wrong, dist.Sum); err != nil {
		return err
	}
	if row.Extra, err = dist.AllReduceScalar(ctx, s.world, max(peakMemory()-held, 0), dist.Max); err != nil {
		return err
	}
	s.report(row)
	return nil
}

func (m *measurement[T]) row(took timing) results.Row {
	micro := 1e6
	if m.roundTrip {
		micro /= 2
	}
	row := results.Row{
		Series: results.Series{Benchmark: m.name, Type: m.datatype.name, Op: m.op.name, Root: "-1", Pieces: m.pieces},
		Size:   m.count * m.blocks(m.ranks) * m.datatype.Size(), Count: m.count, Calls: took.calls, Lap: took.lap,
		Time: took.mean * micro, Median: took.median * micro, P99: took.p99 * micro,
	}
	row.AlgBW = float64(row.Size) / row.Time / 1e3
	row.BusBW = row.AlgBW * m.bus(float64(m.ranks))
	switch {
	case m.dst == absent:
		row.Type = results.None
	case m.rotates:
		row.Root = "all"
	case m.rooted:
		row.Root = strconv.Itoa(m.root)
	}
	return row
}
