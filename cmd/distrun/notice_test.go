package main

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestALongWaitIsExplained(t *testing.T) {
	t.Parallel()
	waits := func(flags string) *testjob.Process { return script(t, flags, "true") }
	atLoopback := func() string { return " --master-addr 127.0.0.1 " + onFreePort(t) }
	deaf := `trap '' TERM; ` + gather + `[ $RANK = 0 ] && exit 1; sleep 100`
	healthy := script(t, "-n 2", "sleep 11", quiet...)
	for p, want := range map[*testjob.Process][]string{
		waits("--nnodes 2 " + onFreePort(t)):             {"node 1 at tcp://127.0.0.1:", "no address was given", "--master-addr"},
		waits("--nnodes 2 --node-rank 1" + atLoopback()): {"node 0 at tcp://127.0.0.1:", "its own --node-rank"},
		waits("--nnodes 3" + atLoopback()):               {"the other nodes at", "each of the 3 nodes"},
		waits(c10d(t, 2)):                                {"node 1 at tcp://localhost:", "the same --rdzv-endpoint and --rdzv-id"},
		waits(c10d(t, 2) + " --rdzv-conf is_host=0"):     {"a launcher at localhost:", "is_host=1"},
		script(t, "-n 2 --grace 15s", deaf):              {"ranks that have not ended on SIGTERM", "15s"},
		waits(fmt.Sprint("--nnodes 2 --init-method file://", filepath.Join(t.TempDir(), "meeting"))): {"node 1 at file:", "share that directory"},
		nodes(t, []int{1, 1}, onFreePort(t), "sh", "-c", "[ $RANK = 0 ] || exec sleep 100")[0]:       {"node 1 (", "those there still run"},
	} {
		p.Await(t, "distrun: waiting for "+want[0])
		for _, part := range want[1:] {
			require.Contains(t, p.Output(), part)
		}
	}
	require.Empty(t, ends(t, healthy, 0), "ranks that run are no wait")
}
