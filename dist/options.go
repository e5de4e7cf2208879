package dist

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/settings"
	"github.com/lockstep/lockstep/mpi"
)

// An Option configures [Init] or [Main]. WithBackend and WithTimeout also apply
// to a new group, which otherwise inherits them. An option overrides its variable.
type Option func(*settings.Settings) error

// WithBackend chooses what carries data where shared memory does not. Its variable
// is LOCKSTEP_BACKEND.
//
//   - "auto", the default, takes NCCL if every rank has a GPU. For host memory it
//     takes shared memory alone on one node, and otherwise the first of MPI, UCC, Gloo
//     and TCP that all ranks have.
//   - "shm" makes a group that needs more than shared memory an error.
//   - "mpi", "ucc", "gloo" and "nccl" make it an error if a rank lacks that library.
//   - "tcp" is plain sockets, and needs no library.
//
// Ranks on one node use shared memory under every backend, unless LOCKSTEP_SHM=0.
func WithBackend(name string) Option {
	return func(s *settings.Settings) error { return s.SetBackend(name) }
}

// WithTimeout limits how long one call waits for other ranks. The default is 10
// minutes. Its variable is LOCKSTEP_TIMEOUT, as in "90s" or "2h"; a bare number
// is seconds.
func WithTimeout(d time.Duration) Option {
	return func(s *settings.Settings) error { return settings.SetTimeout(&s.Timeout, d) }
}

// WithInitTimeout limits how long Init waits for the other ranks to start. The
// default is 10 minutes. Its variable is LOCKSTEP_INIT_TIMEOUT.
func WithInitTimeout(d time.Duration) Option {
	return func(s *settings.Settings) error { return settings.SetTimeout(&s.InitTimeout, d) }
}

// WithRanksPerNode makes the local rank rank%n and the node rank rank/n, whatever
// the real placement. It changes what is reported and printed, and never which
// ranks share memory.
func WithRanksPerNode(n int) Option {
	return func(s *settings.Settings) error {
		s.RanksPerNode = n
		if n < 1 {
			return fmt.Errorf("WithRanksPerNode(%d): a node has at least 1 rank", n)
		}
		return nil
	}
}

// WithLocalRank sets what this process reports as its local rank.
func WithLocalRank(rank int) Option {
	return func(s *settings.Settings) error {
		s.LocalRank = rank
		if rank < 0 {
			return fmt.Errorf("WithLocalRank(%d): a local rank is 0 or more", rank)
		}
		return nil
	}
}

// WithInitMethod says where the ranks meet: "tcp://host:port", which rank 0 serves,
// "file:///path" on a file system that all share, or "env://", which is TCP at
// MASTER_ADDR and MASTER_PORT. Without it they meet through MPI under mpirun, and
// otherwise as for "env://". Its variable is LOCKSTEP_INIT_METHOD.
func WithInitMethod(url string) Option {
	return func(s *settings.Settings) error { return s.SetInitMethod(url) }
}

// WithRank gives this process's place, for a job that has no launcher. It needs
// [WithInitMethod].
func WithRank(rank, worldSize int) Option {
	return func(s *settings.Settings) error {
		s.Rank, s.Size = rank, worldSize
		if rank < 0 || rank >= worldSize {
			return fmt.Errorf("WithRank(%d, %d): the world size must be at least 1, and the rank from 0 to one less than that", rank, worldSize)
		}
		return nil
	}
}

// WithMasterAddr overrides MASTER_ADDR: where the ranks meet under "env://", and what
// Init sets for child code. Under MPI the default is rank 0's host.
func WithMasterAddr(host string) Option {
	return func(s *settings.Settings) error {
		s.MasterAddr = strings.Trim(host, " []")
		if s.MasterAddr == "" {
			return errors.New("WithMasterAddr: the address is empty; give the name or address of rank 0's host")
		}
		return nil
	}
}

// WithMasterPort overrides MASTER_PORT, likewise. Under MPI the default is 29500.
func WithMasterPort(port int) Option {
	return func(s *settings.Settings) error {
		s.MasterPort = port
		if port < 1 || port > math.MaxUint16 {
			return fmt.Errorf("WithMasterPort(%d): a port is from 1 to 65535", port)
		}
		return nil
	}
}

// WithComm makes the job of the ranks of a communicator, in its order, and not of all
// that the launcher started. Init works on a duplicate, and Finalize leaves both the
// communicator and MPI as they are.
func WithComm(comm *mpi.Comm) Option {
	return func(s *settings.Settings) error {
		s.Comm = comm
		if comm == nil {
			return errors.New("WithComm: the communicator is nil; call mpi.Init first, and dist.Init only on the communicator's ranks")
		}
		return nil
	}
}

// WithNCCLAttempts sets how often the ranks try to start NCCL. The default is 5.
// Between attempts they pause for 1 s, and 10 ms for each rank.
func WithNCCLAttempts(n int) Option {
	return func(s *settings.Settings) error {
		s.NCCLAttempts = n
		if n < 1 {
			return fmt.Errorf("WithNCCLAttempts(%d): there must be at least 1 attempt", n)
		}
		return nil
	}
}

// WithNCCLDebug logs each rank's GPU, why NCCL was or was not chosen, and each
// communicator. It also makes INFO the default of NCCL_DEBUG. NCCL_DEBUG=INFO does the same.
func WithNCCLDebug() Option {
	return func(s *settings.Settings) error {
		s.NCCLDebug = true
		return nil
	}
}
