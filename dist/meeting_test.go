package dist_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/proc/notice"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// inShell has each rank run script, which must end by running "$@".
func inShell(job testjob.Job, script string) testjob.Job {
	job.Command = append([]string{"sh", "-c", script, "sh"}, job.Command...)
	return job
}

// forward passes connections on, as a Kubernetes Service does.
func forward(t *testing.T, from, to string) {
	listener, err := net.Listen("tcp", from)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, listener.Close()) })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", to)
			if err != nil {
				_ = client.Close() // it tries again
				continue
			}
			for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
				go func() {
					_, _ = io.Copy(ends[0], ends[1]) // the ranks report a connection that breaks
					_ = ends[0].Close()
				}()
			}
		}
	}()
}

func TestAMasterThatForwardsToRankZero(t *testing.T) {
	t.Parallel()
	if testjob.IsRank() {
		if port := os.Getenv("MASTER_PORT"); os.Getenv("RANK") == "2" {
			forward(t, ":"+port, "node1:"+port)
		}
		joinAs(t, 3, 1)
		return
	}
	hosts := testjob.NewHosts(t, 3)
	job := func(env string) testjob.Job { return testjob.Self(t, 3, "MASTER_ADDR=node3", env).On(hosts, 0, 1, 2) }
	for _, allowed := range []string{"LOCKSTEP_STORE_LISTEN=0.0.0.0", "LOCKSTEP_STORE_TOKEN=secret"} {
		out := testjob.Direct.MustRun(t, job(allowed))
		require.Equal(t, 3, strings.Count(out, "joined"), out)
	}
	for setting, want := range map[string]string{
		"":             "node3 is not this host.*set LOCKSTEP_STORE_TOKEN on all ranks, or LOCKSTEP_STORE_LISTEN=0.0.0.0",
		"192.0.2.1":    "LOCKSTEP_STORE_LISTEN=192.0.2.1 is not an address of this host",
		"0.0.0.0:2950": "is not an IP address; give one of this host's, with no port",
	} {
		require.Regexp(t, want, testjob.Start(t, job("LOCKSTEP_STORE_LISTEN="+setting))[0].Wait(t).Output)
	}
}

func TestRankZeroAloneHasLocalhost(t *testing.T) {
	t.Parallel()
	if testjob.IsRank() {
		notice.After = 200 * time.Millisecond
		joinAs(t, 3, 1)
		return
	}
	hosts := testjob.NewHosts(t, 3)
	job := func(env ...string) testjob.Job {
		const asKubeflow = `unset LOCAL_RANK; [ $RANK = 0 ] && export MASTER_ADDR=localhost; exec "$@"`
		return inShell(testjob.Self(t, 3, env...), asKubeflow).On(hosts, 0, 1, 2)
	}
	out := testjob.Direct.MustRun(t, job("LOCKSTEP_STORE_TOKEN=secret"))
	require.Equal(t, 3, strings.Count(out, "joined"), out)
	require.Contains(t, testjob.Start(t, job())[0].Wait(t).Output,
		"other hosts cannot reach localhost here; set LOCKSTEP_STORE_TOKEN on all ranks, or LOCKSTEP_STORE_LISTEN")
}

// The name is published only after each rank has said that it waits for it.
func TestTheMastersNameResolvesLate(t *testing.T) {
	t.Parallel()
	if testjob.IsRank() {
		joinAs(t, 2, 1)
		return
	}
	names := filepath.Join(t.TempDir(), "hosts")
	job := testjob.Self(t, 2, "MASTER_ADDR=late", "NAMES="+names)
	job = inShell(job, `[ $RANK = 0 ] && cat /etc/hosts >"$NAMES"; exec unshare --mount sh -c 'mount --bind "$NAMES" /etc/hosts && exec "$@"' sh "$@"`)
	require.NoError(t, os.WriteFile(names, nil, 0o600))
	ranks := testjob.Start(t, job.On(testjob.NewHosts(t, 2), 0, 1))
	ranks[0].Await(t, "Init on rank 0 has waited 10s for the address of late (")
	ranks[1].Await(t, "Init on rank 1 has waited 10s for the store at late:")
	known, err := os.ReadFile(names)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(names, []byte(strings.Replace(string(known), "node1", "node1 late", 1)), 0o600))
	for _, rank := range ranks {
		result := rank.Wait(t)
		require.Zero(t, result.ExitCode, result.Output)
	}
}

func TestEveryWaitInInitExplainsItself(t *testing.T) {
	t.Parallel()
	if testjob.IsRank() {
		notice.After = 100 * time.Millisecond
		if os.Getenv("PMI_RANK")+os.Getenv("OMPI_COMM_WORLD_RANK") == "1" {
			time.Sleep(2 * time.Second)
		}
		joinAs(t, 2, 2)
		return
	}
	file := func() string { return "LOCKSTEP_INIT_METHOD=file://" + filepath.Join(t.TempDir(), "meet") }
	for _, c := range []struct {
		env  []string
		want []string // by process
	}{
		{[]string{"WORLD_SIZE=4"}, []string{"3 of 4 to join at tcp://", "for all 4 ranks to join at tcp://"}},
		{[]string{"WORLD_SIZE=4", "MASTER_ADDR=localhost"}, []string{"they cannot reach localhost here, so set LOCKSTEP_STORE_TOKEN"}},
		{[]string{"RANK=1"}, []string{"); rank 0 has not started"}},
		{[]string{"RANK=1", file()}, []string{"for rank 0 to create "}},
		{[]string{"WORLD_SIZE=3", file()}, []string{"2 of 3 to join at file://"}},
	} {
		ranks := testjob.Start(t, testjob.Self(t, 2, c.env...))
		for i, want := range c.want {
			ranks[i].Await(t, want)
		}
	}
	require.Contains(t, testjob.Launchers(t)[0].MustRun(t, testjob.Self(t, 2)), "Init on rank 0 has waited 100ms for MPI to start")
}

