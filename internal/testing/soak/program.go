package main

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/cluster"
)

// A program is one rank's run through a job. All ranks draw the same random numbers,
// and so agree on every step without a word.
type program struct {
	job
	*rand.Rand
	ctx    context.Context
	rank   int
	world  *dist.Group
	pids   []int
	groups []*dist.Group // the first is the world
	step   int

	recoveredAt time.Time // when all connections work again after an outage
}

func rankMain(text string) (exitCode int) {
	p := program{ctx: context.Background()}
	place, err := cluster.Detect(os.Environ())
	p.rank = place.Rank
	if err = errors.Join(err, json.Unmarshal([]byte(text), &p.job)); err == nil {
		err = p.run()
	}
	if err != nil {
		p.complain(err)
		return 1
	}
	p.mark(passed, p.rank)
	return 0
}

func (p *program) run() (err error) {
	p.Rand = rand.New(rand.NewPCG(p.Seed, 1))
	if p.Setting.NoSegments { // the kernel then refuses to size one, but has room for a file store
		if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 32 << 10, Max: unix.RLIM_INFINITY}); err != nil {
			return err
		}
	}
	faults, ending := p.Faults, p.ending()
	if ending != nil {
		faults = faults[:len(faults)-1]
	}
	if !p.endsInInit() {
		err = p.work(faults)
	}
	switch {
	case err != nil:
		return err
	case ending != nil:
		err = p.inject(ending)
	default:
		err = dist.Finalize()
	}
	maps, unreadable := os.ReadFile("/proc/self/maps")
	if err == nil && strings.Contains(string(maps), "memfd:lockstep") {
		return errors.New("a segment is still mapped after Finalize")
	}
	return errors.Join(err, unreadable)
}

// work joins the job, and makes its calls among faults that it survives.
func (p *program) work(faults []string) (err error) {
	if p.world, err = dist.Init(p.ctx); err != nil {
		return err
	}
	if p.pids, err = dist.AllGatherConcat(p.ctx, p.world, []int{os.Getpid()}); err != nil {
		return err
	}
	p.groups = []*dist.Group{p.world}
	for calls := p.Calls; calls+len(faults) > 0 && err == nil; p.step++ {
		switch {
		case p.IntN(100) == 0:
			err = p.changeGroups()
		case p.IntN(calls+len(faults)) < len(faults):
			err = p.inject(faultNamed(faults[0]))
			faults = faults[1:]
		default:
			calls--
			err = p.call(p.groups[p.IntN(len(p.groups))])
		}
	}
	return err
}

// changeGroups closes a group, or makes one from any other.
func (p *program) changeGroups() error {
	i := p.IntN(len(p.groups))
	parent := p.groups[i]
	if i > 0 && p.IntN(8) < len(p.groups) {
		p.groups = slices.Delete(p.groups, i, i+1)
		return parent.Close()
	}
	// Only its members know a parent's size, so draw for the world and leave the rest out.
	order, keep := p.Perm(p.Ranks), 1+p.IntN(p.Ranks)
	order = slices.DeleteFunc(order, func(member int) bool { return member >= max(parent.Size(), 1) })
	g, err := parent.NewGroup(p.ctx, order[:min(keep, len(order))])
	p.groups = append(p.groups, g)
	return err
}

// hash is the source of all that ranks must be able to work out about each other.
func hash(seed uint64, step, rank, i int) uint64 {
	x := seed + uint64(step)*0x9e3779b97f4a7c15 + uint64(rank)*0xc2b2ae3d27d4eb4f + uint64(i)*0x165667b19e3779f9
	x = (x ^ x>>31) * 0xd6e8feb86659fd93
	return x ^ x>>32
}

// dawdle delays this rank now and then: past a waiter's spinning, its yielding or its
// first look at its peers.
func (p *program) dawdle() {
	switch h := hash(p.Seed, p.step, p.rank, -1); {
	case h%4000 == 0:
		time.Sleep(100 * time.Millisecond)
	case h%200 == 0:
		time.Sleep(time.Duration(h >> 20 % uint64(8*time.Millisecond)))
	}
}
