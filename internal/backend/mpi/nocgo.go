//go:build !cgo || !linux

package mpi

import (
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/native/dl"
)

// MPI cannot start in this build, so there is never an exchange.
type exchange struct{}

func blankExchange() (*exchange, error) { return nil, dl.Check() }
func (*exchange) clone() *exchange      { return nil }
func (*exchange) close()                {}

// Exchange implements backend.Exchanger.
func (c *comm) Exchange(messages []backend.Message, ch backend.Channel) (backend.Operation, error) {
	return c.oneByOne.Exchange(messages, ch)
}
