package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lockstep/lockstep/dist"
)

// A Coordinator answers questions about one group: the world, unless it came from
// [Coordinator.In].
type Coordinator struct {
	group  *dist.Group
	scoped bool // it came from In
}

var instance struct {
	sync.Mutex
	*Coordinator
}

// Get returns the job's one coordinator. It is an error before dist.Init and after
// dist.Finalize.
func Get() (*Coordinator, error) {
	world := dist.World()
	if world == nil {
		return nil, errors.New("coordinator: there is no job; call Get after dist.Init and before dist.Finalize")
	}
	instance.Lock()
	defer instance.Unlock()
	if instance.Coordinator == nil || instance.group != world {
		instance.Coordinator = &Coordinator{group: world}
	}
	return instance.Coordinator, nil
}

// In returns a coordinator that answers the same questions within g. A process
// that is not a member of g has rank -1 there, and is never its master.
func (c *Coordinator) In(g *dist.Group) *Coordinator { return &Coordinator{group: g, scoped: true} }

// Rank returns this process's rank.
func (c *Coordinator) Rank() int { return c.group.Rank() }

// WorldSize returns the number of ranks.
func (c *Coordinator) WorldSize() int { return c.group.Size() }

// LocalRank returns this process's rank among those on its node.
func (c *Coordinator) LocalRank() int { return c.group.LocalRank() }

// IsMaster reports whether this is rank 0.
func (c *Coordinator) IsMaster() bool { return c.Rank() == 0 }

// IsNodeMaster reports whether this is local rank 0.
func (c *Coordinator) IsNodeMaster() bool { return c.LocalRank() == 0 }

// IsLastProcess reports whether this is the highest rank.
func (c *Coordinator) IsLastProcess() bool { return c.Rank() >= 0 && c.Rank() == c.WorldSize()-1 }

// PrintOnMaster is fmt.Println on the master, and nothing elsewhere.
func (c *Coordinator) PrintOnMaster(a ...any) {
	if c.IsMaster() {
		fmt.Println(a...)
	}
}

// PrintOnNodeMaster is fmt.Println on each node's master, and nothing elsewhere.
func (c *Coordinator) PrintOnNodeMaster(a ...any) {
	if c.IsNodeMaster() {
		fmt.Println(a...)
	}
}

// BlockAll returns once all ranks have called it.
func (c *Coordinator) BlockAll(ctx context.Context) error { return c.group.Barrier(ctx) }

// OnMasterOnly runs fn on the master and returns its error. It is not collective:
// the other ranks return nil at once.
func (c *Coordinator) OnMasterOnly(fn func() error) error {
	switch {
	case fn == nil:
		return errors.New("coordinator: OnMasterOnly: fn is nil")
	case !c.IsMaster():
		return nil
	}
	return fn()
}

// Destroy calls dist.Finalize. After In(g) it closes only g.
func (c *Coordinator) Destroy() error {
	if c.scoped {
		return c.group.Close()
	}
	if world := dist.World(); world != nil && world != c.group {
		return errors.New("coordinator: Destroy: this coordinator's job has already ended; call Get again")
	}
	return dist.Finalize()
}
