package gpu_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/ncclbind"
)

var ctx = context.Background()

// onDouble runs body on the ranks of a job that has the double, before Init.
func onDouble(t *testing.T, l gpudouble.Library, ranks, gpus int, body func(rank int)) string {
	t.Helper()
	return testjob.Direct.OnRanks(t, testjob.Self(t, ranks, l.Env(t, gpus)...), func() {
		place, err := cluster.Detect(os.Environ())
		require.NoError(t, err)
		body(place.Rank)
	})
}

func join(t testing.TB, opts ...dist.Option) *dist.Group {
	t.Helper()
	world, err := dist.Init(ctx, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, dist.Finalize()) })
	return world
}

// refusal returns the error of an Init that has to fail.
func refusal(t *testing.T, opts ...dist.Option) error {
	t.Helper()
	_, err := dist.Init(ctx, opts...)
	require.Error(t, err)
	require.NoError(t, dist.Finalize())
	return err
}

// one returns a 1 on this rank's device, and the function that reads it back.
func one(t *testing.T) (dist.Buffer, func() int) {
	t.Helper()
	d, err := ncclbind.OpenDevice(dist.DeviceIndex())
	require.NoError(t, err)
	s := d.DefaultStream()
	b, err := ncclbind.Alloc[int](d, 1)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(b.Free(), d.Close())) })
	require.NoError(t, ncclbind.Upload(b, []int{1}, s))
	return dist.DeviceSlice[int](b.Ptr(), 1), func() int {
		x := []int{0}
		require.NoError(t, ncclbind.Download(x, b, s))
		return x[0]
	}
}

func requireWorks(t *testing.T, g *dist.Group) {
	t.Helper()
	buf, read := one(t)
	require.NoError(t, g.AllReduce(ctx, buf, dist.Sum))
	require.Equal(t, g.Size(), read())
}

// inits returns how many inits of the double have got as far as using their ID.
func inits(t *testing.T, rank int) int {
	joined, err := filepath.Glob(filepath.Join(os.Getenv("LOCKSTEP_TEST_DOUBLE_FOLDER"), fmt.Sprint("joined-*-", rank)))
	require.NoError(t, err)
	return len(joined)
}

var askNCCL = dist.WithBackend("nccl")

