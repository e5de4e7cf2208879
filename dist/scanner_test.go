package dist_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// ownPorts returns the ports on which this process listens.
func ownPorts() (ports []int64) {
	sockets := map[string]bool{}
	files, _ := filepath.Glob("/proc/self/fd/*") // the pattern is valid
	for _, file := range files {
		target, _ := os.Readlink(file) // one that has just closed has none
		sockets[target] = true
	}
	table, _ := os.ReadFile("/proc/net/tcp") // without it the test counts no visits, and fails
	for line := range strings.Lines(string(table)) {
		const listening = "0A"
		if f := strings.Fields(line); f[3] == listening && sockets["socket:["+f[9]+"]"] {
			port, _ := strconv.ParseInt(f[1][len(f[1])-4:], 16, 32) // the kernel wrote it
			ports = append(ports, port)
		}
	}
	return ports
}

// scanSelf calls at each new port of this process until ctx ends, and returns at how many.
func scanSelf(ctx context.Context) int {
	visited := map[int64]bool{}
	for ; ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
		for _, port := range ownPorts() {
			if visited[port] {
				continue
			}
			visited[port] = true
			for _, request := range []string{"GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: a port scanner\r\n\r\n", "", "\r\n"} {
				if conn, err := net.DialTimeout("tcp", fmt.Sprint("127.0.0.1:", port), time.Second); err == nil {
					_, _ = conn.Write([]byte(request)) // the job may hang up first
					context.AfterFunc(ctx, func() { _ = conn.Close() })
				}
			}
		}
	}
	return len(visited)
}

// The job has a network of its own, so a port that it gives up goes to no other test.
func TestGlooOutlastsAPortScanner(t *testing.T) {
	const groups = 30
	job := testjob.Self(t, 3, "LOCKSTEP_BACKEND=gloo", "LOCKSTEP_SHM=0", "LOCKSTEP_TIMEOUT=1m").On(testjob.NewHosts(t, 1))
	if !testjob.IsRank() {
		job.Command[0] = testjob.BuildTests(t, ".", noRace, testjob.GlooTag(t))
		job.Env = append(job.Env, "MASTER_ADDR=127.0.0.1")
	}
	testjob.Direct.OnRanks(t, job, func() {
		scanning, stop := context.WithCancel(ctx)
		defer stop()
		var scanner sync.WaitGroup
		visits := 0
		scanner.Go(func() { visits = scanSelf(scanning) })
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		for range groups {
			g := copyOf(t, world)
			require.Equal(t, "gloo", g.Backend())
			sumOver(t, g, 64)
			require.NoError(t, g.Close())
		}
		stop()
		scanner.Wait()
		all, err := dist.AllReduceScalar(ctx, world, visits, dist.Sum)
		require.NoError(t, err)
		require.Greater(t, all, world.Size()+1, "the scanner has found only the ports that stay open")
		require.NoError(t, dist.Finalize())
	})
}
