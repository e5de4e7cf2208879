package mpi

import "github.com/lockstep/lockstep/internal/backend"

// A shared is a second comm on the communicator of first.
type shared struct {
	*comm
	first *comm
}

// Share implements backend.Comm.
func (c *comm) Share() backend.Comm { return shared{newComm(c.c, c.releases, c.blank), c} }

func (s shared) Close() error { return s.Abandon(func() {}) }

// Abandon leaves the messages and their counts to first, which frees the communicator.
func (s shared) Abandon(release func()) error {
	first := s.first
	first.exchanges = append(first.exchanges, s.exchanges...)
	for r := range s.requests {
		r.comm, first.requests[r] = first, struct{}{}
	}
	first.balance += s.balance
	first.releaseShared = release
	return nil
}
