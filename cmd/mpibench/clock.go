package main

import (
	"errors"
	"time"

	"github.com/lockstep/lockstep/ncclbind"
)

// A clock times the laps of a batch.
type clock interface {
	maxLaps() int
	// measure calls begin, and then lap for each index of ends. It leaves there the seconds from
	// begin's return to that lap's end.
	measure(ends []float64, begin func() error, lap func(i int) error) error
}

type hostClock struct{}

func (hostClock) maxLaps() int { return 1 << 16 }

func (hostClock) measure(ends []float64, begin func() error, lap func(i int) error) error {
	if err := begin(); err != nil {
		return err
	}
	start := time.Now()
	for i := range ends {
		if err := lap(i); err != nil {
			return err
		}
		ends[i] = time.Since(start).Seconds()
	}
	return nil
}

// A streamClock is the device's own. It records an event on the stream after each lap, and
// reads the events only after the batch. A call returns with its result complete, so the
// event follows NCCL's work.
type streamClock struct{ device }

func (streamClock) maxLaps() int { return 1 << 10 }

func (c streamClock) measure(ends []float64, begin func() error, lap func(i int) error) (err error) {
	events := make([]*ncclbind.Event, len(ends)+1)
	for i := range events {
		if events[i], err = c.gpu.NewEvent(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, events[i].Close()) }()
	}
	start, after := events[0], events[1:]
	if err := errors.Join(begin(), start.Record(c.stream)); err != nil {
		return err
	}
	for i := range ends {
		if err := errors.Join(lap(i), after[i].Record(c.stream)); err != nil {
			return err
		}
	}
	if err := c.stream.Synchronize(); err != nil {
		return err
	}
	for i := range ends {
		elapsed, err := after[i].Since(start)
		if err != nil {
			return err
		}
		ends[i] = elapsed.Seconds()
	}
	return nil
}