func TestChoiceOfGPU(t *testing.T) {
	double := gpudouble.Build(t)
	run := func(name string, ranks, gpus int, body func(t *testing.T, rank int)) {
		t.Run(name, func(t *testing.T) { onDouble(t, double, ranks, gpus, func(rank int) { body(t, rank) }) })
	}
	run("the local rank", 3, 4, func(t *testing.T, rank int) {
		world := join(t)
		require.Equal(t, "nccl", world.Backend())
		require.Equal(t, fmt.Sprint("cuda:", rank), dist.Device())
		require.Zero(t, inits(t, 0), "a group waits for its first use")
		require.NoError(t, world.Barrier(ctx))
		requireWorks(t, world)
		requireWorks(t, dist.NodeGroup())
		require.Equal(t, 2, inits(t, 0))
		for _, status := range dist.AvailableBackends() {
			if status.Name == "nccl" {
				require.Equal(t, dist.BackendStatus{Name: "nccl", Detail: "NCCL 2.32.3, a driver for CUDA 12.9, 4 × Test Double"}, status)
			}
		}

		other, err := ncclbind.OpenDevice(3)
		require.NoError(t, err)
		b, err := ncclbind.Alloc[int](other, 1)
		require.NoError(t, err)
		require.ErrorContains(t, world.AllReduce(ctx, dist.DeviceSlice[int](b.Ptr(), 1), dist.Sum), "is on cuda:3; allocate it on "+dist.Device())
		require.NoError(t, errors.Join(b.Free(), other.Close()))
	})
	run("one visible GPU each", 2, 2, func(t *testing.T, rank int) {
		t.Setenv("CUDA_VISIBLE_DEVICES", strconv.Itoa(rank))
		requireWorks(t, join(t, askNCCL))
		require.Equal(t, "cuda:0", dist.Device())
	})
	run("one GPU under two host IDs", 2, 1, func(t *testing.T, rank int) {
		t.Setenv("NCCL_HOSTID", strconv.Itoa(rank))
		requireWorks(t, join(t, askNCCL))
	})
	run("the same visible GPU", 2, 2, func(t *testing.T, _ int) {
		t.Setenv("CUDA_VISIBLE_DEVICES", "1")
		host, _ := os.Hostname()
		require.ErrorContains(t, refusal(t, askNCCL), "ranks 0 and 1 on "+host+" would share cuda:0 (GPU-")
	})
	run("more ranks than GPUs", 3, 2, func(t *testing.T, _ int) {
		require.Regexp(t, `ranks 0 and 2 on \S+ would share cuda:0 .*of the 2 that rank 2 sees`, refusal(t, askNCCL))
	})
	run("a local rank beyond the GPUs", 1, 2, func(t *testing.T, _ int) {
		require.ErrorContains(t, refusal(t, askNCCL, dist.WithLocalRank(5)), "there is no cuda:5 among the 2 GPUs")
	})
	run("a host backend wraps around", 3, 2, func(t *testing.T, rank int) {
		world := join(t, dist.WithBackend("shm"))
		require.Equal(t, fmt.Sprint("cuda:", rank%2), dist.Device())
		requireWorks(t, world)
		require.Zero(t, inits(t, 0))

		_, err := world.NewGroup(ctx, world.Ranks(), askNCCL)
		require.ErrorContains(t, err, "dist: NewGroup: ranks 0 and 2")
		pair, err := world.NewGroup(ctx, []int{1, 0}, askNCCL)
		require.NoError(t, err)
		if rank < 2 {
			require.Equal(t, "nccl", pair.Backend())
			requireWorks(t, pair)
		}
		require.NoError(t, world.Barrier(ctx))
	})
	run("auto when one rank has no GPU", 2, 2, func(t *testing.T, rank int) {
		if rank == 1 {
			t.Setenv("CUDA_VISIBLE_DEVICES", "")
		}
		world := join(t)
		require.Equal(t, "shm", world.Backend())
		require.Equal(t, []string{"cuda:0", "cpu"}[rank], dist.Device())
		if rank == 0 {
			requireWorks(t, world)
			return
		}
		require.NoError(t, world.AllReduce(ctx, dist.Slice([]int{1}), dist.Sum))
		require.ErrorContains(t, world.Send(ctx, dist.DeviceSlice[int](8, 1), 0), "this rank has no GPU")
	})
	run("auto when NCCL cannot start", 2, 2, func(t *testing.T, _ int) {
		t.Setenv("LOCKSTEP_TEST_DOUBLE_FAIL_INITS", "9")
		require.NoError(t, join(t, dist.WithNCCLAttempts(1)).AllReduce(ctx, dist.Slice([]int{1}), dist.Sum))
	})
	run("nccl when one rank has no library", 2, 2, func(t *testing.T, rank int) {
		if rank == 1 {
			t.Setenv("LOCKSTEP_NCCL_LIBRARY", filepath.Join(t.TempDir(), "none.so"))
		}
		err := refusal(t, askNCCL)
		require.ErrorContains(t, err, "backend nccl is not available on rank 1: ncclbind: there is no usable NCCL library")
		require.Equal(t, rank == 1, errors.Is(err, ncclbind.ErrNoLibrary))
		require.Zero(t, inits(t, 0))
	})
}

func TestSlicesOfOneGPU(t *testing.T) {
	for version, backend := range map[string]string{"22907": "shm", "23004": "nccl"} {
		t.Run(version, func(t *testing.T) {
			onDouble(t, gpudouble.Build(t, "-DVERSION="+version), 2, 2, func(int) {
				t.Setenv("LOCKSTEP_TEST_DOUBLE_SLICES", "1")
				if backend != "nccl" {
					require.Regexp(t, `ranks 0 and 1 on \S+ have slices of one GPU \(bus ID 0000:00:00.0\)`, refusal(t, askNCCL))
				}
				world := join(t)
				require.Equal(t, backend, world.Backend())
				requireWorks(t, world)
			})
		})
	}
}

func TestTwoHostsOfEightGPUs(t *testing.T) {
	job := testjob.Self(t, 16, gpudouble.Env(t, 8)...).On(testjob.NewHosts(t, 2))
	var l testjob.Launcher
	if !testjob.IsRank() {
		l = testjob.Launchers(t)[0]
	}
	l.OnRanks(t, job, func() {
		world := join(t)
		require.Equal(t, "nccl", world.Backend())
		require.Equal(t, 2, dist.NumNodes())
		require.Equal(t, fmt.Sprint("cuda:", world.Rank()%8), dist.Device())
		requireWorks(t, world)
	})
}

