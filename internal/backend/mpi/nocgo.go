//go:build !cgo || !linux

package mpi

import (
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/native/dl"
	"github.com/lockstep/lockstep/mpi"
)

// MPI cannot start in this build, so there is never an exchange.
type exchange struct{}

func blankExchange() (*exchange, error)                                     { return nil, dl.Check() }
func (*exchange) clone() *exchange                                          { return nil }
func (*exchange) start(*mpi.Comm, []backend.Message, backend.Channel) error { return dl.Check() }
func (*exchange) Poll() (bool, error)                                       { return false, dl.Check() }
func (*exchange) withdraw()                                                 {}
func (*exchange) unreceived() int64                                         { return 0 }
func (*exchange) close()                                                    {}
