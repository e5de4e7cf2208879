// Comparison is the program behind scripts/compare. It runs mpibench and the peers
// under scripts/peers in turn, from the root of the checkout, and reports the
// ratios of their times.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/bench/results"
)

func main() {
	opts, err := parseOptions(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		fmt.Print(usage)
		return
	}
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		err = compare(ctx, opts)
		stop()
	}
	if err != nil {
		say("%v", err)
		os.Exit(1)
	}
}

func say(format string, args ...any) { fmt.Fprintf(os.Stderr, "compare: "+format+"\n", args...) }

// A comparison is one run of the script.
type comparison struct {
	options
	work    string   // a temporary folder
	ourMPI  *library // ours runs under its launcher
	peers   []*peer
	layouts []*layout
	notes   []string // for the report
	failed  []error
}

func (c *comparison) notef(format string, args ...any) {
	c.notes = append(c.notes, fmt.Sprintf(format, args...))
}

func compare(ctx context.Context, opts options) (err error) {
	c := &comparison{options: opts, layouts: opts.layouts()}
	if c.work, err = os.MkdirTemp("", "compare"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(c.work)) }()
	if err := c.findPeers(ctx); err != nil {
		return err
	}
	if c.hosts {
		largest := slices.MaxFunc(c.layouts, func(a, b *layout) int { return len(a.hosts) - len(b.hosts) })
		if _, err := output(ctx, c.testbed("up", strconv.Itoa(len(largest.hosts)))...); err != nil {
			return err
		}
		defer func() {
			_, down := output(context.WithoutCancel(ctx), c.testbed("down")...)
			err = errors.Join(err, down)
		}()
	}
	if c.rate > 0 {
		if _, err := output(ctx, c.testbed("rate", strconv.Itoa(c.rate))...); err != nil {
			return err
		}
	}
	for _, l := range c.layouts {
		if err := c.measure(ctx, l); err != nil {
			return err
		}
	}
	fmt.Print(c.report())
	return errors.Join(append(c.failed, c.saveTable(), c.savePlot())...)
}

// measure runs all rounds of a layout. A peer that fails is left out from then on,
// and the report and the exit code say so.
func (c *comparison) measure(ctx context.Context, l *layout) error {
	if han := c.peer("han"); han != nil && l.twoLevel() {
		if err := c.checkHan(ctx, han.library, l); err != nil {
			return err
		}
	}
	order, failed := slices.Clone(c.peers), map[*peer]bool{}
	for round := range c.rounds {
		took := ""
		for _, p := range order {
			workloads := c.workloadsFor(p, l)
			if len(workloads) == 0 || failed[p] {
				continue
			}
			start := time.Now()
			times, err := p.run(ctx, l, workloads)
			if ctx.Err() != nil {
				return errors.New("interrupted")
			}
			if err != nil {
				failed[p] = true
				c.failed = append(c.failed, fmt.Errorf("%s failed with %s: %w", p.title, l.title, err))
				c.notef("**%s failed** with %s in round %d.", p.title, l.title, round+1)
			}
			for at, micros := range times {
				l.record(p, at, round, micros)
			}
			took += fmt.Sprintf(", %s %.1f s", p.name, time.Since(start).Seconds())
		}
		say("%s, round %d of %d%s", l.title, round+1, c.rounds, took)
		slices.Reverse(order) // so that a drift of the machine favours nobody
	}
	if slices.ContainsFunc(c.peers, func(p *peer) bool { return p.limited(l) }) {
		c.notef("MPICH busy-waits with %s, so each of its jobs had %v, and it counts at the sizes that it finished.", l.title, c.limit)
	}
	if len(l.extra) > 0 {
		c.notef("With %s, a process held beyond its buffer at most %.1f MiB at %s and %.1f MiB at %s.", l.title,
			float64(l.extra[growthFrom])/(1<<20), results.FormatSize(growthFrom), float64(l.extra[growthTo])/(1<<20), results.FormatSize(growthTo))
	}
	for _, backend := range c.ourBackends() {
		if l.twoLevel() && l.wants("allreduce") && !c.sweep && !failed[c.peer(peerName("ours", backend))] {
			c.failed = append(c.failed, c.measureTraffic(ctx, l, backend))
		}
	}
	return nil
}
