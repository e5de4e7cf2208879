package dist_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// A site is three hosts, with all backends installed. In a rank it is empty.
type site struct {
	hosts    *testjob.Hosts
	program  string // these tests, with Gloo
	ucc      []string
	launcher testjob.Launcher
	counter  tally
}

func TestHosts(t *testing.T) {
	var s site
	if !testjob.IsRank() {
		s = site{hosts: testjob.NewHosts(t, 3), ucc: testjob.UCCVariables(t), launcher: testjob.Launchers(t)[0], counter: buildTally(t)}
		s.program = testjob.BuildTests(t, ".", noRace, testjob.GlooTag(t))
	}
	t.Run("traffic", s.testTraffic)
	t.Run("traffic within a node", s.testTrafficWithinNode)
	t.Run("subgroups", s.testSubgroups)
	t.Run("containers", s.testContainers)
	t.Run("auto", s.testAuto)
	t.Run("auto with a library that cannot start", s.testAutoWithBrokenLibrary)
	t.Run("default address", s.testDefaultAddress)
	t.Run("interface", s.testInterface)
	t.Run("wrong interface", s.testWrongInterface)
	t.Run("wrong device", s.testWrongDevice)
	t.Run("sockets after a failure", s.testSocketsAfterFailure)
}

// job returns the current test as a job with rank r on host placement[r].
func (s site) job(t *testing.T, placement []int, env ...string) testjob.Job {
	job := testjob.Self(t, len(placement), slices.Concat(s.ucc, env)...)
	job.Command[0] = s.program
	if !testjob.IsRank() {
		job = s.counter.watch(job, t.TempDir())
	}
	return job.On(s.hosts, placement...)
}

// joined returns the body of a rank that calls body between Init and Finalize.
func joined(t *testing.T, body func(world *dist.Group)) func() {
	return func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		body(world)
		require.NoError(t, dist.Finalize())
	}
}

// through has the ranks start through a shell script, which gets their command as "$@".
func through(script string, job testjob.Job) testjob.Job {
	job.Command = slices.Concat([]string{"sh", "-c", script, "sh"}, job.Command)
	return job
}

// sumOver all-reduces that many bytes, and checks the result.
func sumOver(t *testing.T, g *dist.Group, bytes int) {
	t.Helper()
	buf, want, n := make([]int32, bytes/4), make([]int32, bytes/4), g.Size()
	for i := range buf {
		buf[i], want[i] = int32(i+g.Rank()), int32(n*i+n*(n-1)/2)
	}
	require.NoError(t, g.AllReduce(ctx, dist.Slice(buf), dist.Sum))
	require.True(t, slices.Equal(want, buf), "the sum over %v", g.Ranks())
}

// A host sends a large all-reduce's data once, whichever ranks it has. The order of a
// group's members is a placement too.
func (s site) testTraffic(t *testing.T) {
	const size = 16 << 20
	for _, c := range []struct {
		backend   string
		placement []int
	}{
		{"mpi", []int{0, 0, 0, 0, 1, 1, 1, 1}},
		{"mpi", []int{0, 1, 0, 1, 0, 1, 0, 1}},
		{"gloo", []int{0, 1, 1, 0, 0, 0, 1, 1}},
		{"ucc", []int{0, 1, 0, 1, 0, 1, 0, 1}},
		{"tcp", []int{0, 1, 1, 0, 0, 0, 1, 1}},
	} {
		t.Run(fmt.Sprint(c.backend, c.placement), func(t *testing.T) {
			l := testjob.Direct
			if c.backend == "mpi" {
				l = s.launcher
			}
			l.OnRanks(t, s.job(t, c.placement, "LOCKSTEP_BACKEND="+c.backend), joined(t, func(world *dist.Group) {
				order := rand.New(rand.NewPCG(1, 2)).Perm(world.Size())
				for _, members := range [][]int{world.Ranks(), order, order[:5]} {
					g, err := world.NewGroup(ctx, members)
					require.NoError(t, err)
					before := sentOn(t, "eth0")
					require.NoError(t, world.Barrier(ctx))
					if g.Rank() >= 0 {
						sumOver(t, g, size)
					}
					require.NoError(t, world.Barrier(ctx))
					sent := float64(sentOn(t, "eth0")-before) / size
					require.True(t, 1 <= sent && sent <= 1.05, "a host of %v sent %.3f times the data", members, sent)
					require.NoError(t, g.Close())
				}
			}))
		})
	}
}

