package dist

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/mpi"
)

// meetingSettings say how the ranks find each other. Zero means not given.
type meetingSettings struct {
	method     string
	rank, size int
	masterAddr string
	masterPort int
	comm       *mpi.Comm
}

const envMethod = "env://"

// WithInitMethod says where the ranks meet: "tcp://host:port", which rank 0 serves,
// "file:///path" on a file system that all share, or "env://", which is TCP at
// MASTER_ADDR and MASTER_PORT. Without it they meet through MPI under mpirun, and
// otherwise as for "env://". Its variable is LOCKSTEP_INIT_METHOD.
func WithInitMethod(url string) Option {
	return func(s *settings) error {
		s.meeting.method = strings.TrimSpace(url)
		return store.CheckURL(s.meeting.method)
	}
}

// WithRank gives this process's place, for a job that has no launcher. It needs
// [WithInitMethod].
func WithRank(rank, worldSize int) Option {
	return func(s *settings) error {
		s.meeting.rank, s.meeting.size = rank, worldSize
		if rank < 0 || rank >= worldSize {
			return fmt.Errorf("WithRank(%d, %d): the world size must be at least 1, and the rank from 0 to one less than that", rank, worldSize)
		}
		return nil
	}
}

// WithMasterAddr overrides MASTER_ADDR: where the ranks meet under "env://", and what
// Init sets for child code. Under MPI the default is rank 0's host.
func WithMasterAddr(host string) Option {
	return func(s *settings) error {
		s.meeting.masterAddr = strings.Trim(host, " []")
		if s.meeting.masterAddr == "" {
			return errors.New("WithMasterAddr: the address is empty; give the name or address of rank 0's host")
		}
		return nil
	}
}

// WithMasterPort overrides MASTER_PORT, likewise. Under MPI the default is 29500.
func WithMasterPort(port int) Option {
	return func(s *settings) error {
		s.meeting.masterPort = port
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
	return func(s *settings) error {
		s.meeting.comm = comm
		if comm == nil {
			return errors.New("WithComm: the communicator is nil; call mpi.Init first, and dist.Init only on the communicator's ranks")
		}
		return nil
	}
}

// explicit reports whether the method names the meeting place itself.
func (m *meetingSettings) explicit() bool {
	return m.method != "" && !strings.EqualFold(m.method, envMethod)
}
