package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/bench/results"
)

// A session is one run of the benchmarks, as one rank sees it.
type session struct {
	config
	world    *dist.Group
	coldSpan int // the bytes over which buffers rotate
	device   device
	clock    clock
	run      results.Run
}

// An agreedError is one that all ranks return at the same step.
type agreedError struct{ error }

func bench(ctx context.Context, world *dist.Group, cfg config) error {
	s := &session{config: cfg, world: world, clock: hostClock{}}
	err := s.measure(ctx)
	_, agreed := errors.AsType[agreedError](err)
	if err == nil || agreed && world.Rank() != 0 {
		return nil // rank 0 reports it, and its exit code is the job's
	}
	return fmt.Errorf("mpibench: %w", err)
}

func (s *session) measure(ctx context.Context) (err error) {
	if s.cold {
		// Twice the cache over the node's ranks, and well beyond any core's own.
		span := max(2*largestCache()/dist.LocalSize(), 16<<20)
		if s.memory == deviceMemory {
			span = deviceColdSpan
		}
		if s.coldSpan, err = dist.AllReduceScalar(ctx, s.world, span, dist.Max); err != nil {
			return err
		}
	}
	if err := s.agree(ctx, errors.Join(s.checkRanks(), s.checkMemory(), s.checkFiles())); err != nil {
		return err
	}
	if err := s.describe(ctx); err != nil {
		return err
	}
	if s.memory == deviceMemory {
		if s.device, err = openDevice(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.device.close()) }()
		s.clock = streamClock{s.device}
	}
	for _, d := range s.datatypes {
		if err := d.measure(ctx, s); err != nil {
			return err
		}
	}
	return s.conclude()
}

// agree returns the error of the lowest rank that has one.
func (s *session) agree(ctx context.Context, local error) error {
	var mine string
	if local != nil {
		mine = local.Error()
	}
	all, err := dist.AllGatherObjects(ctx, s.world, mine)
	if i := slices.IndexFunc(all, func(text string) bool { return text != "" }); i >= 0 {
		return agreedError{errors.New(all[i])}
	}
	return err
}

func (s *session) checkRanks() error {
	ranks := s.world.Size()
	if s.root >= ranks {
		return fmt.Errorf("-r is %d, but the ranks run from 0 to %d", s.root, ranks-1)
	}
	if s.np > 0 && s.np != ranks {
		return fmt.Errorf("-np is %d, but a launcher has started %d ranks; leave out one of them", s.np, ranks)
	}
	if ranks > 1 {
		return nil
	}
	s.benchmarks = slices.DeleteFunc(slices.Clone(s.benchmarks), func(b *benchmark) bool { return b.pair })
	if len(s.benchmarks) == 0 {
		return errors.New("latency and bandwidth need two ranks; add -np 2, or use a launcher")
	}
	return nil
}

func (s *session) checkMemory() error {
	need := 0
	for _, d := range s.datatypes {
		dst, src := s.lengths(d)
		need = max(need, (dst+src)*d.Size())
	}
	if have := availableMemory(); need > have/dist.LocalSize() {
		return fmt.Errorf("buffers of %d MiB for each rank, with %d on a node, do not fit in the %d MiB that are free there; choose a smaller size",
			need>>20, dist.LocalSize(), have>>20)
	}
	return nil
}

// lengths returns the elements that all measurements of a type need in dst and in src.
func (s *session) lengths(d *datatype) (dst, src int) {
	ranks := s.world.Size()
	length := func(e extent, count int) int {
		if e == absent {
			return 0
		}
		return count*e.blocks(ranks) + s.coldSpan/d.Size()
	}
	for _, b := range s.benchmarks {
		count := s.count(b, slices.Max(s.sizes), d)
		dst, src = max(dst, length(b.dst, count)), max(src, length(b.src, count))
	}
	return dst, src
}

// count returns the length of a block. OSU's size is that of a block, except in a reduce-scatter.
func (s *session) count(b *benchmark, size int, d *datatype) int {
	if s.sizesPerRank && !b.reduces {
		return b.count(size, d.Size(), 1)
	}
	return b.count(size, d.Size(), s.world.Size())
}

// counts returns the lengths of a block, without the repeats that rounding makes.
func (s *session) counts(b *benchmark, d *datatype) (counts []int) {
	for _, size := range s.sizes {
		counts = append(counts, s.count(b, size, d))
	}
	return slices.Compact(counts)
}

func (s *session) operationsOf(b *benchmark, d *datatype) []operation {
	switch {
	case b.reduces:
		return slices.DeleteFunc(slices.Clone(s.operations), func(op operation) bool { return !op.works(d, s.api) })
	case b.dst == absent && d != s.datatypes[0]:
		return nil // one barrier is enough
	}
	return []operation{{name: results.None}}
}
