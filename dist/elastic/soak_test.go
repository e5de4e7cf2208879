package elastic

import (
	goflag "flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

var (
	soakFaults = goflag.Int("soak.faults", 10, "how many faults TestSoak injects")
	soakSeed   = goflag.Uint64("soak.seed", 1, "the seed of their order")
)

const (
	soakHosts, soakRanks = 4, 2
	soakPatience         = time.Second
	faultsPerJob         = 50
)

// TestSoak injects bursts of overlapping faults into jobs that save often and have a state worth
// copying. So faults also fall into recoveries, saves and copies. Each burst spares one host,
// and so no job may go back to a checkpoint.
func TestSoak(t *testing.T) {
	testjob.OnlyInCI(t)
	for job := 0; job*faultsPerJob < *soakFaults; job++ {
		passed := t.Run(fmt.Sprint("job-", job), func(t *testing.T) {
			s := newSoak(t, rand.New(rand.NewPCG(*soakSeed, uint64(job))))
			for left := min(faultsPerJob, *soakFaults-job*faultsPerJob); left > 0; {
				burst := min(left, 1+s.random.IntN(4))
				s.burst(burst)
				left -= burst
			}
			require.NotContains(t, s.finish(soakHosts*soakRanks), "resuming from")
		})
		if !passed {
			return
		}
	}
}

type soak struct {
	*cluster
	random      *rand.Rand
	files       files
	members     []*testjob.Process // of etcd
	restartEtcd func(member int) *testjob.Process
	etcdHurt    bool // one member at a time leaves a majority
}

func newSoak(t *testing.T, random *rand.Rand) *soak {
	s := &soak{random: random, files: files{dir: t.TempDir()}}
	s.cluster = newCluster(t, testjob.NewHosts(t, soakHosts+1), fmt.Sprintf("--nnodes 1:%d -n %d --max-restarts 1000", soakHosts, soakRanks),
		fmt.Sprintf("-patience %v -dir %s -every 10 -ballast 2000000", soakPatience, s.files.dir))
	s.timeout, s.env = time.Hour, []string{"LOCKSTEP_BACKEND=tcp"}
	s.restartEtcd, s.members = s.etcd(soakHosts, soakHosts, soakHosts)
	s.start(0, 1, 2, 3)
	s.awaitHealth()
	return s
}

func (s *soak) pause(most time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(most)))) }

func (s *soak) burst(faults int) {
	spared := s.random.IntN(soakHosts)
	var repairs []func()
	ending := map[int]bool{}
	for range faults {
		s.pause(soakPatience / time.Duration(1+10*s.random.IntN(2)))
		var repair func()
		for repair == nil {
			repair = s.inject((spared+1+s.random.IntN(soakHosts-1))%soakHosts, ending)
		}
		repairs = append(repairs, repair)
	}
	s.pause(2 * soakPatience)
	for _, repair := range repairs {
		repair()
	}
	for host := range soakHosts {
		if ending[host] {
			s.launchers[host].Wait(s.t)
			s.start(host)
		}
	}
	s.awaitHealth()
}

// inject returns what undoes its fault, or nil if the one that it drew is not possible now.
func (s *soak) inject(host int, ending map[int]bool) (repair func()) {
	launcher, ranks, member := s.launchers[host], s.ranksOf(host), s.random.IntN(len(s.members))
	kinds := []string{"kill rank", "kill rank", "freeze rank", "link down", "leave", "kill launcher", "freeze launcher", "kill etcd", "freeze etcd"}
	kind, etcd := kinds[s.random.IntN(len(kinds))], s.members[member]
	signal := func(p *testjob.Process, sig syscall.Signal) { _ = p.Signal(sig) } // it may have ended
	repair = func() {}
	switch {
	case kind == "kill rank" && len(ranks) > 0:
		s.signalRank(ranks[s.random.IntN(len(ranks))], syscall.SIGKILL)
	case kind == "freeze rank" && len(ranks) > 0:
		pid := ranks[s.random.IntN(len(ranks))]
		s.signalRank(pid, syscall.SIGSTOP)
		repair = func() { s.signalRank(pid, syscall.SIGCONT) }
	case kind == "link down":
		s.hosts.LinkDown(s.t, host)
		repair = func() { s.hosts.LinkUp(s.t, host) }
	case kind == "leave" && !ending[host]:
		signal(launcher, syscall.SIGTERM)
		ending[host] = true
	case kind == "kill launcher":
		signal(launcher, syscall.SIGKILL)
		ending[host] = true
	case kind == "freeze launcher":
		signal(launcher, syscall.SIGSTOP)
		repair = func() { signal(launcher, syscall.SIGCONT) }
	case kind == "kill etcd" && !s.etcdHurt:
		signal(etcd, syscall.SIGKILL)
		etcd.Wait(s.t)
		s.etcdHurt, repair = true, func() { s.etcdHurt, s.members[member] = false, s.restartEtcd(member) }
	case kind == "freeze etcd" && !s.etcdHurt:
		signal(etcd, syscall.SIGSTOP)
		s.etcdHurt, repair = true, func() {
			signal(etcd, syscall.SIGCONT)
			s.etcdHurt = false
		}
	default:
		return nil
	}
	s.t.Logf("%s: %s, host %d", time.Now().Format("15:04:05.000"), kind, host)
	return repair
}

// awaitHealth waits until all processes are in one world, and that has saved.
func (s *soak) awaitHealth() {
	const size = soakHosts * soakRanks
	newest := func() int64 {
		steps, err := s.files.list()
		require.NoError(s.t, err)
		return slices.Max(append(steps, 0))
	}
	before := newest()
	s.eventually("all ranks at work", func() bool {
		var alive []int
		for host := range soakHosts {
			alive = append(alive, s.ranksOf(host)...)
		}
		all := s.sightings()
		world := slices.DeleteFunc(all[max(0, len(all)-size):], func(r sighting) bool { return r.size != size || !slices.Contains(alive, r.pid) })
		return len(world) == size && newest() > before
	})
}