func TestRetries(t *testing.T) {
	double := gpudouble.Build(t)
	t.Run("two failures", func(t *testing.T) {
		out := onDouble(t, double, 3, 3, func(rank int) {
			t.Setenv("LOCKSTEP_TEST_DOUBLE_FAIL_EARLY", []string{"0", "1", "0"}[rank])
			t.Setenv("LOCKSTEP_TEST_DOUBLE_FAIL_INITS", []string{"0", "0", "2"}[rank])
			start := time.Now()
			requireWorks(t, join(t, askNCCL))
			require.Greater(t, time.Since(start), 2*1030*time.Millisecond)
			require.Equal(t, 3, inits(t, 0), "each attempt has an ID of its own")
		})
		if !testjob.IsRank() {
			require.Regexp(t, `attempt 1 of 5 to start NCCL for group "world" failed on rank [12] .*; trying again in 1.03s`, out)
			require.Regexp(t, `attempt 2 of 5 .* failed on rank 2 .*the double failed init 2`, out)
			require.NotContains(t, out, "attempt 3")
		}
	})
	t.Run("too many", func(t *testing.T) {
		onDouble(t, double, 2, 2, func(rank int) {
			t.Setenv("LOCKSTEP_TEST_DOUBLE_FAIL_INITS", strconv.Itoa(2*rank))
			err := refusal(t, askNCCL, dist.WithNCCLAttempts(2+rank)) // the first rank's number counts
			require.Regexp(t, `^dist: Init: attempt 2 of 2 .* failed on rank 1 .*the double failed init 2`, err)
			_, typed := errors.AsType[*ncclbind.Error](err)
			require.Equal(t, rank == 1, typed)
		})
	})
	t.Run("at first use", func(t *testing.T) {
		onDouble(t, double, 2, 2, func(rank int) {
			world := join(t, dist.WithNCCLAttempts(1))
			requireWorks(t, world)
			t.Setenv("LOCKSTEP_TEST_DOUBLE_FAIL_INITS", strconv.Itoa(2*rank))
			buf, _ := one(t)
			require.ErrorContains(t, dist.NodeGroup().AllReduce(ctx, buf, dist.Sum), `attempt 1 of 1 to start NCCL for group "node"`)
			requireWorks(t, world)
		})
	})
	t.Run("an init that never ends", func(t *testing.T) {
		onDouble(t, double, 2, 2, func(int) {
			world := join(t, dist.WithBackend("shm"))
			t.Setenv("LOCKSTEP_TEST_DOUBLE_STALL_INIT", "1")
			short, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_, err := world.NewGroup(short, world.Ranks(), askNCCL)
			require.ErrorAs(t, err, new(*dist.TimeoutError))
		})
	})
	t.Run("a peer's deadline seen in the new group first", func(t *testing.T) {
		onDouble(t, double, 2, 2, func(rank int) {
			world := join(t, dist.WithBackend("shm"))
			t.Setenv("LOCKSTEP_TEST_DOUBLE_STALL_INIT", "1")
			own, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
			defer cancel()
			if rank == 0 {
				own = sluggish{ctx, time.Now().Add(300 * time.Millisecond)}
			}
			_, err := world.NewGroup(own, world.Ranks(), askNCCL)
			require.ErrorAs(t, err, new(*dist.TimeoutError))
			require.NotErrorIs(t, err, context.Canceled)
		})
	})
}

// A sluggish context holds up whoever looks at it after some time.
type sluggish struct {
	context.Context
	from time.Time
}

func (c sluggish) Err() error {
	if time.Now().After(c.from) {
		time.Sleep(2 * time.Second)
	}
	return c.Context.Err()
}

