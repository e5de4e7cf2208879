package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

const (
	// faultsPerJob includes the one with which a job ends.
	faultsPerJob = 6
	callsPerJob  = 5000
)

// A job is all that decides a program, and where it runs.
type job struct {
	Number       int
	Seed         uint64
	Ranks, Calls int
	Faults       []string
	Setting      setting
	Hosts        []int // by rank

	Testbed testbed // nil on one host
	Meeting string  // a folder in which the ranks meet without dist
}

func (j job) String() string {
	text := fmt.Sprintf("%d ranks, %s, %d calls", j.Ranks, j.Setting.Name, j.Calls)
	if f := j.ending(); f != nil {
		text += ", ending with " + f.name
	}
	return text
}

// ending returns the fault with which the job ends, or nil.
func (j job) ending() *fault {
	if len(j.Faults) == 0 {
		return nil
	}
	if f := faultNamed(j.Faults[len(j.Faults)-1]); f.stage != midway {
		return f
	}
	return nil
}

func (j job) endsInInit() bool { return j.ending() != nil && j.ending().stage == inInit }

// A deck deals faults in a random order, and repeats none before all have had their turn.
type deck struct {
	faults []*fault
	dealt  int
}

func (d *deck) deal(r *rand.Rand) *fault {
	next := d.dealt % len(d.faults)
	if next == 0 {
		r.Shuffle(len(d.faults), func(a, b int) { d.faults[a], d.faults[b] = d.faults[b], d.faults[a] })
	}
	d.dealt++
	return d.faults[next]
}

// A dealer has the faults that suit a setting.
type dealer struct {
	setting
	midway, ending deck
}

func (c *config) dealers() (dealers []*dealer, err error) {
	settings, err := c.settings()
	for _, s := range settings {
		d := &dealer{setting: s}
		for _, f := range faults {
			switch {
			case !strings.Contains(f.name, c.fault), !f.suits(s):
			case f.stage == midway:
				d.midway.faults = append(d.midway.faults, f)
			default:
				d.ending.faults = append(d.ending.faults, f)
			}
		}
		if d.midway.faults != nil || d.ending.faults != nil {
			dealers = append(dealers, d)
		}
	}
	if err == nil && dealers == nil {
		err = errors.New("no setting and fault that can run here have such names")
	}
	return dealers, err
}

// deal returns at most n faults for one job. One in Init comes alone.
func (d *dealer) deal(r *rand.Rand, n int) (names []string) {
	if n > 0 && d.ending.faults != nil {
		last := d.ending.deal(r)
		names = []string{last.name}
		if last.stage == inInit {
			return names
		}
	}
	for len(names) < n && d.midway.faults != nil {
		names = slices.Insert(names, 0, d.midway.deal(r).name)
	}
	return names
}

// plan returns the jobs, which take the settings in turn.
func (c *config) plan() (jobs []job, err error) {
	dealers, err := c.dealers()
	if err != nil {
		return nil, err
	}
	r, left := rand.New(rand.NewPCG(c.seed, 0)), c.faults
	var callers []int // the jobs that get past Init
	var weight int    // theirs together
	for left > 0 || len(jobs) == 0 || len(callers)*callsPerJob < c.calls {
		d := dealers[len(jobs)%len(dealers)]
		j := job{Number: len(jobs) + 1, Seed: r.Uint64(), Ranks: 2 + r.IntN(6), Setting: d.setting, Faults: d.deal(r, min(left, faultsPerJob))}
		j.Hosts = c.place(r, &j)
		if !j.endsInInit() {
			callers, weight = append(callers, len(jobs)), weight+j.Setting.weight
		}
		jobs, left = append(jobs, j), left-len(j.Faults)
	}
	dealt := 0
	for _, i := range callers {
		before := c.calls * dealt / weight
		dealt += jobs[i].Setting.weight
		jobs[i].Calls = c.calls*dealt/weight - before
	}
	return jobs, nil
}

// place returns each rank's host. A job on hosts has two at least.
func (c *config) place(r *rand.Rand, j *job) []int {
	hosts := make([]int, j.Ranks)
	for j.Setting.OnHosts && slices.Min(hosts) == slices.Max(hosts) {
		for rank := range hosts {
			hosts[rank] = r.IntN(c.hosts)
		}
	}
	if j.Setting.Mpirun != "" { // which fills one host after another
		slices.Sort(hosts)
	}
	return hosts
}