// A host sends only what ranks on the other need, and nothing to itself.
func (s site) testTrafficWithinNode(t *testing.T) {
	const ranks, perHost, perPair = 6, 3, 1 << 20
	placement := []int{0, 1, 0, 1, 0, 1}
	calls := []struct {
		name    string
		crosses [2]int // how many pairs' data leaves each host
		call    func(g *dist.Group, dst, src dist.Buffer, block int) error
	}{
		{"AllToAll", [2]int{perHost * perHost, perHost * perHost}, func(g *dist.Group, dst, src dist.Buffer, _ int) error {
			return g.AllToAll(ctx, dst, src)
		}},
		{"AllToAllV", [2]int{perHost * perHost, perHost * perHost}, func(g *dist.Group, dst, src dist.Buffer, block int) error {
			counts := slices.Repeat([]int{block}, ranks)
			return g.AllToAllV(ctx, dst, counts, src, counts)
		}},
		{"Gather", [2]int{0, perHost}, func(g *dist.Group, dst, src dist.Buffer, block int) error {
			return g.Gather(ctx, dst, src.Sub(0, block), 2)
		}},
		{"Scatter", [2]int{0, perHost}, func(g *dist.Group, dst, src dist.Buffer, block int) error {
			return g.Scatter(ctx, dst.Sub(0, block), src, 3)
		}},
		{"messages within the node", [2]int{0, 0}, func(g *dist.Group, dst, src dist.Buffer, block int) error {
			return g.Exchange(ctx, dist.To((g.Rank()+2)%ranks, src.Sub(0, block)), dist.From((g.Rank()+ranks-2)%ranks, dst.Sub(0, block)))
		}},
		{"messages to both nodes", [2]int{perHost, perHost}, func(g *dist.Group, dst, src dist.Buffer, block int) error {
			return g.Exchange(ctx,
				dist.To((g.Rank()+2)%ranks, src.Sub(0, block)), dist.From((g.Rank()+ranks-2)%ranks, dst.Sub(0, block)),
				dist.To(g.Rank()^1, src.Sub(block, 2*block)), dist.From(g.Rank()^1, dst.Sub(block, 2*block)))
		}},
	}
	s.launcher.OnRanks(t, s.job(t, placement), joined(t, func(world *dist.Group) {
		for _, backend := range []string{"mpi", "tcp", "gloo", "ucc"} {
			g := copyOf(t, world, dist.WithBackend(backend))
			for _, c := range calls {
				for _, block := range []int{perPair, 16 << 10} { // the smaller is combined by node
					dst, src := dist.Slice(make([]byte, ranks*block)), dist.Slice(make([]byte, ranks*block))
					away, home := sentOn(t, "eth0"), sentOn(t, "lo")
					require.NoError(t, world.Barrier(ctx))
					for range perPair / block {
						require.NoError(t, c.call(g, dst, src, block))
					}
					require.NoError(t, world.Barrier(ctx))
					away, home = sentOn(t, "eth0")-away, sentOn(t, "lo")-home
					what := fmt.Sprintf("%s on %s, in blocks of %d bytes", c.name, backend, block)
					needed := c.crosses[placement[world.Rank()]] * perPair
					require.Less(t, home, perPair/10, what)
					require.GreaterOrEqual(t, away, needed, what)
					require.Less(t, away, needed+perPair/2, what)
				}
			}
			require.NoError(t, g.Close())
		}
	}))
}

// sentOn returns how many bytes this host has sent on an interface.
func sentOn(t *testing.T, device string) int { return interfaceCounter(t, device, "tx_bytes") }

func interfaceCounter(t *testing.T, device, counter string) int {
	text, err := os.ReadFile(filepath.Join("/sys/class/net", device, "statistics", counter))
	require.NoError(t, err)
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	return n
}

// carriedBy has the members of g move data, and checks that it is backend's library
// that sends it, or none if backend is "shm" or "tcp". All of world call it.
func carriedBy(t *testing.T, backend string, world, g *dist.Group) {
	t.Helper()
	const size = 1 << 20
	before := carried(t, os.Getenv("TALLY"))
	require.NoError(t, world.Barrier(ctx))
	if g.Rank() >= 0 {
		sumOver(t, g, size)
		sumOver(t, g, 8)
		ranks, err := dist.AllGatherConcat(ctx, g, []int{world.Rank()})
		require.NoError(t, err)
		require.Equal(t, g.Ranks(), ranks)
		last := slices.Repeat([]int{world.Rank()}, 5000)
		require.NoError(t, g.Broadcast(ctx, dist.Slice(last), g.Size()-1))
		require.Equal(t, ranks[g.Size()-1], last[len(last)-1])
	}
	require.NoError(t, world.Barrier(ctx))
	after := carried(t, os.Getenv("TALLY"))
	for _, name := range []string{"mpi", "gloo", "ucc"} {
		if sent := after[name] - before[name]; name == backend {
			require.Greater(t, sent, int64(size), name)
		} else {
			require.Less(t, sent, int64(size/10), name)
		}
	}
	require.NoError(t, world.Barrier(ctx))
}

