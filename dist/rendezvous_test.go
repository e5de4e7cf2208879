package dist_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// Three processes get their places wrong in each way, and then right.
func TestRendezvousFaultsReachEveryRank(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"tcp", "file"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			testjob.Direct.OnRanks(t, testjob.Self(t, 3, "MEETING="+filepath.Join(dir, "meet")), func() {
				me, err := strconv.Atoi(os.Getenv("RANK"))
				require.NoError(t, err)
				url := "file://" + os.Getenv("MEETING")
				if scheme == "tcp" {
					url = "tcp://127.0.0.1:" + os.Getenv("MASTER_PORT")
				}
				join := func(rank, size int, opts ...dist.Option) error {
					_, err := dist.Init(ctx, append(opts, dist.WithInitMethod(url), dist.WithRank(rank, size))...)
					require.NoError(t, dist.Finalize())
					return err
				}
				require.NoError(t, join(me, 3)) // from here on, none is far behind
				require.ErrorContains(t, join(me, min(me+2, 3)), url+": world sizes disagree: rank 0 has 2, and rank ")
				require.ErrorContains(t, join(min(me, 1), 3), url+": duplicate rank 1: both pid ")

				err = join(2*me, 6, dist.WithInitTimeout(2*time.Second+time.Duration(2-me)*time.Minute))
				require.ErrorContains(t, err, url+": ranks 1, 3")
				require.ErrorIs(t, err, context.DeadlineExceeded)
				var late *dist.TimeoutError
				require.ErrorAs(t, err, &late)
				require.Equal(t, []int{1, 3, 5}, late.Missing)

				require.NoError(t, join(me, 3))
			})
			require.NoFileExists(t, filepath.Join(dir, "meet"))
		})
	}
}

func TestRendezvousPortInUse(t *testing.T) {
	other, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	url := "tcp://" + other.Addr().String()
	_, err = dist.Init(ctx, dist.WithInitMethod(url), dist.WithRank(0, 2))
	require.Regexp(t, url+`: port \d+ is in use`, err)
	require.NoError(t, dist.Finalize())
	require.NoError(t, other.Close())
}

func TestRendezvousFileOfAKilledJob(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "meet")
	job := testjob.Self(t, 2, "LOCKSTEP_INIT_METHOD=file://"+path)
	if !testjob.IsRank() {
		short := job // it waits for a third rank
		short.Env = append([]string{"WORLD_SIZE=3"}, job.Env...)
		ranks := testjob.Start(t, short)
		require.Eventually(t, func() bool {
			log, _ := os.ReadFile(path)
			return bytes.Contains(log, []byte(`"Rank":1`))
		}, time.Minute, 5*time.Millisecond)
		for _, rank := range ranks {
			require.NoError(t, rank.Kill())
			rank.Wait(t)
		}
		require.FileExists(t, path)
	}
	testjob.Direct.OnRanks(t, job, func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		requireRanks(t, world, world.Rank(), 0, 1)
		require.NoError(t, dist.Finalize())
	})
	require.NoFileExists(t, path)
}

// On Debian a host's own name stands for 127.0.1.1, so ranks beside the master reach the
// store over loopback, and must still tell the other hosts an address that works.
func TestRendezvousWhereHostNamesAreLoopback(t *testing.T) {
	t.Parallel()
	job := testjob.Self(t, 4, "LOCKSTEP_STORE_TOKEN=secret", "MEETING="+filepath.Join(t.TempDir(), "meet")).On(testjob.NewHosts(t, 2), 0, 1, 0, 1)
	if !testjob.IsRank() {
		job.Env = append(job.Env, testjob.UCCVariables(t)...)
		debian := fmt.Sprintf(`sed "s/.* $(hostname)$/127.0.1.1 $(hostname)/" /etc/hosts >%[1]s/$$ && mount --bind %[1]s/$$ /etc/hosts && exec "$@"`, t.TempDir())
		job.Command = append([]string{"unshare", "--mount", "sh", "-c", debian, "sh"}, job.Command...)
	}
	testjob.Direct.OnRanks(t, job, func() {
		host, err := os.Hostname()
		require.NoError(t, err)
		addrs, err := net.LookupHost(host)
		require.NoError(t, err)
		require.Equal(t, []string{"127.0.1.1"}, addrs)
		for _, method := range []string{"env://", "file://" + os.Getenv("MEETING")} {
			world, err := dist.Init(ctx, dist.WithInitMethod(method))
			require.NoError(t, err)
			require.Equal(t, 2, dist.NumNodes())
			requireRanks(t, world, dist.LocalRank(), 0, 0, 1, 1)
			require.NoError(t, dist.Finalize())
		}
	})
}
