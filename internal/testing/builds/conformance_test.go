package builds

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// fewer has the suite try fewer sizes and types.
var fewer = []string{"-test.short", "-test.skip=TestEveryTypeAndOperation/(int|64|named)"}

// threeHosts is each rank's host.
var threeHosts = []int{0, 0, 1, 2}

// An emptyRoot is a folder with nothing but programs: no C library, /etc, /sys, /tmp or /dev/shm.
type emptyRoot string

// newEmptyRoot moves the programs into one, by name.
func newEmptyRoot(t *testing.T, programs map[string]string) emptyRoot {
	root := t.TempDir()
	for name, path := range programs {
		require.NoError(t, os.Rename(path, filepath.Join(root, name)))
	}
	require.NoError(t, os.Mkdir(filepath.Join(root, "proc"), 0o700))
	require.NoError(t, os.Mkdir(filepath.Join(root, "dev"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(root, "dev/null"), nil, 0o600))
	return emptyRoot(root)
}

// command returns the words that run a program in r, with /proc and /dev/null as in any container.
func (r emptyRoot) command(words ...string) []string {
	const enter = `mount --rbind /proc "$0/proc" && mount --bind /dev/null "$0/dev/null" && exec chroot "$0" "$@"`
	return append([]string{"unshare", "--mount", "sh", "-c", enter, string(r)}, words...)
}

func requirePassed(t *testing.T, out string, ranks, nodes int, backend string) {
	t.Helper()
	require.Contains(t, out, fmt.Sprintf("conformance: %d ranks, %d nodes, backend %s\n", ranks, nodes, backend))
	require.Equal(t, ranks, strings.Count(out, "PASS\n"), out)
}

func runOnThreeHosts(t *testing.T, hosts *testjob.Hosts, suite []string) {
	job := testjob.Job{Ranks: len(threeHosts), Command: suite, Env: []string{"MASTER_ADDR=" + testjob.HostAddress(0)}, Timeout: 10 * time.Minute}
	requirePassed(t, testjob.Direct.MustRun(t, job.On(hosts, threeHosts...)), job.Ranks, 3, "tcp")
}

func TestConformanceInAnEmptyRoot(t *testing.T) {
	hosts := testjob.NewHosts(t, 3)
	eachBuild(t, func(t *testing.T, b build) {
		root := newEmptyRoot(t, map[string]string{"suite": b.suite(t), "distrun": b.program(t, "../../../cmd/distrun")})
		suite := []string{"/suite"}
		if b.name == static.name || testing.Short() { // its kernels are those of the ordinary build
			suite = append(suite, fewer...)
		}
		// Two ranks have an algorithm and a kernel of their own.
		for _, ranks := range []int{2, 3} {
			t.Run(fmt.Sprint(ranks, " ranks on one host"), func(t *testing.T) {
				command := root.command(slices.Concat([]string{"/distrun", "-n", fmt.Sprint(ranks)}, suite)...)
				out := alone.MustRun(t, testjob.Job{Ranks: 1, Command: command, Timeout: 10 * time.Minute}.On(hosts, 0))
				requirePassed(t, out, ranks, 1, "shm")
			})
		}
		t.Run("three hosts", func(t *testing.T) { runOnThreeHosts(t, hosts, root.command(suite...)) })
	})
}

func TestConformanceOnEmulatedArm64(t *testing.T) {
	testjob.OnlyInCI(t)
	need(t, "qemu-aarch64", "qemu-user")
	hosts := testjob.NewHosts(t, 3)
	suite := append([]string{"qemu-aarch64", arm64.suite(t)}, fewer...)
	t.Run("one host", func(t *testing.T) {
		job := testjob.Job{Ranks: 2, Command: suite, Timeout: 10 * time.Minute}
		requirePassed(t, testjob.Direct.MustRun(t, job.On(hosts, 0, 0)), job.Ranks, 1, "shm")
	})
	t.Run("three hosts", func(t *testing.T) { runOnThreeHosts(t, hosts, suite) })
}
