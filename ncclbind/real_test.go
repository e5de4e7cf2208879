package ncclbind_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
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

// withRealNCCL returns the variables of a job that has the real library and no GPU.
func withRealNCCL(t *testing.T, env ...string) []string {
	return append(env, "LOCKSTEP_NCCL_LIBRARY="+realNCCL(t), "NCCL_SOCKET_IFNAME=lo", "CUDA_VISIBLE_DEVICES=")
}

// alone runs body in a process of its own, since a library is loaded for good.
func alone(t *testing.T, env []string, body func()) {
	t.Helper()
	testjob.Launcher{}.OnRanks(t, testjob.Self(t, 1, env...), body)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestRealLibrary(t *testing.T) {
	// The double plays the driver, so that a call gets as far as the real NCCL, which finds none.
	alone(t, withRealNCCL(t, gpudouble.Env(t, 1)...), func() {
		header := must(os.ReadFile(installed(t, "include/nccl.h")))
		require.Contains(t, string(header), fmt.Sprintf("#define NCCL_VERSION_CODE %d\n", must(ncclbind.Version())))

		id := must(ncclbind.NewUniqueID())
		require.NotZero(t, id)
		require.NotEqual(t, id, must(ncclbind.NewUniqueID()))

		t.Setenv("CUDA_VISIBLE_DEVICES", "0")
		d := must(ncclbind.OpenDevice(0))
		defer d.Close() //nolint:errcheck // the double reports a context that stays open
		t.Setenv("CUDA_VISIBLE_DEVICES", "")
		_, err := ncclbind.NewComm(ctx, d, id, 0, 1)
		e, ok := errors.AsType[*ncclbind.Error](err)
		require.True(t, ok, err)
		require.Equal(t, "ncclCommInitRankConfig", e.Call)
		require.Equal(t, 1, e.Code)
		require.ErrorContains(t, err, "unhandled cuda error")
		require.ErrorContains(t, err, "NCCL's last message: Cuda failure")
	})
}

func TestRealIDReachesSixteenRanks(t *testing.T) {
	var l testjob.Launcher
	if !testjob.IsRank() {
		l = testjob.Launchers(t)[0]
	}
	out := l.OnRanks(t, testjob.Self(t, 16, withRealNCCL(t, append(gpudouble.Env(t, 1), "LOCKSTEP_SHM=0")...)...), func() {
		// With a GPU in sight Init loads NCCL, and has to do so before MPI brings an older libstdc++.
		if place := must(cluster.Detect(os.Environ())); place.Rank == 0 {
			t.Setenv("CUDA_VISIBLE_DEVICES", "0")
		}
		world := must(dist.Init(ctx))
		require.Equal(t, "mpi", world.Backend())
		var id ncclbind.UniqueID
		if world.Rank() == 0 {
			id = must(ncclbind.NewUniqueID())
			fmt.Printf("made %x\n", id)
		}
		require.NoError(t, world.Broadcast(ctx, dist.Slice(id[:]), 0))
		fmt.Printf("got %x\n", id)
		require.NoError(t, dist.Finalize())
	})
	if !testjob.IsRank() {
		made := regexp.MustCompile(`made (\w{256})\n`).FindStringSubmatch(out)
		require.NotNil(t, made, out)
		require.Equal(t, 16, strings.Count(out, "got "+made[1]+"\n"), out)
	}
}

func TestBackendNCCLWithNoGPU(t *testing.T) {
	testjob.OnRanksOfEach(t, testjob.Self(t, 3, withRealNCCL(t)...), func() {
		start := time.Now()
		_, err := dist.Init(ctx, dist.WithBackend("nccl"))
		require.Less(t, time.Since(start), 5*time.Second)
		require.Regexp(t, `^dist: Init: backend nccl is not available on rank \d: ncclbind: there is no CUDA (driver|device)`, err)
		require.True(t, errors.Is(err, ncclbind.ErrNoDriver) || errors.Is(err, ncclbind.ErrNoDevice))
		require.Equal(t, "cpu", dist.Device())
		require.NoError(t, dist.Finalize())
	})
}

func TestWrongLibraries(t *testing.T) {
	stub, old := driverStub(t), gpudouble.Build(t, "-DVERSION=21304")
	alone(t, []string{"OLD=" + string(old)}, func() {
		for library, want := range map[string]string{"/none.so": "No such file", "libc.so.6": "lacks ncclGetVersion", os.Getenv("OLD"): "is version 2.13.4"} {
			t.Setenv("LOCKSTEP_NCCL_LIBRARY", library)
			_, err := ncclbind.NewUniqueID()
			require.ErrorIs(t, err, ncclbind.ErrNoLibrary)
			require.ErrorContains(t, err, want)
			require.ErrorContains(t, err, "LOCKSTEP_NCCL_LIBRARY")
		}
		for library, want := range map[string]string{"/none.so": "No such file", "libc.so.6": "lacks cuInit", stub: "the toolkit's stub"} {
			t.Setenv("LOCKSTEP_CUDA_LIBRARY", library)
			_, err := ncclbind.DeviceCount()
			require.ErrorIs(t, err, ncclbind.ErrNoDriver)
			require.ErrorContains(t, err, want)
		}
	})
}