func (s site) testSubgroups(t *testing.T) {
	s.launcher.OnRanks(t, s.job(t, []int{0, 0, 1, 2, 0, 0, 1}), joined(t, func(world *dist.Group) {
		require.Equal(t, "mpi", world.Backend())
		require.Equal(t, 3, dist.NumNodes())
		for _, backend := range []string{"gloo", "ucc", "tcp", "mpi"} {
			// All in reverse, one rank a node, and a node's ranks apart from each other.
			for _, members := range [][]int{{6, 5, 4, 3, 2, 1, 0}, {3, 0, 2}, {6, 1, 3, 2, 4}} {
				g, err := world.NewGroup(ctx, members, dist.WithBackend(backend))
				require.NoError(t, err)
				require.True(t, g.Rank() < 0 || g.Backend() == backend)
				carriedBy(t, backend, world, g)
				require.NoError(t, g.Close())
			}
		}
		carriedBy(t, "shm", world, dist.NodeGroup())
	}))
}

// Ranks 2 and 3 have the name of the host, but process ids of their own.
func (s site) testContainers(t *testing.T) {
	// A fresh /proc hides the testbed's boot id, so all get one.
	job := through(`[ "$RANK" -lt 2 ] || set -- --pid --kill-child "$@"; exec unshare --mount-proc "$@"`,
		s.job(t, []int{0, 0, 0, 0}))
	out := testjob.Direct.OnRanks(t, job, joined(t, func(world *dist.Group) {
		require.Equal(t, 1, dist.NumNodes())
		require.Equal(t, "ucc", world.Backend(), "although both are process 1")
		carriedBy(t, "ucc", world, world)
		outside, err := world.NewGroup(ctx, []int{1, 0})
		require.NoError(t, err)
		carriedBy(t, "shm", world, outside)
		inside, err := world.NewGroup(ctx, []int{2, 3}, dist.WithBackend("gloo"))
		require.NoError(t, err)
		carriedBy(t, "gloo", world, inside)
	}))
	if !testjob.IsRank() {
		require.Contains(t, out, "ranks 0 and 2 on node1 cannot share memory")
	}
}

func (s site) testAuto(t *testing.T) {
	job := through(`[ "$RANK" != 2 ] || unset LOCKSTEP_UCC_LIBRARY; exec "$@"`, s.job(t, []int{0, 1, 2}))
	testjob.Direct.OnRanks(t, job, joined(t, func(world *dist.Group) {
		carriedBy(t, "gloo", world, world)
		pair, err := world.NewGroup(ctx, []int{0, 1})
		require.NoError(t, err)
		carriedBy(t, "ucc", world, pair)

		_, err = world.Split(ctx, 0, 0, dist.WithBackend("ucc"))
		require.ErrorContains(t, err, "backend ucc is not available on rank 2: found no UCC library")
		require.ErrorContains(t, err, "conda install -c conda-forge ucc) and set LOCKSTEP_UCC_LIBRARY")
		sumOver(t, world, 8)
	}))
}

// UCC loads on both ranks, and starts on only one.
func (s site) testAutoWithBrokenLibrary(t *testing.T) {
	job := through(`[ "$RANK" = 0 ] || export UCX_TLS=nothing; exec "$@"`, s.job(t, []int{0, 1}))
	testjob.Direct.OnRanks(t, job, joined(t, func(world *dist.Group) {
		carriedBy(t, "gloo", world, world)
		_, err := world.Split(ctx, 0, 0, dist.WithBackend("ucc"))
		require.ErrorContains(t, err, "backend ucc is not available on rank 1: UCC did not start")
		sumOver(t, world, 8)
	}))
}

// The hosts' names are of no help, and an address that leads nowhere comes first.
func (s site) testDefaultAddress(t *testing.T) {
	for name, c := range map[string]struct{ setUp, undo string }{
		"on loopback": {"ip address add 10.255.255.254/32 dev lo", "ip address delete 10.255.255.254/32 dev lo"},
		"link-local":  {"ip address add 169.254.1.2/32 dev eth0 scope link", "ip address delete 169.254.1.2/32 dev eth0"},
	} {
		t.Run(name, func(t *testing.T) {
			script := c.setUp + ` && unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$@"; code=$?; ` + c.undo + `; exit $code`
			testjob.Direct.OnRanks(t, through(script, s.job(t, []int{0, 1}, "LOCKSTEP_BACKEND=gloo")), joined(t, func(world *dist.Group) {
				sumOver(t, world, 8)
			}))
		})
	}
}

