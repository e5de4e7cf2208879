package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/dist"
)

// A stage says when in a job a fault comes.
type stage int

const (
	midway stage = iota // and the job goes on
	atEnd               // in place of Finalize
	inInit              // in place of all else
)

// A fault is something that goes wrong with one rank, the culprit, or with its host.
type fault struct {
	name        string
	stage       stage
	needsHosts  bool
	notUnderMPI bool
	env         []string // for a job that ends with it
	// play runs on every rank. It commits the fault, or checks what this rank gets.
	play func(s *scene) error
}

var faults = []*fault{
	{name: "another count", play: anotherCount},
	{name: "another call", play: anotherCall},
	{name: "a bad argument", play: badArgument},
	{name: "a cycle", play: cycle},
	{name: "a cancellation", play: cancellation},
	{name: "a closed group", play: closedGroup},
	{name: "a late rank", play: lateRank},
	{name: "a frozen rank", play: frozenRank},
	{name: "a killed rank", stage: atEnd, play: killedRank},
	{name: "an early exit", stage: atEnd, play: earlyExit},
	{name: "an early Finalize", stage: atEnd, play: earlyFinalize},

	{name: "a rank late for Init", stage: inInit, play: lateForInit},
	// After a death in MPI_Init, Open MPI 4.1's daemons can hang, and MPICH 4.0 leaves a file in /dev/shm.
	{name: "a rank killed in Init", stage: inInit, notUnderMPI: true, play: killedInInit},

	{name: "other ranks in NewGroup", play: otherRanksInNewGroup},
	{name: "a cancellation in NewGroup", play: cancellationInNewGroup},
	{name: "a rank frozen in NewGroup", play: frozenInNewGroup},
	{name: "a rank killed in NewGroup", stage: atEnd, play: killedInNewGroup},

	{name: "a rank late for Finalize", stage: atEnd, play: lateForFinalize},
	{name: "a rank frozen in Finalize", stage: atEnd, env: []string{"LOCKSTEP_TIMEOUT=15s"}, play: frozenInFinalize},
	{name: "a rank killed in Finalize", stage: atEnd, play: killedInFinalize},

	{name: "a link down for a moment", needsHosts: true, play: briefOutage},
	{name: "a link down past the timeout", needsHosts: true, play: longOutage},
	{name: "a link lost for good", stage: atEnd, needsHosts: true, env: []string{"LOCKSTEP_HOST_TIMEOUT=6s"}, play: lostLink},
}

func (f *fault) suits(s setting) bool {
	return (s.OnHosts || !f.needsHosts) && (s.Mpirun == "" || !f.notUnderMPI)
}

func faultNamed(name string) *fault {
	return faults[slices.IndexFunc(faults, func(f *fault) bool { return f.name == name })]
}

func (p *program) inject(f *fault) error {
	s := newScene(p)
	err := f.play(s)
	if err == nil && f.stage == midway {
		err = s.clear()
	}
	if err != nil {
		return fmt.Errorf("%s, which was rank %d of %v: %w", f.name, s.culprit, s.ranks, err)
	}
	return nil
}

// An expectation reports whether an error is the right one for a culprit's fault.
type expectation func(err error, culprit int) bool

func differs(err error, culprit int) bool {
	e, ok := errors.AsType[*dist.MismatchError](err)
	return ok && slices.Equal(e.Ranks, []int{culprit})
}

func lost(err error, culprit int) bool {
	e, ok := errors.AsType[*dist.PeerLostError](err)
	return ok && e.Rank == culprit
}

func missing(err error, culprit int) bool {
	e, ok := errors.AsType[*dist.TimeoutError](err)
	return ok && slices.Equal(e.Missing, []int{culprit})
}

func unexpected(err error) error {
	if err == nil {
		return errors.New("it got no error")
	}
	return fmt.Errorf("it got the wrong error: %w", err)
}
