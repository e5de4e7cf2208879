package launcher

import (
	"slices"
	"syscall"
)

// A Verdict says what follows from a rank's exit.
type Verdict int

// The verdicts.
const (
	AsUsual Verdict = iota // a failure stops the job
	GoOn                   // the other ranks go on
	Replace                // they do, and the rank starts again
)

// judge deals with the exit of p, and reports whether it has started a replacement.
func (s *supervisor) judge(p *process) (replaced bool) {
	verdict, f := AsUsual, s.failure(p)
	if s.Exited != nil {
		verdict = s.Exited(p.rank, f)
	}
	p.exited = true
	if verdict == AsUsual {
		s.exited(f)
		return false
	}
	if f != nil {
		p.signal(syscall.SIGKILL) // what it has left running
	}
	if verdict != Replace || s.stopping {
		return false
	}
	s.processes = slices.DeleteFunc(s.processes, func(old *process) bool {
		if old.gone {
			old.release()
		}
		return old.gone
	})
	s.AppendLogs = true
	next, err := s.start(p.rank)
	if err != nil {
		s.Exited(p.rank, &RankError{Rank: p.rank, Host: f.Host, ExitCode: 1, Message: err.Error(), Lost: -1})
		return false
	}
	s.processes = append(s.processes, next)
	return true
}

// release frees what belongs to a process whose group has ended.
func (p *process) release() {
	_ = p.deathSignal.close() // closing a pipe does not fail
	for _, r := range p.relays {
		r.finish()
	}
}