func TestFailuresOnTheDevice(t *testing.T) {
	double := gpudouble.Build(t)
	t.Run("in groups", func(t *testing.T) {
		onDouble(t, double, 2, 2, func(rank int) {
			world := join(t, askNCCL)
			buf, read := one(t)
			// fails makes a call on a new group while the double has variable set on rank 1.
			fails := func(ctx context.Context, variable string, opts ...dist.Option) error {
				g, err := world.NewGroup(context.Background(), world.Ranks(), opts...)
				require.NoError(t, err)
				t.Setenv(variable, strconv.Itoa(rank))
				err = g.AllReduce(ctx, buf, dist.Sum)
				t.Setenv(variable, "0")
				if rank == 1 {
					require.Equal(t, 1, read(), "the aborted work must not go on")
				}
				require.ErrorContains(t, g.AllReduce(context.Background(), buf, dist.Sum), "unusable")
				require.NoError(t, world.Barrier(context.Background()))
				require.NoError(t, g.Close())
				return err
			}
			require.ErrorAs(t, fails(ctx, "LOCKSTEP_TEST_DOUBLE_STALL", dist.WithTimeout(300*time.Millisecond)), new(*dist.TimeoutError))

			canceled, cancel := context.WithCancel(ctx)
			defer time.AfterFunc(time.Second, cancel).Stop()
			require.ErrorIs(t, fails(canceled, "LOCKSTEP_TEST_DOUBLE_STALL"), context.Canceled)

			require.ErrorContains(t, fails(ctx, "LOCKSTEP_TEST_DOUBLE_BREAK"), "the double broke a connection")
		})
	})
	t.Run("an abort is no result for the others", func(t *testing.T) {
		onDouble(t, double, 2, 2, func(rank int) {
			world := join(t, askNCCL)
			buf, _ := one(t)
			for _, call := range []func(context.Context, *dist.Group) error{
				func(ctx context.Context, g *dist.Group) error { return g.AllReduce(ctx, buf, dist.Sum) },
				func(ctx context.Context, g *dist.Group) error { return g.Broadcast(ctx, buf, 1) },
				func(ctx context.Context, g *dist.Group) error {
					return g.Exchange(ctx, []dist.Transfer{dist.From(1, buf), dist.To(0, buf)}[rank])
				},
			} {
				g, err := world.NewGroup(ctx, world.Ranks())
				require.NoError(t, err)
				t.Setenv("LOCKSTEP_TEST_DOUBLE_STALL", "0")
				require.NoError(t, call(ctx, g), "it makes the connections")
				t.Setenv("LOCKSTEP_TEST_DOUBLE_STALL", strconv.Itoa(2*rank))
				short, cancel := context.WithTimeout(ctx, []time.Duration{time.Minute, 200 * time.Millisecond}[rank])
				require.ErrorAs(t, call(short, g), new(*dist.TimeoutError))
				cancel()
				require.NoError(t, errors.Join(world.Barrier(ctx), g.Close()))
			}
		})
	})
	t.Run("a rank ends", func(t *testing.T) {
		job := testjob.Self(t, 2, double.LeakyEnv(t, 2)...)
		if !testjob.IsRank() {
			require.Contains(t, testjob.Direct.Run(t, job).Output, "rank 1 was found lost")
			return
		}
		world := join(t, askNCCL)
		buf, _ := one(t)
		if world.Rank() == 1 {
			t.Setenv("LOCKSTEP_TEST_DOUBLE_STALL", "1")
			time.AfterFunc(300*time.Millisecond, func() { os.Exit(3) })
		}
		if lost, ok := errors.AsType[*dist.PeerLostError](world.AllReduce(ctx, buf, dist.Sum)); ok {
			fmt.Printf("rank %d was found lost\n", lost.Rank)
		}
	})
	t.Run("Close waits for nobody", func(t *testing.T) {
		onDouble(t, double, 2, 2, func(rank int) {
			world := join(t, askNCCL)
			g, err := world.NewGroup(ctx, world.Ranks())
			require.NoError(t, err)
			if rank == 0 {
				require.NoError(t, g.Close())
			}
			requireWorks(t, world)
		})
	})
}

func TestEnvironment(t *testing.T) {
	out := onDouble(t, gpudouble.Build(t), 1, 1, func(int) {
		variables := func() (values []string) {
			for _, name := range []string{"NCCL_NSOCKS_PERTHREAD", "NCCL_SOCKET_NTHREADS", "NCCL_DEBUG"} {
				value, set := os.LookupEnv(name)
				values = append(values, map[bool]string{true: value, false: "unset"}[set])
			}
			return values
		}
		during := func(opts ...dist.Option) []string {
			before := variables()
			_, err := dist.Init(ctx, opts...)
			require.NoError(t, err)
			values := variables()
			require.NoError(t, dist.Finalize())
			require.Equal(t, before, variables())
			return values
		}
		file := filepath.Join(t.TempDir(), "nccl.conf")
		t.Setenv("NCCL_CONF_FILE", file)
		require.Equal(t, []string{"2", "8", "unset"}, during(askNCCL))
		require.Equal(t, []string{"unset", "unset", "unset"}, during(dist.WithBackend("shm")))
		t.Setenv("NCCL_SOCKET_NTHREADS", "3")
		require.NoError(t, os.WriteFile(file, []byte("NCCL_NSOCKS_PERTHREAD=4"), 0o600))
		require.Equal(t, []string{"unset", "3", "INFO"}, during(askNCCL, dist.WithNCCLDebug()))

		_, err := dist.Init(ctx, dist.WithNCCLAttempts(0))
		require.ErrorContains(t, err, "at least 1 attempt")
	})
	if !testjob.IsRank() {
		require.Equal(t, 1, strings.Count(out, "takes cuda:0; it has NCCL 2.32.3"), out)
		require.Equal(t, 1, strings.Count(out, `joined NCCL for group "world" on cuda:0`), out)
	}
}

