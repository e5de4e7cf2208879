package store_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// PyTorch's client must get the same answers from our server as from its own, and our
// client must work with that. It listens on every interface, so it gets a host of its own.
func TestPyTorch(t *testing.T) {
	t.Parallel()
	prefix := os.Getenv("LOCKSTEP_TEST_TORCH")
	if prefix == "" {
		testjob.Unavailable(t, "LOCKSTEP_TEST_TORCH does not name a prefix with PyTorch")
	}
	job := testjob.Self(t, 1)
	if hosts := testjob.NewHosts(t, 1); hosts != nil {
		job.Command = hosts.Command(0, job.Command...)
	}
	testjob.Launcher{}.OnRanks(t, job, func() {
		ctx, cancel := context.WithCancel(within(t, 100*time.Second))
		defer cancel()
		open, guarded := listen(t, "127.0.0.1:0", ""), listen(t, "127.0.0.1:0", "secret")
		python := exec.CommandContext(ctx, filepath.Join(prefix, "bin", "python"), "testdata/peer.py",
			fmt.Sprint(open.Addr().Port()), fmt.Sprint(guarded.Addr().Port()))
		python.Stderr = os.Stderr
		input, err := python.StdinPipe()
		require.NoError(t, err)
		require.NoError(t, python.Start())
		ended := make(chan error, 1)
		go func() {
			ended <- python.Wait()
			cancel()
		}()

		const theirs = "127.0.0.1:29500" // it waits for one client to announce itself
		c, err := store.Dial(ctx, theirs, "")
		require.NoError(t, err)
		text := func(value []byte, err error) string {
			require.NoError(t, err)
			return string(value)
		}
		require.NoError(t, c.Set(ctx, "go/question", []byte("why\x00\xff")))
		require.Equal(t, "why\x00\xff?", text(c.Get(ctx, "go/answer")))
		_, err = c.Get(within(t, 20*time.Millisecond), "absent")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Len(t, text(c.Get(ctx, "big")), 8<<20)
		require.Equal(t, "new", text(c.CompareSet(ctx, "text", []byte("abcdef"), []byte("new"))))
		sum, err := c.Add(ctx, "count", 12)
		require.NoError(t, err)
		require.EqualValues(t, 10, sum)
		require.NoError(t, c.Close())

		cfg := agentConfig(theirs)
		cfg.Environ = append(cfg.Environ, env.StoreToken.Entry("which it ignores"))
		requireMeetings(t, cfg, 4, 20)
		failures(within(t, time.Second), t, []store.Config{as(cfg, 0, 3), as(cfg, 2, 3)}, "rank 1 never joined")
		requireMeetings(t, cfg, 3, 1)

		require.NoError(t, input.Close())
		require.NoError(t, <-ended)
	})
}
