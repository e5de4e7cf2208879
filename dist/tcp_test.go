package dist_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestNoticeOfPlainTCP(t *testing.T) {
	hosts := testjob.NewHosts(t, 3)
	apart := []int{0, 1, 2, 1}
	for name, c := range map[string]struct {
		placement []int
		env       []string
		backend   string
		notices   int
	}{
		"last resort": {apart, nil, "tcp", 1},
		"named":       {apart, []string{"LOCKSTEP_BACKEND=tcp"}, "tcp", 0},
		"one host":    {[]int{0, 0, 0, 0}, []string{"LOCKSTEP_SHM=0"}, "tcp", 0},
		"beside NCCL": {apart, nil, "nccl", 0},
	} {
		t.Run(name, func(t *testing.T) {
			env := append([]string{withoutUCC}, c.env...)
			if c.backend == "nccl" {
				env = append(env, gpudouble.Env(t, 2)...)
			}
			job := testjob.Self(t, len(c.placement), env...).On(hosts, c.placement...)
			out := testjob.Direct.OnRanks(t, job, joined(t, func(world *dist.Group) {
				require.Equal(t, c.backend, world.Backend())
				sumOver(t, world, 8)
				// Each of these has another first member, which could repeat the notice.
				for _, members := range [][]int{{3, 2, 1, 0}, {1, 2}, {2, 0}} {
					if g := groupOf(t, world, members); g.Rank() >= 0 {
						sumOver(t, g, 8)
					}
				}
			}))
			if !testjob.IsRank() {
				require.Equal(t, c.notices, strings.Count(out, "using plain TCP between hosts"), out)
			}
		})
	}
}

// Backend tcp sends from the caller's buffers and receives into them. The link is slow, so
// that each call is given up with most of its data still to cross.
func TestTCPLeavesTheBuffersOfAFailedCallAlone(t *testing.T) {
	const size = 16 << 20
	hosts := testjob.NewHosts(t, 2)
	if !testjob.IsRank() {
		hosts.LimitRate(t, 100)
	}
	message := func(from, to int) func(context.Context, *dist.Group, dist.Buffer, dist.Buffer) error {
		return func(ctx context.Context, g *dist.Group, dst, src dist.Buffer) error {
			switch g.Rank() {
			case from:
				return g.Send(ctx, src, to)
			case to:
				return g.Recv(ctx, dst, from)
			}
			return nil
		}
	}
	calls := []struct {
		name string
		call func(ctx context.Context, g *dist.Group, dst, src dist.Buffer) error
	}{
		{"Send", message(0, 1)},
		{"Recv", message(1, 0)},
		{"Broadcast", func(ctx context.Context, g *dist.Group, dst, _ dist.Buffer) error { return g.Broadcast(ctx, dst, 1) }},
		{"AllReduce", func(ctx context.Context, g *dist.Group, dst, _ dist.Buffer) error {
			return g.AllReduce(ctx, dst, dist.Sum)
		}},
		{"AllToAll", func(ctx context.Context, g *dist.Group, dst, src dist.Buffer) error { return g.AllToAll(ctx, dst, src) }},
	}
	job := testjob.Self(t, 4, "LOCKSTEP_BACKEND=tcp").On(hosts, 0, 1, 0, 1)
	testjob.Direct.OnRanks(t, job, joined(t, func(world *dist.Group) {
		memory, err := unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		require.NoError(t, err)
		dst, src := dist.Slice(memory[:size]), dist.Slice(memory[size:])
		for _, members := range [][]int{{0, 1}, {0, 1, 2, 3}} {
			for _, c := range calls {
				g := groupOf(t, world, members)
				if g.Rank() == 0 {
					err := c.call(canceledByTraffic(t), g, dst, src)
					require.ErrorIs(t, err, context.Canceled, "%s on %v", c.name, members)
					require.Positive(t, touchedPages(t, memory), "the probe sees what a call touches")
				} else if g.Rank() > 0 {
					_ = c.call(ctx, g, dst, src) // its part may be over before it hears
				}
				require.NoError(t, unix.Madvise(memory, unix.MADV_DONTNEED))

				// This follows whatever the failed call has left in the connections.
				require.NoError(t, world.AllToAll(ctx, floats(4<<13), floats(4<<13)))
				sumOver(t, world, 1<<16)
				require.Zero(t, touchedPages(t, memory), "after %s on %v", c.name, members)
				require.NoError(t, g.Close())
			}
		}
	}))
}

// canceledByTraffic returns a context that ends once this host has moved another MiB.
func canceledByTraffic(t *testing.T) context.Context {
	moved := func() int { return sentOn(t, "eth0") + interfaceCounter(t, "eth0", "rx_bytes") }
	canceled, cancel := context.WithCancel(ctx)
	limit := moved() + 1<<20
	go func() {
		defer cancel()
		for moved() < limit {
			time.Sleep(2 * time.Millisecond)
		}
	}()
	return canceled
}

// touchedPages counts the pages of an anonymous mapping that have been read or written, by
// this process or by the kernel for it, since they were mapped or discarded.
func touchedPages(t *testing.T, memory []byte) int {
	present := make([]byte, len(memory)/os.Getpagesize())
	// x/sys has no wrapper for mincore on Linux.
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)), uintptr(unsafe.Pointer(&present[0])))
	require.Zero(t, errno)
	return len(slices.DeleteFunc(present, func(state byte) bool { return state&1 == 0 }))
}
