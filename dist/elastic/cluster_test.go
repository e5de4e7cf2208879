package elastic

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// A cluster runs elasticjob under one distrun on each host, until finish.
type cluster struct {
	t          testing.TB
	hosts      *testjob.Hosts // nil for this machine
	flags, job string         // of distrun and of elasticjob
	program    string         // in place of elasticjob
	env        []string
	until      string
	timeout    time.Duration
	launchers  map[int]*testjob.Process // by host
	all        []*testjob.Process       // also those that have ended
}

func newCluster(t testing.TB, hosts *testjob.Hosts, flags, job string) *cluster {
	return &cluster{t: t, hosts: hosts, flags: flags, job: job, until: filepath.Join(t.TempDir(), "end"), launchers: map[int]*testjob.Process{}}
}

func (c *cluster) on(host int, command []string) *testjob.Process {
	if c.hosts != nil {
		command = c.hosts.Command(host, command...)
	}
	return testjob.Launcher{}.Start(c.t, testjob.Job{Command: command, Env: c.env, Timeout: cmp.Or(c.timeout, 5*time.Minute)})
}

// start starts a launcher on each of the hosts. NODE in its flags stands for the host's number.
func (c *cluster) start(hosts ...int) *cluster {
	for _, host := range hosts {
		job := built(c.t, "elasticjob", "-until %s %s", c.until, c.job)
		if c.program != "" {
			job[0] = c.program
		}
		c.launchers[host] = c.on(host, append(built(c.t, "distrun", "%s", strings.ReplaceAll(c.flags, "NODE", strconv.Itoa(host))), job...))
		c.all = append(c.all, c.launchers[host])
	}
	return c
}

// serve starts distrun serve, and makes it the job's store.
func (c *cluster) serve(host int) *testjob.Process {
	server := c.on(host, built(c.t, "distrun", "serve %s", testjob.HostName(host)))
	server.Await(c.t, "serving")
	c.flags += " --rdzv-backend c10d --rdzv-endpoint " + testjob.HostName(host)
	return server
}

// etcd starts a cluster with a member on each of the hosts, and makes it the job's store.
func (c *cluster) etcd(hosts ...int) (restart func(member int) *testjob.Process, members []*testjob.Process) {
	prefix, dir := os.Getenv("LOCKSTEP_TEST_ETCD"), c.t.TempDir()
	if prefix == "" {
		testjob.Unavailable(c.t, "set LOCKSTEP_TEST_ETCD to a conda prefix that has etcd")
	}
	var peers, endpoints []string
	for member, host := range hosts {
		peers = append(peers, fmt.Sprintf("m%d=http://%s:%d", member, testjob.HostAddress(host), 2380+10*member))
		endpoints = append(endpoints, fmt.Sprintf("%s:%d", testjob.HostAddress(host), 2379+10*member))
	}
	restart = func(member int) *testjob.Process {
		name, peer, _ := strings.Cut(peers[member], "=")
		client := "http://" + endpoints[member]
		return c.on(hosts[member], []string{
			filepath.Join(prefix, "bin", "etcd"), "--name", name, "--data-dir", filepath.Join(dir, name), "--initial-cluster", strings.Join(peers, ","),
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--listen-client-urls", client, "--advertise-client-urls", client,
		})
	}
	for member := range hosts {
		members = append(members, restart(member))
	}
	c.flags += " --rdzv-backend etcd --rdzv-id job --rdzv-endpoint " + strings.Join(endpoints, ",")
	return restart, members
}

func (c *cluster) output() (all string) {
	for i, p := range c.all {
		all += fmt.Sprintf("== launcher %d\n%s", i, p.Output())
	}
	return all
}

// A sighting is a rank's first step in a generation.
type sighting struct {
	pid, rank, size int
	backend, device string
	step            int64
	at              time.Time
}

var sightingLine = regexp.MustCompile(`pid (\d+) is rank (\d+) of (\d+) on (\w+), device (\S+), and took step (\d+) at (\d+)\n`)

// sightings returns the earliest first.
func (c *cluster) sightings() (all []sighting) {
	for _, match := range sightingLine.FindAllStringSubmatch(c.output(), -1) {
		number := func(i int) int {
			n, _ := strconv.Atoi(match[i])
			return n
		}
		all = append(all, sighting{number(1), number(2), number(3), match[4], match[5], int64(number(6)), time.UnixMicro(int64(number(7)))})
	}
	slices.SortFunc(all, func(a, b sighting) int { return a.at.Compare(b.at) })
	return all
}

func (c *cluster) eventually(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			out := c.output()
			c.t.Fatalf("never saw %s:\n%s", what, out[max(0, len(out)-20000):])
		}
	}
}

// awaitWorld waits until the latest world has the given size, and all its ranks have taken a step
// after since. It returns them in rank order.
func (c *cluster) awaitWorld(size int, since time.Time) (world []sighting) {
	c.t.Helper()
	c.eventually(fmt.Sprint("a world of ", size), func() bool {
		all := c.sightings()
		world = all[max(0, len(all)-size):]
		return len(world) == size && !slices.ContainsFunc(world, func(s sighting) bool {
			return s.size != size || s.step != world[0].step || s.at.Before(since)
		})
	})
	slices.SortFunc(world, func(a, b sighting) int { return a.rank - b.rank })
	return world
}

// after calls fault, and then awaits a world of the given size.
func (c *cluster) after(size int, fault func()) []sighting {
	c.t.Helper()
	since := time.Now()
	fault()
	return c.awaitWorld(size, since)
}

// ranksOf returns the children of a host's launcher.
func (c *cluster) ranksOf(host int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", c.launchers[host].Pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		for field := range strings.FieldsSeq(string(text)) {
			pid, _ := strconv.Atoi(field)
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// signalRank signals a process if it is a rank of this cluster.
func (c *cluster) signalRank(pid int, sig syscall.Signal) {
	for host := range c.launchers {
		if slices.Contains(c.ranksOf(host), pid) {
			_ = syscall.Kill(pid, sig) // it may have just ended
		}
	}
}

// end signals a host's launcher, and returns its result.
func (c *cluster) end(host int, sig syscall.Signal) testjob.Result {
	p := c.launchers[host]
	delete(c.launchers, host)
	require.NoError(c.t, p.Signal(sig), c.output())
	return p.Wait(c.t)
}

// finish ends the job, and checks that so many ranks have verified its result.
func (c *cluster) finish(size int) string {
	c.t.Helper()
	require.NoError(c.t, os.WriteFile(c.until, nil, 0o600))
	return c.requireSuccess(size)
}

func (c *cluster) requireSuccess(size int) string {
	c.t.Helper()
	for _, p := range c.launchers {
		require.Zero(c.t, p.Wait(c.t).ExitCode, c.output())
	}
	out := c.output()
	verified := matches(out, fmt.Sprintf(`pid (\d+) verified \d+ steps as one of %d\n`, size))
	slices.Sort(verified)
	require.Len(c.t, slices.Compact(verified), size, out) // Finish may be repeated
	return out
}

func pids(world []sighting) (all []int) {
	for _, s := range world {
		all = append(all, s.pid)
	}
	return all
}
