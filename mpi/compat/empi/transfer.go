package mpi

import (
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/mpi"
)

// An Op is a reduction.
type Op int

// The reductions. Those with L are logical, and those with B bitwise.
const (
	OpSum Op = iota
	OpMax
	OpMin
	OpProd
	OpLAND
	OpLOR
	OpBAND
	OpBOR
)

func (op Op) translate() (mpi.Op, error) {
	if op < OpSum || op > OpBOR {
		return 0, logged(fmt.Errorf("mpi: %d is no Op; use OpSum or one of its kin", op))
	}
	return [...]mpi.Op{mpi.Sum, mpi.Max, mpi.Min, mpi.Prod, mpi.LogicalAnd, mpi.LogicalOr, mpi.And, mpi.Or}[op], nil
}

var errAlone = errors.New("mpi: messages need MPI; call Init before NewComm, and start the program with mpirun")

// copyAlone is every collective in a world of one.
func copyAlone[T any](root int, dest, orig []T) error {
	if root != Root {
		return logged(fmt.Errorf("mpi: there is no process %d; without MPI there is only process 0", root))
	}
	if len(dest) != len(orig) {
		return logged(fmt.Errorf("mpi: dest has %d elements and needs %d", len(dest), len(orig)))
	}
	copy(dest, orig)
	return nil
}

func send[T any](cm *Comm, to, tag int, vals []T) error {
	if cm.alone {
		return logged(errAlone)
	}
	return logged(mpi.Send(cm.comm, vals, to, tag))
}

func recv[T any](cm *Comm, from, tag int, vals []T) error {
	if cm.alone {
		return logged(errAlone)
	}
	// The original passes these through to Open MPI, where -1 is the wildcard.
	if from == -1 {
		from = mpi.AnySource
	}
	if tag == -1 {
		tag = mpi.AnyTag
	}
	_, err := mpi.Recv(cm.comm, vals, from, tag)
	return logged(err)
}

func bcast[T any](cm *Comm, from int, vals []T) error {
	if cm.alone {
		return copyAlone(from, vals, vals)
	}
	return logged(mpi.Bcast(cm.comm, vals, from))
}

func reduce[T mpi.Number](cm *Comm, to int, op Op, dest, orig []T) error {
	by, err := op.translate()
	if err != nil {
		return err
	}
	if cm.alone {
		return copyAlone(to, dest, orig)
	}
	return logged(mpi.Reduce(cm.comm, dest, orig, by, to))
}

func allReduce[T mpi.Number](cm *Comm, op Op, dest, orig []T) error {
	by, err := op.translate()
	if err != nil {
		return err
	}
	if orig == nil {
		orig = dest
	}
	if cm.alone {
		return copyAlone(Root, dest, orig)
	}
	return logged(mpi.Allreduce(cm.comm, dest, orig, by))
}

func gather[T any](cm *Comm, to int, dest, orig []T) error {
	if cm.alone {
		return copyAlone(to, dest, orig)
	}
	return logged(mpi.Gather(cm.comm, dest, orig, to))
}

func allGather[T any](cm *Comm, dest, orig []T) error {
	if cm.alone {
		return copyAlone(Root, dest, orig)
	}
	return logged(mpi.Allgather(cm.comm, dest, orig))
}

func scatter[T any](cm *Comm, from int, dest, orig []T) error {
	if cm.alone {
		return copyAlone(from, dest, orig)
	}
	return logged(mpi.Scatter(cm.comm, dest, orig, from))
}
