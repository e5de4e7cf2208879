package main

import (
	"fmt"
	"time"

	"github.com/lockstep/lockstep/dist"
)

// finalizeSoon calls Finalize, which may succeed or name the culprit, but must not wait for ever.
func (s *scene) finalizeSoon() error {
	start := time.Now()
	err := dist.Finalize()
	switch took := time.Since(start); {
	case took > patient:
		return fmt.Errorf("it took %v to finalize", took)
	case err == nil, lost(err, s.culprit), missing(err, s.culprit):
		return nil
	}
	return unexpected(err)
}

// straggle makes one rank a little late, so that the others wait in Finalize.
func (s *scene) straggle() {
	if s.IntN(s.Ranks) == s.rank && !s.guilty() {
		time.Sleep(20 * time.Millisecond)
	}
}

func (s *scene) inFinalize() time.Duration {
	return s.anyDelay(20*time.Microsecond, 100*time.Millisecond)
}

func lateForFinalize(s *scene) error {
	if err := s.world.Barrier(s.ctx); err != nil {
		return err
	}
	if s.guilty() {
		time.Sleep(s.delay(3 * time.Second)) // after a failure MPI's ranks have 5 s
	}
	return dist.Finalize()
}

func frozenInFinalize(s *scene) error {
	if err := s.world.Barrier(s.ctx); err != nil {
		return err
	}
	s.meet("ready")
	s.freezeAfter(s.inFinalize())
	s.straggle()
	wrong := s.finalizeSoon()
	s.thaw()
	if s.guilty() { // the others may have gone
		wrong = nil
	}
	if wrong == nil && s.Setting.Mpirun != "" {
		s.abandon()
	}
	return wrong
}

func killedInFinalize(s *scene) error {
	if err := s.world.Barrier(s.ctx); err != nil {
		return err
	}
	s.killAfter(s.inFinalize())
	s.straggle()
	return s.survive(s.finalizeSoon())
}