// UCX connects in the first call, and only then finds that it cannot.
func (s site) testWrongDevice(t *testing.T) {
	testjob.Direct.OnRanks(t, s.job(t, []int{0, 1}, "LOCKSTEP_BACKEND=ucc", "UCX_NET_DEVICES=lo"), func() {
		world, err := dist.Init(ctx)
		if err == nil {
			err = world.Barrier(ctx)
		}
		require.ErrorContains(t, err, "set UCX_NET_DEVICES")
		_ = dist.Finalize() // it may report the failure again
	})
}

// Each rank is left with a receive that Gloo could still write to.
func (s site) testSocketsAfterFailure(t *testing.T) {
	job := s.job(t, []int{0, 1}, "LOCKSTEP_BACKEND=gloo")
	testjob.Direct.OnRanks(t, job, func() {
		before := openSockets(t)
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		g, err := world.NewGroup(ctx, []int{0, 1}, dist.WithTimeout(200*time.Millisecond))
		require.NoError(t, err)
		require.Error(t, g.Recv(ctx, dist.Slice(make([]byte, 1)), 1-g.Rank()))
		_ = dist.Finalize() // it may report the failure again
		for start := time.Now(); openSockets(t) != before; time.Sleep(10 * time.Millisecond) {
			require.Less(t, time.Since(start), 10*time.Second, "Finalize has left sockets open")
		}
	})
}

func openSockets(t *testing.T) (n int) {
	files, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, file := range files {
		if target, _ := os.Readlink(file); strings.HasPrefix(target, "socket:") { // one that has just closed has none
			n++
		}
	}
	return n
}

func (s site) testInterface(t *testing.T) {
	const variable = "GLOO_SOCKET_IFNAME"
	job := s.job(t, []int{0, 0}, "LOCKSTEP_BACKEND=gloo", "LOCKSTEP_SHM=0")
	testjob.Direct.OnRanks(t, job, joined(t, func(world *dist.Group) {
		// Without the variable, two ranks of one host connect over loopback.
		for i, value := range []string{"", "eth0,lo"} {
			t.Setenv(variable, value)
			before := socketsOnEth0(t, world)
			_, err := world.NewGroup(ctx, []int{0, 1})
			require.NoError(t, err)
			require.Equal(t, 2*i, socketsOnEth0(t, world)-before)
		}
	}))
}

// socketsOnEth0 counts the ends of connections at the first host's own address.
func socketsOnEth0(t *testing.T, world *dist.Group) int {
	require.NoError(t, world.Barrier(ctx))
	out, err := exec.CommandContext(t.Context(), "ss", "--no-header", "--tcp", "state", "established", "src", testjob.HostName(0)).Output()
	require.NoError(t, err)
	require.NoError(t, world.Barrier(ctx))
	return strings.Count(string(out), "\n")
}

func (s site) testWrongInterface(t *testing.T) {
	for name, want := range map[string]string{
		"lo":   "GLOO_SOCKET_IFNAME names the loopback interface, which other hosts cannot reach",
		"eth7": "GLOO_SOCKET_IFNAME=eth7 names no interface that is up and has an address; set it to one of lo, eth0",
	} {
		t.Run(name, func(t *testing.T) {
			// Only one rank is wrong, and the other learns of it.
			job := through(`[ "$RANK" = 0 ] || export GLOO_SOCKET_IFNAME=`+name+`; exec "$@"`, s.job(t, []int{0, 1}, "LOCKSTEP_BACKEND=gloo"))
			testjob.Direct.OnRanks(t, job, func() {
				_, err := dist.Init(ctx)
				require.ErrorContains(t, err, want)
				_ = dist.Finalize() // it may report the failure again
			})
		})
	}
}

func TestMissingBackendsSayHowToGetThem(t *testing.T) {
	hosts, program := testjob.NewHosts(t, 2), testjob.Build(t, "../examples/hello")
	const getGloo, getUCC = "apt install libgloo-dev g++) and build with -tags gloo", "conda install -c conda-forge ucc"
	for backend, wants := range map[string][]string{
		"mpi":  {"backend mpi needs ranks that MPI can start", "use mpirun"},
		"gloo": {"backend gloo is not available", getGloo},
		"ucc":  {"backend ucc is not available", getUCC},
	} {
		job := testjob.Job{Ranks: 2, Command: []string{program}, Env: []string{"LOCKSTEP_BACKEND=" + backend, "LOCKSTEP_UCC_LIBRARY="}}
		r := testjob.Direct.Run(t, job.On(hosts))
		require.Equal(t, 1, r.ExitCode, r.Output)
		for _, want := range wants {
			require.Contains(t, r.Output, want)
		}
	}
}