// Only the agent whose rank has failed counts a restart.
func TestTorchrunRestartsOnTwoNodes(t *testing.T) {
	t.Parallel()
	if testjob.IsRank() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		first, err := dist.BroadcastObject(ctx, world, world.Rank() == 0 && os.Mkdir(os.Getenv("ONCE"), 0o700) == nil, 0)
		require.NoError(t, err)
		if first && world.Rank() == 3 {
			require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		}
		if first {
			time.Sleep(time.Minute) // until torchrun ends this attempt
		}
		countRanks(t, world)
		fmt.Println("met again after", os.Getenv("TORCHELASTIC_RESTART_COUNT"))
		require.NoError(t, dist.Finalize())
		return
	}
	job := testjob.Self(t, 2, "ONCE="+filepath.Join(t.TempDir(), "once"))
	job.Timeout = 4 * time.Minute
	job.Command = append([]string{
		testjob.Torchrun(t), "--nnodes", "2", "--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", "node1:29400",
		"--rdzv-id", "7", "--max-restarts", "2", "--no-python",
	}, job.Command...)
	out := testjob.Direct.MustRun(t, job.On(testjob.NewHosts(t, 2), 0, 1))
	require.Equal(t, 2, strings.Count(out, "met again after 0"), out)
	require.Equal(t, 2, strings.Count(out, "met again after 1"), out)
}

func TestBuildsWhoseProtocolsDiffer(t *testing.T) {
	t.Parallel()
	const hello, want = "../examples/hello", `the builds differ: rank \d.* has protocol 2 of Lockstep, and rank \d.* has protocol 9`
	programs := []string{"OURS=" + testjob.Build(t, hello),
		"OTHER=" + testjob.Build(t, hello, "-ldflags=-X=github.com/lockstep/lockstep/internal/net/protocol.current=9")}
	job := inShell(testjob.Job{Ranks: 3, Env: programs}, `[ "$RANK$PMI_RANK$OMPI_COMM_WORLD_RANK" = 1 ] && exec "$OTHER"; exec "$OURS"`)
	for _, l := range append(slices.Clone(testjob.Launchers(t)), testjob.Direct) {
		result := l.Run(t, job)
		require.NotZero(t, result.ExitCode, result.Output)
		require.Regexp(t, want, result.Output, l.Name)
	}
}

func TestRanksInUserNamespacesShareMemory(t *testing.T) {
	t.Parallel()
	if testjob.IsRank() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		require.Equal(t, "shm", world.Backend())
		values := slices.Repeat([]float32{1}, 1<<20)
		require.NoError(t, world.AllReduce(ctx, dist.Slice(values), dist.Sum))
		require.Equal(t, slices.Repeat([]float32{3}, 1<<20), values)
		if world.Rank() == 0 {
			os.Exit(0) // so that distrun lets the others run
		}
		var lost *dist.PeerLostError
		require.ErrorAs(t, world.Barrier(ctx), &lost)
		require.Zero(t, lost.Rank)
		fmt.Println("shared")
		return
	}
	job := testjob.Self(t, 1)
	job.Command = append([]string{testjob.Build(t, "../cmd/distrun"), "-n", "3", "unshare", "-Ur"}, job.Command...)
	out := testjob.Launcher{}.MustRun(t, job)
	require.Equal(t, 2, strings.Count(out, "shared\n"), out)
}

// Each host's name stands for 127.0.1.1, and its first address is on a network of its own.
func TestEveryBackendUsesTheAddressThatReachedTheMaster(t *testing.T) {
	t.Parallel()
	if testjob.IsRank() {
		world, err := dist.Init(ctx, dist.WithTimeout(30*time.Second))
		require.NoError(t, err)
		for _, backend := range []string{"tcp", "gloo", "ucc"} {
			countRanks(t, copyOf(t, world, dist.WithBackend(backend)))
		}
		require.NoError(t, dist.Finalize())
		return
	}
	hosts := testjob.NewHosts(t, 3)
	for host := range 3 {
		words := hosts.Command(host, "sh", "-ec", fmt.Sprintf(`
			ip link add aaa0 type veth peer name aaa1
			ip link set aaa0 up
			ip link set aaa1 up
			ip link add later type bridge
			ip link set later up
			address=$(ip -4 -brief address show eth0 | awk '{print $3}')
			ip address flush dev eth0
			ip link set eth0 master later
			ip address add $address dev later
			ip address add 172.17.%d.1/24 dev aaa0`, host))
		out, err := exec.CommandContext(t.Context(), words[0], words[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	job := testjob.Self(t, 3, testjob.UCCVariables(t)...)
	job.Command[0] = testjob.BuildTests(t, ".", testjob.GlooTag(t))
	debian := `sed "s/.* $(hostname)$/127.0.1.1 $(hostname)/" /etc/hosts >%[1]s/$$ && mount --bind %[1]s/$$ /etc/hosts && exec "$@"`
	job = inShell(job, fmt.Sprintf(debian, t.TempDir()))
	job.Command = append([]string{"unshare", "--mount"}, job.Command...)
	testjob.Direct.MustRun(t, job.On(hosts, 0, 1, 2))
}
