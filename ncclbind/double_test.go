package ncclbind_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/ncclbind"
)

// internal/testing/gpusuite has the tests that a real GPU can run too. These need the double's
// faults, or show that it is as strict as they count on.

func connect(ctx context.Context, d *ncclbind.Device, size int) (*ncclbind.Comm, error) {
	return ncclbind.NewComm(ctx, d, must(ncclbind.NewUniqueID()), 0, size)
}

func TestOnTheDouble(t *testing.T) {
	double := gpudouble.Build(t)
	run := func(name string, body func(t *testing.T, d *ncclbind.Device, s ncclbind.Stream, b ncclbind.Buffer[byte])) {
		t.Run(name, func(t *testing.T) {
			alone(t, double.Env(t, 2), func() {
				d := must(ncclbind.OpenDevice(1))
				s, b := must(d.NewStream()), must(ncclbind.Alloc[byte](d, 1))
				body(t, d, s, b)
				require.NoError(t, errors.Join(b.Free(), s.Close(), d.Close()))
			})
		})
	}

	run("device memory is out of the host's reach", func(t *testing.T, _ *ncclbind.Device, _ ncclbind.Stream, b ncclbind.Buffer[byte]) {
		_, w, err := os.Pipe()
		require.NoError(t, err)
		_, _, errno := syscall.Syscall(syscall.SYS_WRITE, w.Fd(), b.Ptr(), 1)
		require.Equal(t, unix.EFAULT, errno)
	})
	run("work waits for a synchronisation", func(t *testing.T, d *ncclbind.Device, s ncclbind.Stream, b ncclbind.Buffer[byte]) {
		host, pinned, err := ncclbind.AllocPinned[byte](d, 1)
		require.NoError(t, err)
		host[0] = 0
		require.NoError(t, ncclbind.Upload(b, []byte{7}, s))
		c := must(connect(ctx, d, 1))
		require.NoError(t, c.Start(func() error { return ncclbind.AllReduce(ctx, c, pinned, b, ncclbind.Sum, s) }))
		require.NoError(t, s.Synchronize())
		require.Zero(t, host[0], "it is not on the stream until the Comm is ready")
		for !must(c.Ready()) {
			runtime.Gosched()
		}
		require.Zero(t, host[0])
		require.False(t, must(s.Done()))
		require.NoError(t, c.Wait(ctx, s))
		require.EqualValues(t, 7, host[0])
		require.NoError(t, errors.Join(c.Finalize(ctx), pinned.Free()))
	})
	run("a failed init leaves the thread in no group", func(t *testing.T, d *ncclbind.Device, _ ncclbind.Stream, _ ncclbind.Buffer[byte]) {
		runtime.LockOSThread()
		t.Setenv("LOCKSTEP_TEST_DOUBLE_FAIL_EARLY", "1")
		_, err := connect(ctx, d, 1)
		require.ErrorContains(t, err, "cannot get the device")
		require.NoError(t, must(connect(ctx, d, 1)).Finalize(ctx))
	})
	run("so does a failed end", func(t *testing.T, d *ncclbind.Device, _ ncclbind.Stream, _ ncclbind.Buffer[byte]) {
		runtime.LockOSThread()
		t.Setenv("LOCKSTEP_TEST_DOUBLE_FAIL_DESTROY", "1")
		require.ErrorContains(t, must(connect(ctx, d, 1)).Finalize(ctx), "cannot destroy")
		require.NoError(t, must(connect(ctx, d, 1)).Abort())
	})
	run("a wait for NCCL's thread yields the CPU", func(t *testing.T, d *ncclbind.Device, s ncclbind.Stream, b ncclbind.Buffer[byte]) {
		c, yields := must(connect(ctx, d, 1)), 0
		*ncclbind.Yield = func() { yields++ }
		for range 10 { // a process that is held up may skip the spinning
			require.NoError(t, ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, s))
		}
		require.Positive(t, yields)
		require.NoError(t, errors.Join(c.Wait(ctx, s), c.Finalize(ctx)))
	})
	run("the handle is NCCL's", func(t *testing.T, d *ncclbind.Device, _ ncclbind.Stream, _ ncclbind.Buffer[byte]) {
		c := must(connect(ctx, d, 1))
		require.FileExists(t, fmt.Sprintf("%s/comm-%#x", os.Getenv("LOCKSTEP_TEST_DOUBLE_FOLDER"), c.Handle()))
		require.NoError(t, c.Finalize(ctx))
		require.Zero(t, c.Handle())
	})
	run("a group that fails launches nothing", func(t *testing.T, d *ncclbind.Device, s ncclbind.Stream, b ncclbind.Buffer[byte]) {
		c := must(connect(ctx, d, 1))
		require.ErrorContains(t, c.Group(ctx, func() error {
			return errors.Join(ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, s), ncclbind.Send(ctx, c, b, 1, s))
		}), "out of range")
		require.Zero(t, gpudouble.Launches())
	})
	run("a panic ends the group", func(t *testing.T, d *ncclbind.Device, _ ncclbind.Stream, _ ncclbind.Buffer[byte]) {
		runtime.LockOSThread()
		c := must(connect(ctx, d, 1))
		require.Panics(t, func() { _ = c.Group(ctx, func() error { panic("in a group") }) })
		require.NoError(t, c.Abort())
	})
	run("a context ends an init", func(t *testing.T, d *ncclbind.Device, _ ncclbind.Stream, _ ncclbind.Buffer[byte]) {
		short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		_, err := connect(short, d, 2)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
	run("errors abort the Comm", func(t *testing.T, d *ncclbind.Device, s ncclbind.Stream, b ncclbind.Buffer[byte]) {
		c := must(connect(ctx, d, 1))
		require.ErrorContains(t, ncclbind.Send(ctx, c, b, 0, s), "lacks its other half")

		c = must(connect(ctx, d, 1))
		fp8 := must(ncclbind.Wrap[ncclbind.Float8E5M2](d, b.Ptr(), 1))
		require.ErrorContains(t, ncclbind.AllReduce(ctx, c, fp8, fp8, ncclbind.Sum, s), "type 11 needs a later GPU")

		c = must(connect(ctx, d, 1))
		require.NoError(t, ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, s))
		t.Setenv("LOCKSTEP_TEST_DOUBLE_BREAK", "1")
		require.ErrorContains(t, c.Wait(ctx, s), "ncclAllReduce: remote error")
	})
	run("another device's stream", func(t *testing.T, d *ncclbind.Device, _ ncclbind.Stream, b ncclbind.Buffer[byte]) {
		c, other := must(connect(ctx, d, 1)), must(ncclbind.OpenDevice(0))
		require.ErrorContains(t, ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, other.DefaultStream()), "must be on the Comm's device")
		require.NoError(t, errors.Join(c.Finalize(ctx), other.Close()))
	})

	t.Run("a leak shows", func(t *testing.T) {
		if testjob.IsRank() {
			d := must(ncclbind.OpenDevice(0))
			must(d.NewEvent())
			require.NoError(t, d.Close())
			return
		}
		r := testjob.Launcher{}.Run(t, testjob.Self(t, 1, double.LeakyEnv(t, 1)...))
		require.Equal(t, 70, r.ExitCode)
		require.Contains(t, r.Output, "leak: an event outlives its context")
	})
}

