package main

import (
	"context"
	"errors"
	"math"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/proc/linux"
)

// The timeouts of a group in which no call is to time out, and of one in which a call is.
const patient, impatient = time.Minute, 2 * time.Second

// A scene is where a fault happens: a new group, whose members make all-reduces.
type scene struct {
	*program
	ranks   []int
	culprit int
	data    []int32
	share   float64 // of some period, after which the fault comes

	group  *dist.Group
	opened []*dist.Group
}

func newScene(p *program) *scene {
	s := &scene{program: p, ranks: p.Perm(p.Ranks)[:2+p.IntN(p.Ranks-1)], data: make([]int32, 1+p.IntN(1<<p.IntN(20))), share: p.Float64()}
	s.culprit = s.ranks[p.IntN(len(s.ranks))]
	return s
}

func (s *scene) guilty() bool { return s.rank == s.culprit }

func (s *scene) delay(period time.Duration) time.Duration {
	return time.Duration(s.share * float64(period))
}

// anyDelay returns a delay for a step whose length is unknown: each order of magnitude is as likely.
func (s *scene) anyDelay(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), s.share))
}

// open makes the scene's group. After it no rank is late.
func (s *scene) open(timeout time.Duration) (err error) {
	time.Sleep(time.Until(s.recoveredAt.Add(-timeout))) // until then a healthy rank may give no answer
	if s.group, err = s.world.NewGroup(s.ctx, s.ranks, dist.WithTimeout(timeout)); err != nil {
		return err
	}
	s.opened = append(s.opened, s.group)
	return s.world.Barrier(s.ctx)
}

// clear closes the scene's groups, once all ranks are done with them.
func (s *scene) clear() error {
	err := s.world.Barrier(s.ctx)
	for _, g := range s.opened {
		err = errors.Join(err, g.Close())
	}
	return err
}

func (s *scene) allReduce(ctx context.Context) error {
	for i := range s.data {
		s.data[i] = 1
	}
	err := s.group.AllReduce(ctx, dist.Slice(s.data), dist.Sum)
	if err == nil && slices.ContainsFunc(s.data, func(x int32) bool { return int(x) != s.group.Size() }) {
		return errors.New("a wrong value")
	}
	return err
}

// untilFailure returns nil only on a rank that is not in the scene's group.
func (s *scene) untilFailure(ctx context.Context) (err error) {
	for err == nil && s.group.Rank() >= 0 {
		err = s.allReduce(ctx)
	}
	return err
}

// check returns nil if err is as expected, or if this rank has had no part in the fault.
func (s *scene) check(err error, expected expectation) error {
	if expected(err, s.culprit) || err == nil && s.group.Rank() < 0 {
		return nil
	}
	return unexpected(err)
}

// after runs do after a delay that is far more exact than a timer of Go's.
func after(delay time.Duration, do func()) {
	at := time.Now().Add(delay)
	go func() {
		for time.Now().Before(at) {
			linux.Nanosleep(time.Until(at))
		}
		do()
	}()
}

// freezeAfter stops the culprit. All ranks must call thaw.
func (s *scene) freezeAfter(delay time.Duration) {
	if s.guilty() {
		thawed := s.inStep("thawed") // now, as only this goroutine may read the step
		after(delay, func() {
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // a process may always signal itself
			// This thread may run on for a while. Only a SIGCONT that comes from now on is sure to undo the stop.
			continued := make(chan os.Signal, 1)
			signal.Notify(continued, syscall.SIGCONT)
			defer signal.Stop(continued)
			<-continued
			s.mark(thawed, s.rank)
		})
	}
}

// thaw lets the culprit go on, once all the others have their results without its help.
func (s *scene) thaw() {
	if s.guilty() {
		s.await("thawed", s.culprit)
		return
	}
	s.meet("frozen", s.culprit)
	for !s.haveReached("thawed", s.culprit) {
		_ = syscall.Kill(s.pids[s.culprit], syscall.SIGCONT) // it may just have thawed and ended
		time.Sleep(20 * time.Millisecond)
	}
}

// killAfter kills the culprit. All ranks call it, and end with survive.
func (s *scene) killAfter(delay time.Duration) {
	s.foreseeDeath()
	if s.guilty() {
		after(delay, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
	}
}

// foreseeDeath passes the ranks that will not be able to report. mpirun ends all when one dies,
// so there the soak checks only that the job ends and leaves nothing.
func (s *scene) foreseeDeath() {
	if s.guilty() || s.Setting.Mpirun != "" {
		s.mark(passed, s.rank)
	}
	if s.Setting.Mpirun != "" {
		s.meet("doomed")
	}
}

// survive ends a job whose culprit dies. wrong is the result of this rank's check.
func (s *scene) survive(wrong error) error {
	if s.guilty() || s.Setting.Mpirun != "" {
		time.Sleep(time.Hour)
	}
	if wrong == nil && dist.World() != nil {
		return dist.Finalize()
	}
	return wrong
}

// abandon ends a job in which MPI cannot be finalized, as the error tells a program to.
func (s *scene) abandon() {
	s.mark(passed, s.rank)
	s.meet("abandoned")
	os.Exit(1)
}
