package disttest

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/settings"
	"github.com/lockstep/lockstep/mpi"
	"github.com/lockstep/lockstep/ncclbind"
)

const (
	defaultRanks   = 4
	defaultTimeout = time.Minute
	// slack lets a call that times out report that, before its rank is said to hang.
	slack = 5 * time.Second
)

// Run calls body on the given number of ranks, in a job of their own: world is also
// dist.World, and opts are those of dist.Init. No rank enters body before all have
// arrived, or returns from Run before all have left it.
//
// 0 ranks means 4, or on the nccl backend the number of GPUs if that is less. The
// test is skipped if the backend is missing, or the launcher has too few ranks.
//
// If body fails, panics or hangs on any rank, Run ends the test as t.Fatal does.
// Otherwise, if it skips on any rank, Run skips the test. A rank hangs if it is still
// in body 5 s more than the timeout after another rank has left. The timeout, and
// that of Init, are a minute unless opts or the variables set them.
//
// The job ends with body. So release groups with defer and not with t.Cleanup, and
// do not call t.Parallel in body or its subtests. The test that calls Run may be parallel.
func Run(t *testing.T, ranks int, body func(t *testing.T, world *dist.Group), opts ...dist.Option) {
	t.Helper()
	r := newRequest(t, "Run", ranks, body != nil, opts)
	r.body = body
	current.run(t, r)
}

// newRequest checks the arguments of Run or RunMPI, and leaves the body to it.
func newRequest(t *testing.T, caller string, ranks int, hasBody bool, opts []dist.Option) request {
	t.Helper()
	requireMain(t, caller)
	chosen, err := settings.Read(opts, defaultTimeout)
	switch {
	case err != nil:
		t.Fatal("disttest:", err)
	case ranks < 0:
		t.Fatalf("disttest: %s was given %d ranks; give 1 or more, or 0 for the default", caller, ranks)
	case chosen.Placed():
		t.Fatal("disttest: Run places the ranks itself; leave out WithRank and WithComm")
	case !hasBody:
		t.Fatalf("disttest: %s was given no body", caller)
	}
	opts = append(slices.Clip(opts), dist.WithTimeout(chosen.Timeout), dist.WithInitTimeout(chosen.InitTimeout))
	return request{Settings: chosen, ranks: ranks, opts: opts, call: countCall(t)}
}

func requireMain(t *testing.T, caller string) {
	t.Helper()
	if current == nil {
		t.Fatalf("disttest: %s needs disttest.Main; add this line to one of the package's test files:\n\n"+
			"func TestMain(m *testing.M) { disttest.Main(m) }", caller)
	}
}

// A request is one call of Run or RunMPI.
type request struct {
	settings.Settings
	ranks   int
	body    func(t *testing.T, world *dist.Group)
	mpiBody func(t *testing.T, comm *mpi.Comm) // in place of body
	opts    []dist.Option
	call    int // how many calls this test has made before
}

var backends = sync.OnceValue(dist.AvailableBackends)

// count returns the number of ranks to use on so many nodes, or why the test cannot run.
func (r request) count(nodes int) (ranks int, skip string) {
	ranks = cmp.Or(r.ranks, defaultRanks)
	if r.Backend == "auto" || r.Backend == "shm" {
		return ranks, ""
	}
	for _, b := range backends() {
		if b.Name == r.Backend && b.Err != nil {
			return ranks, fmt.Sprintf("backend %s is missing: %v", b.Name, b.Err)
		}
	}
	if r.Backend != "nccl" {
		return ranks, ""
	}
	return onGPUs(r.ranks, gpus()*nodes)
}

func onGPUs(wanted, gpus int) (ranks int, skip string) {
	ranks = cmp.Or(wanted, max(1, min(defaultRanks, gpus)))
	if ranks > gpus {
		return ranks, fmt.Sprintf("backend nccl needs a GPU for each of %d ranks, and there are %d", ranks, gpus)
	}
	return ranks, ""
}

func gpus() int {
	count, err := ncclbind.DeviceCount()
	if err != nil {
		return 0
	}
	return count
}

// A record is what this process knows about one run of a test.
type record struct {
	repetition int // how often a test of this name has run before, under -count
	calls      int
	removes    bool // a cleanup will remove its folder
}

var records = struct {
	sync.Mutex
	of          map[*testing.T]*record
	repetitions map[string]int
}{of: map[*testing.T]*record{}, repetitions: map[string]int{}}

// recordOf needs the lock. Records stay, because a cleanup may still ask.
func recordOf(t *testing.T) *record {
	if records.of[t] == nil {
		records.of[t] = &record{repetition: records.repetitions[t.Name()]}
		records.repetitions[t.Name()]++
	}
	return records.of[t]
}

func countCall(t *testing.T) int {
	records.Lock()
	defer records.Unlock()
	r := recordOf(t)
	r.calls++
	return r.calls - 1
}

func repetition(t *testing.T) int {
	records.Lock()
	defer records.Unlock()
	return recordOf(t).repetition
}
