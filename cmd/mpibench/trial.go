package main

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/bench/results"
)

// A trial is one row: a benchmark with all its parameters chosen.
type trial[T dist.Element] struct {
	*benchmark
	position
	datatype *datatype
	codec    codec[T]
	op       operation
	count    int // elements in a block
	pieces   int
	rotates  bool // the root does

	slots []slot[T]
	slot  int
}

// A slot has the buffers of one call.
type slot[T dist.Element] struct {
	dst, src view[T]
	pieces   []dist.Buffer // of dst
}

// A call makes a trial's call once.
type call[T dist.Element] func(s *slot[T], root int) error

// measureType runs all trials of one element type, in memory that is allocated once.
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
					t := &trial[T]{
						benchmark: b, position: position{s.world.Rank(), s.world.Size(), max(s.root, 0)},
						datatype: d, codec: c, op: op, count: count, pieces: min(pieces, max(count, 1)), rotates: b.rooted && s.root == rotating,
					}
					t.divide(dst, src, s.coldSpan/d.Size())
					call := t.distCall(ctx, s.world)
					if s.api == mpiAPI {
						call = t.mpiCall()
					}
					if err := t.measure(ctx, s, call, (dstLen+srcLen)*d.Size()); err != nil {
						return err
					}
				}
			}
		}
	}
	return nil
}

// divide makes one slot, and as many more as start within span elements.
func (t *trial[T]) divide(dst, src *memory[T], span int) {
	// Slots lie a page and a cache line apart, where prefetchers do not follow. Many
	// pieces thin them out, which bounds the memory of their lists.
	const line, page = 64, 4096
	size := t.datatype.Size()
	stride := (max(t.count*t.blocks(t.ranks)*size, t.pieces*line)/line*line + page + 2*line) / size
	for at := 0; at <= span; at += stride {
		s := slot[T]{dst: dst.view(at, t.count*t.dst.blocks(t.ranks)), src: src.view(at, t.count*t.src.blocks(t.ranks))}
		for i := 0; t.pieces > 1 && i < t.pieces; i++ {
			s.pieces = append(s.pieces, s.dst.Sub(i*t.count/t.pieces, (i+1)*t.count/t.pieces))
		}
		slices.Reverse(s.pieces) // so that no piece continues the one before
		t.slots = append(t.slots, s)
	}
}

// advance returns the slot and the root of the next call.
func (t *trial[T]) advance() (*slot[T], position) {
	t.slot++
	if t.slot == len(t.slots) {
		t.slot = 0
	}
	if t.rotates {
		t.root++
		if t.root == t.ranks {
			t.root = 0
		}
	}
	return &t.slots[t.slot], t.position
}

// measure checks and times the call, and reports its row. held is the size of this
// rank's buffers.
func (t *trial[T]) measure(ctx context.Context, s *session, call call[T], held int) error {
	wrong, err := t.check(call)
	if err != nil {
		return err
	}
	took, err := timeCalls(ctx, s.world, s.schedule, func(calls int) (err error) {
		for ; calls > 0 && err == nil; calls-- {
			slot, at := t.advance()
			err = call(slot, at.root)
		}
		return err
	})
	if err != nil {
		return err
	}
	for range s.checks {
		more, err := t.check(call)
		if err != nil {
			return err
		}
		wrong += more
	}
	row := t.row(took)
	if row.Wrong, err = dist.AllReduceScalar(ctx, s.world, wrong, dist.Sum); err != nil {
		return err
	}
	if row.Extra, err = dist.AllReduceScalar(ctx, s.world, max(peakMemory()-held, 0), dist.Max); err != nil {
		return err
	}
	s.report(row)
	return nil
}

func (t *trial[T]) row(took timing) results.Row {
	micro := 1e6
	if t.name == "latency" {
		micro /= 2 // a call is there and back
	}
	row := results.Row{
		Series: results.Series{Benchmark: t.name, Type: t.datatype.name, Op: t.op.name, Root: "-1", Pieces: t.pieces},
		Size:   t.count * t.blocks(t.ranks) * t.datatype.Size(), Count: t.count, Calls: took.calls, Lap: took.lap,
		Time: took.mean * micro, Median: took.median * micro, P99: took.p99 * micro,
	}
	row.AlgBW = float64(row.Size) / row.Time / 1e3
	row.BusBW = row.AlgBW * t.bus(float64(t.ranks))
	switch {
	case t.dst == absent:
		row.Type = results.None
	case t.rotates:
		row.Root = "all"
	case t.rooted:
		row.Root = strconv.Itoa(t.root)
	}
	return row
}
