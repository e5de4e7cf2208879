package mpi

import (
	"errors"
	"fmt"
	"math/rand"
	"os"

	"github.com/lockstep/lockstep/mpi"
)

// A Comm is a set of processes that communicate.
type Comm struct {
	comm  *mpi.Comm // nil if this process is no member
	alone bool      // MPI was not running when it was made
}

// NewComm returns a communicator of the given world ranks, or the world if there
// are none. With ranks, every process must call it; on those that are not listed,
// Rank is -1 and other calls fail.
func NewComm(ranks []int) (*Comm, error) {
	switch {
	case !IsOn() && (len(ranks) > 1 || len(ranks) == 1 && ranks[0] != Root):
		return nil, logged(fmt.Errorf("mpi: NewComm: ranks %v need MPI; call Init first, and start the program with mpirun", ranks))
	case !IsOn():
		return &Comm{alone: true}, nil
	case len(ranks) == 0:
		return &Comm{comm: mpi.World()}, nil
	}
	all, err := mpi.World().Group()
	if err != nil {
		return nil, logged(err)
	}
	members, err := all.Incl(ranks)
	if err != nil {
		return nil, logged(errors.Join(err, all.Free()))
	}
	comm, err := mpi.World().Create(members)
	return &Comm{comm: comm}, logged(errors.Join(err, members.Free(), all.Free()))
}

// Rank returns this process's rank in cm.
func (cm *Comm) Rank() int {
	if cm.alone {
		return Root
	}
	return cm.comm.Rank()
}

// Size returns the number of processes in cm.
func (cm *Comm) Size() int {
	if cm.alone {
		return 1
	}
	return cm.comm.Size()
}

// Abort ends the job with status 1.
func (cm *Comm) Abort() error {
	if cm.alone {
		os.Exit(1)
	}
	return logged(mpi.World().Abort(1))
}

// Barrier returns once every process in cm has called it.
func (cm *Comm) Barrier() error {
	if cm.alone {
		return nil
	}
	return logged(cm.comm.Barrier())
}

// RandCheck draws a number from math/rand's global source on every process in
// comm, and returns an error that lists those whose number differs from this one's.
func RandCheck(comm *Comm) error {
	own, all := rand.Int(), make([]int, comm.Size())
	if err := allGather(comm, all, []int{own}); err != nil {
		return err
	}
	var others []int
	for rank, drawn := range all {
		if drawn != own {
			others = append(others, rank)
		}
	}
	if others == nil {
		return nil
	}
	return logged(fmt.Errorf("mpi: RandCheck: the random numbers of ranks %v differ from those of rank %d; "+
		"seed all alike (rand.Seed needs GODEBUG=randseednop=0)", others, comm.Rank()))
}
