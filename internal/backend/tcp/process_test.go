package tcp_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/tcp"
	"github.com/lockstep/lockstep/internal/backend/tcp/tcptest"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// inTwoProcesses runs body on two ranks, each a process. Rank 0 must get to its end.
func inTwoProcesses(t *testing.T, body func(b *tcp.Backend, c comm, rank int)) {
	if !testjob.IsRank() {
		job := testjob.Self(t, 2, "STORE=file://"+filepath.Join(t.TempDir(), "store"))
		job.Timeout = time.Minute
		first := testjob.Start(t, job)[0]
		require.Zero(t, first.Wait(t).ExitCode, first.Output())
		require.Contains(t, first.Output(), "finished\n")
		return
	}
	rank, err := strconv.Atoi(os.Getenv("RANK"))
	require.NoError(t, err)
	b, err := tcptest.Join(t.Context(), store.Config{URL: os.Getenv("STORE"), Rank: rank, Size: 2})
	require.NoError(t, err)
	c, err := b.Connect(t.Context(), []int{0, 1}, 1)
	require.NoError(t, err)
	body(b, c.(comm), rank)
	fmt.Println("finished")
}

// Rank 1 leaves with unread data, so its connection is reset.
func TestSentDataOutlivesItsSender(t *testing.T) {
	for _, ending := range []string{"close", "exit"} {
		t.Run(ending, func(t *testing.T) {
			content := noise()[:8<<20]
			inTwoProcesses(t, func(b *tcp.Backend, c comm, rank int) {
				if rank == 1 {
					require.NoError(t, exchange(c, send(0, content)))
					if ending == "close" {
						require.NoError(t, b.Close())
					}
					_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				}
				buf := make([]byte, len(content))
				op, err := c.Recv(buf, 1, backend.Collectives)
				for done := false; !done; time.Sleep(5 * time.Millisecond) {
					require.NoError(t, err)
					_, _ = c.Send([]byte("unwanted"), 1, backend.ClearToSend)
					done, err = op.Poll()
				}
				require.True(t, bytes.Equal(content, buf))
				require.ErrorContains(t, exchange(c, recv(1, buf)), "the connection to rank 1 is broken")
				require.ErrorContains(t, exchange(c, send(1, buf)), "the connection to rank 1 is broken")
			})
		})
	}
}

func TestAPeerThatWasNeverConnectedIsFoundDead(t *testing.T) {
	// While they meet, rank 0 of 8 connects to neither rank 3 nor rank 5.
	backends := tcptest.Open(t, 8)
	c := connect(t, backends, 1, 0, 3, 5)[0]
	require.NoError(t, backends[3].Close())
	require.NoError(t, backends[5].Close())
	require.ErrorContains(t, exchange(c, recv(1, nil)), "the connection to rank 3 is broken")
	require.ErrorContains(t, exchange(c, send(2, nil)), "the connection to rank 5 is broken")
}

func TestWaitingForAFrozenPeerIsQuiet(t *testing.T) {
	// The smaller send waits in the kernel, and the larger for room there.
	for _, size := range []int{0, 512 << 10, 32 << 20} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			content := noise()[:size]
			inTwoProcesses(t, func(b *tcp.Backend, c comm, rank int) {
				if rank == 1 {
					require.NoError(t, exchange(c, send(0, nil)))
					_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
					time.Sleep(patience) // the signal may take a moment
					return
				}
				require.NoError(t, exchange(c, recv(1, nil)))
				limit := testjob.QuietLoad() // meanwhile the peer stops
				op, err := c.Exchange([]backend.Message{send(1, content), recv(1, nil)}, backend.Collectives)
				require.NoError(t, err)
				load := testjob.LeastLoad(4, func() {
					for start := time.Now(); time.Since(start) < 400*time.Millisecond; c.Sleep(40 * time.Millisecond) {
						done, err := op.Poll()
						require.NoError(t, err)
						require.False(t, done)
					}
				})
				require.Less(t, load, limit)

				start := time.Now()
				require.NoError(t, b.Close())
				require.Less(t, time.Since(start), time.Second, "Close waited for a send that never finished")
			})
		})
	}
}
