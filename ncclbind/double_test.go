package ncclbind_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/gpudouble"
	"github.com/lockstep/lockstep/internal/testjob"
	"github.com/lockstep/lockstep/ncclbind"
)

// internal/gpusuite has the tests that a real GPU can run too. These need the double's
// faults, or show that it is as strict as they count on.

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
	connect := func(ctx context.Context, d *ncclbind.Device, size int) (*ncclbind.Comm, error) {
		return ncclbind.NewComm(ctx, d, must(ncclbind.NewUniqueID()), 0, size)
	}

	run("device memory is out of the host's reach", func(t *testing.T, _ *ncclbind.Device, _ ncclbind.Stream, b ncclbind.Buffer[byte]) {
		_, w, err := os.Pipe()
		require.NoError(t, err)
		_, _, errno := unix.Syscall(unix.SYS_WRITE, w.Fd(), b.Ptr(), 1)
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
		require.False(t, must(s.Done()))
		require.Zero(t, host[0])
		require.NoError(t, c.Wait(ctx, s))
		require.EqualValues(t, 7, host[0])
		require.NoError(t, errors.Join(c.Finalize(ctx), pinned.Free()))
	})
	run("a failed init leaves the thread in no group", func(t *testing.T, d *ncclbind.Device, _ ncclbind.Stream, _ ncclbind.Buffer[byte]) {
		runtime.LockOSThread()
		t.Setenv("LOCKSTEP_DOUBLE_FAIL_EARLY", "1")
		_, err := connect(ctx, d, 1)
		require.ErrorContains(t, err, "cannot get the device")
		require.NoError(t, must(connect(ctx, d, 1)).Finalize(ctx))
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
		t.Setenv("LOCKSTEP_DOUBLE_BREAK", "1")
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
