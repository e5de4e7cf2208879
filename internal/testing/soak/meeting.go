package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Ranks tell each other and the supervisor how far they are by making files, which works
// whatever has become of dist, the network or the launcher.

const (
	passed   = "passed"         // a rank has done its whole part, which may be to die
	killed   = "killed in Init" // a rank is to be
	linkDown = "link down"      // a host's has been
)

func (j job) markPath(event string, n int) string {
	return filepath.Join(j.Meeting, fmt.Sprint(event, " ", n))
}

// mark says that an event has happened to rank or host n.
func (j job) mark(event string, n int) {
	if err := os.WriteFile(j.markPath(event, n), nil, 0o600); err != nil {
		panic(err)
	}
}

// absent returns those among some ranks or hosts to which an event has not happened.
func (j job) absent(event string, among []int) (absent []int) {
	for _, n := range among {
		if _, err := os.Stat(j.markPath(event, n)); err != nil {
			absent = append(absent, n)
		}
	}
	return absent
}

func (p *program) complain(err error) {
	text := fmt.Sprintf("rank %d, step %d: %.3000v\n", p.rank, p.step, err)
	if err := os.WriteFile(p.markPath("complaint", p.rank), []byte(text), 0o600); err != nil {
		fmt.Fprint(os.Stderr, text)
	}
}

func (j job) complaints() (all string) {
	for rank := range j.Ranks {
		text, _ := os.ReadFile(j.markPath("complaint", rank)) // most have none
		all += string(text)
	}
	return all
}

func (p *program) inStep(point string) string { return fmt.Sprint(p.step, point) }

// reach says that this rank has come to a point in the current step.
func (p *program) reach(point string) { p.mark(p.inStep(point), p.rank) }

func (p *program) haveReached(point string, ranks ...int) bool {
	return p.absent(p.inStep(point), ranks) == nil
}

func (p *program) await(point string, ranks ...int) {
	for pause := 100 * time.Microsecond; !p.haveReached(point, ranks...); pause = min(pause+pause/4, 20*time.Millisecond) {
		time.Sleep(pause)
	}
}

// meet waits at a point for all ranks but the given ones.
func (p *program) meet(point string, except ...int) {
	p.reach(point)
	p.await(point, slices.DeleteFunc(sequence(p.Ranks), func(rank int) bool { return slices.Contains(except, rank) })...)
}
