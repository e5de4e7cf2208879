package job

import (
	"context"
	"fmt"
	"hash/fnv"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/control/status"
	"github.com/lockstep/lockstep/internal/net/mesh"
	"github.com/lockstep/lockstep/internal/proc"
)

// A statusServer answers distrun status for this rank.
type statusServer struct {
	listener *status.Listener // nil if there is none
	launch   uint64

	mu       sync.Mutex // guards the rest
	rank     status.Rank
	watchdog *watchdog // nil until the ranks have met
}

// openStatus lets this rank be asked about itself, before it has met the others.
func (j *Job) openStatus() {
	j.status.enter(status.InInit)
	p, err := place(&j.settings.Job)
	if err != nil { // Init is about to report it
		return
	}
	j.status.launch = launchID(p, j.settings.InitMethod)
	address := status.Address{Launch: j.status.launch, Rank: max(p.Rank, 0), Size: max(p.Size, 0)}
	j.status.listen(address, new(status.Surveyor), nil)
}

// extendStatus lets it be asked about the whole job. It is a step of Init.
func (j *Job) extendStatus() error {
	surveyor := new(status.Surveyor)
	if j.agent != nil {
		surveyor.Hosts = j.topology.hosts
		surveyor.Dial = func(ctx context.Context, rank int) (net.Conn, error) { return j.mesh.Dial(ctx, rank, mesh.Status) }
	}
	address := status.Address{Launch: j.status.launch, Job: j.id, Rank: j.service.Rank, Size: len(j.service.Ranks)}
	j.status.listen(address, surveyor, j.watchdog)
	if j.agent != nil {
		j.mesh.Handle(mesh.Status, func(_ int, conn net.Conn) { surveyor.Serve(context.Background(), conn) })
	}
	return nil
}

// launchID returns a number that is the same on those ranks of a host that were started to meet each other.
func launchID(p cluster.Placement, initMethod string) uint64 {
	starter := 0
	if fd, err := strconv.Atoi(os.Getenv("PMI_FD")); err == nil { // Hydra gives a job no name
		starter = proc.PeerPID(fd)
	}
	sum := fnv.New64a()
	_, _ = fmt.Fprintln(sum, starter, initMethod, p.MasterAddr, p.MasterPort, // a hash takes all that it is given
		os.Getenv("PMIX_NAMESPACE"), os.Getenv("SLURM_JOB_ID"), os.Getenv("SLURM_STEP_ID"))
	return sum.Sum64()
}

// listen replaces the socket, whose name cannot change.
func (s *statusServer) listen(a status.Address, surveyor *status.Surveyor, w *watchdog) {
	s.listener.Close()
	s.mu.Lock()
	s.rank.Rank, s.rank.Size, s.watchdog = a.Rank, a.Size, w
	s.mu.Unlock()
	surveyor.Rank, surveyor.Own = a.Rank, s.answer
	s.listener, _ = status.Listen(a, surveyor) // where a sandbox forbids it, the job runs all the same
}

func (s *statusServer) enter(stage status.Stage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rank.Stage, s.rank.Since = stage, time.Now()
}

func (s *statusServer) answer() *status.Survey {
	s.mu.Lock()
	rank, w := s.rank, s.watchdog
	s.mu.Unlock()
	if w != nil {
		w.mu.Lock()
		for _, o := range w.groups {
			rank.Groups = append(rank.Groups, status.Group{ID: o.id, Monitor: o.monitor})
		}
		w.mu.Unlock()
	}
	return rank.Survey()
}

// close may be called twice. Other ranks can still ask for as long as the mesh lingers.
func (s *statusServer) close() {
	s.enter(status.Finalized)
	s.listener.Close()
	s.listener = nil
}