// A message that has left its sender arrives, however long the receiver's stream is busy.
func TestAReceiverWaitsForItsOwnStream(t *testing.T) {
	onDouble(t, gpudouble.Build(t), 2, 2, func(rank int) {
		t.Setenv("LOCKSTEP_TEST_DOUBLE_EAGER", "1")
		t.Setenv("LOCKSTEP_TEST_DOUBLE_STALL", "0")
		world := join(t, askNCCL)
		buf, _ := one(t)
		d, err := ncclbind.OpenDevice(dist.DeviceIndex())
		require.NoError(t, err)
		memory, err := ncclbind.Alloc[int](d, 1)
		require.NoError(t, err)
		id, err := ncclbind.NewUniqueID()
		require.NoError(t, err)
		own, err := ncclbind.NewComm(ctx, d, id, 0, 1)
		require.NoError(t, err)

		receive := func(backend string, busy, limit time.Duration) error {
			g, err := world.NewGroup(ctx, world.Ranks(), dist.WithBackend(backend))
			require.NoError(t, err)
			require.NoError(t, g.Exchange(ctx, []dist.Transfer{dist.From(1, buf), dist.To(0, buf)}[rank]), "it makes the connection")
			if rank == 1 {
				err = g.Send(ctx, buf, 0) // it may wait for the receiver, and so share its failure
			} else {
				t.Setenv("LOCKSTEP_TEST_DOUBLE_STALL", "1")
				require.NoError(t, ncclbind.AllReduce(ctx, own, memory, memory, ncclbind.Sum, d.DefaultStream()))
				defer time.AfterFunc(busy, func() { _ = os.Setenv("LOCKSTEP_TEST_DOUBLE_STALL", "0") }).Stop() //nolint:usetesting // t.Setenv is for one goroutine
				short, cancel := context.WithTimeout(ctx, limit)
				defer cancel()
				err = g.Recv(short, buf, 1)
				t.Setenv("LOCKSTEP_TEST_DOUBLE_STALL", "0")
			}
			require.NoError(t, errors.Join(g.Close(), world.Barrier(ctx)))
			return err
		}
		for _, backend := range []string{"shm", "nccl"} {
			require.NoError(t, receive(backend, 700*time.Millisecond, time.Minute), backend)
		}
		if err := receive("nccl", time.Minute, 2*time.Second); rank == 0 {
			require.ErrorAs(t, err, new(*dist.TimeoutError))
		}
		require.NoError(t, errors.Join(own.Finalize(ctx), memory.Free(), d.Close()))
	})
}

func TestAPeerMayLeaveAnExchangeFirst(t *testing.T) {
	onDouble(t, gpudouble.Build(t), 3, 3, func(rank int) {
		world := join(t, askNCCL)
		buf, _ := one(t)
		second, _ := one(t)
		for _, received := range []bool{true, false} {
			g, err := world.NewGroup(ctx, world.Ranks())
			require.NoError(t, err)
			switch {
			case rank == 0 && received:
				require.NoError(t, g.Exchange(ctx, dist.From(1, buf), dist.From(2, second)))
			case rank == 0:
				require.ErrorAs(t, g.Exchange(ctx, dist.To(1, buf), dist.To(2, buf)), new(*dist.PeerLostError))
			case received:
				t.Setenv("LOCKSTEP_TEST_DOUBLE_LAUNCH_MS", strconv.Itoa((rank-1)*700))
				require.NoError(t, g.Send(ctx, buf, 0))
			}
			require.NoError(t, errors.Join(g.Close(), world.Barrier(ctx)))
		}
	})
}

func TestACapturedStreamIsRefused(t *testing.T) {
	onDouble(t, gpudouble.Build(t), 2, 2, func(int) {
		world := join(t, askNCCL)
		m := newModel(t)
		m.set("CAPTURED", int(m.streams[0].Handle()%(1<<30)))
		require.ErrorContains(t, world.AllReduce(ctx, m.gradient(0, 0), dist.Sum), "is being captured into a CUDA graph")
		_, err := world.StartAllReduce(ctx, m.gradient(0, 0), dist.Sum)
		require.ErrorContains(t, err, "is being captured into a CUDA graph")
		requireWorks(t, world)
	})
}