func TestEarlierVersions(t *testing.T) {
	for _, version := range []string{"21403", "22105"} {
		t.Run(version, func(t *testing.T) { testEarlierVersion(t, gpudouble.Build(t, "-DVERSION="+version)) })
	}
}

func testEarlierVersion(t *testing.T, double gpudouble.Library) {
	run := func(name string, body func(t *testing.T, d *ncclbind.Device), env ...string) {
		t.Run(name, func(t *testing.T) {
			alone(t, append(double.Env(t, 1), env...), func() {
				d, before := must(ncclbind.OpenDevice(0)), runtime.NumGoroutine()
				body(t, d)
				require.NoError(t, d.Close())
				for start := time.Now(); runtime.NumGoroutine() > before; time.Sleep(time.Millisecond) {
					require.Less(t, time.Since(start), 10*time.Second, "a Comm's thread outlives it")
				}
			})
		})
	}
	inTurns := func(t *testing.T, d *ncclbind.Device) {
		runtime.LockOSThread()
		b, s := must(ncclbind.Alloc[byte](d, 1)), d.DefaultStream()
		first, second := must(connect(ctx, d, 1)), must(connect(ctx, d, 1))
		for _, c := range []*ncclbind.Comm{first, second, first} {
			require.NoError(t, ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, s))
			require.NoError(t, c.Group(ctx, func() error { return nil }))
			require.NoError(t, c.Wait(ctx, s))
		}
		require.NoError(t, second.Start(func() error { return ncclbind.AllReduce(ctx, second, b, b, ncclbind.Sum, s) }))
		aborted := make(chan error)
		go func() { aborted <- second.Abort() }()
		require.NoError(t, errors.Join(<-aborted, first.Finalize(ctx), b.Free()))
	}
	run("two Comms and two threads", inTurns)
	run("the same, blocking", inTurns, "NCCL_COMM_BLOCKING=1")
	run("an init that fails at once keeps its cause", func(t *testing.T, d *ncclbind.Device) {
		_, err := connect(ctx, d, 1)
		require.ErrorContains(t, err, "cannot get the device")
	}, "LOCKSTEP_TEST_DOUBLE_FAIL_EARLY=1")
	run("an init outlasts the collector", func(t *testing.T, d *ncclbind.Device) {
		short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		go func() {
			for short.Err() == nil {
				runtime.GC()
			}
		}()
		_, err := connect(short, d, 2)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}, "GODEBUG=clobberfree=1")

	t.Run("an ID leaves signals alone", func(t *testing.T) {
		alone(t, double.Env(t, 1), func() {
			hangUps := make(chan os.Signal, 1)
			signal.Notify(hangUps, unix.SIGHUP)
			must(ncclbind.NewUniqueID())
			require.NoError(t, unix.Kill(os.Getpid(), unix.SIGHUP))
			select {
			case <-hangUps:
			case <-time.After(10 * time.Second):
				t.Fatal("NCCL's plug-in has kept the signal")
			}
		})
	})
}
