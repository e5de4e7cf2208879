package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func torchrun(t *testing.T) string { return installed(t, "LOCKSTEP_TEST_TORCH", "bin/torchrun") }

func TestEveryFlagOfTorchrunIsKnown(t *testing.T) {
	t.Parallel()
	help := ends(t, start(t, quiet, torchrun(t), "--help"), 0)
	_, options, _ := strings.Cut(help, "\noptions:")
	var names []string
	for _, line := range regexp.MustCompile(`(?m)^  -.*`).FindAllString(options, -1) {
		spellings, _, _ := strings.Cut(strings.TrimSpace(line), "  ")
		names = append(names, regexp.MustCompile(`--?[a-z][a-z_-]*`).FindAllString(regexp.MustCompile(`\{.*?\}`).ReplaceAllString(spellings, ""), -1)...)
	}
	require.Greater(t, len(names), 50, help)
	for _, name := range names {
		_, _, err := parseArgs([]string{name, "1", "app"}, nil)
		require.NotContains(t, fmt.Sprint(err), "not defined", name)
	}
}

// An outcome is what the ranks of a job have printed and logged.
type outcome struct {
	console []string            // sorted
	files   map[string][]string // the sorted lines of each log, by its path in the job's folder
}

func runLine(t *testing.T, launcher, line string) outcome {
	const text = `echo "@out $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $GROUP_RANK $GROUP_WORLD_SIZE $ROLE_NAME $ROLE_RANK $ROLE_WORLD_SIZE` +
		` $TORCHELASTIC_RUN_ID $TORCHELASTIC_MAX_RESTARTS $CUDA_VISIBLE_DEVICES"; echo "@err $RANK" >&2`
	dir := t.TempDir()
	words := strings.Fields(line + " --rdzv-backend c10d --rdzv-endpoint localhost:0 --rdzv-id 7 --no-python --log-dir " + dir)
	out := ends(t, start(t, append(quiet, "CUDA_VISIBLE_DEVICES=5,6,7"), slices.Concat([]string{launcher}, words, []string{"sh", "-c", text})...), 0)
	printed := func(text string) []string {
		return slices.Sorted(slices.Values(regexp.MustCompile(`.*@(out|err) .*`).FindAllString(text, -1)))
	}
	o := outcome{printed(out), map[string][]string{}}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		if lines := printed(string(content)); lines != nil {
			name := regexp.MustCompile(`^/7_[^/]+/(attempt_0/)`).ReplaceAllString(strings.TrimPrefix(path, dir), "$1")
			o.files[name] = lines
		}
		return err
	}))
	return o
}

func TestALineDoesWhatItDoesInTorchrun(t *testing.T) {
	testjob.OnlyInCI(t)
	t.Parallel()
	for _, line := range []string{
		"--nnodes=1:1 --nproc_per_node=3 --max-restarts 2 --role trainer --monitor-interval 0.1 --tee 3 --local-ranks-filter 0,2",
		"--nproc-per 3 -r 0:1,1:3 -t 2:2 --virtual-local-rank --start-method spawn",
		"--nproc-per-node 2 -t3 --log-line-prefix-template <${rank}|${role_name}> --duplicate-stderr-filters nothing,err",
	} {
		want := runLine(t, torchrun(t), line)
		require.NotEmpty(t, want.console, line)
		require.NotEmpty(t, want.files, line)
		require.Equal(t, want, runLine(t, distrun, line), line)
	}
}

func TestPythonPrograms(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "train.py")
	require.NoError(t, os.WriteFile(path, []byte("import os, sys\nprint(__name__, os.environ['WORLD_SIZE'], sys.argv[1:])\n"), 0o600))
	env := slices.Concat(quiet, []string{"PYTHON_EXEC=" + installed(t, "LOCKSTEP_TEST_TORCH", "bin/python"), "PYTHONPATH=" + dir})
	for _, program := range [][]string{{path}, {"--run-path", path}, {"-m", "train"}} {
		out := ends(t, start(t, env, slices.Concat([]string{distrun, "-n", "2"}, program, []string{"-n", "5"})...), 0)
		require.Equal(t, strings.Repeat("__main__ 2 ['-n', '5']\n", 2), out)
	}
}

func TestVersion(t *testing.T) {
	require.Regexp(t, `^distrun \S+ go\S+ linux/\w+\n$`, ends(t, start(t, nil, distrun, "--version"), 0))
}

func TestSignalsToHandle(t *testing.T) {
	p := script(t, "--signals-to-handle SIGTERM,SIGALRM", `trap 'echo rang; exit' ALRM; echo ready; while :; do sleep 0.05; done`)
	p.Await(t, "ready")
	require.NoError(t, p.Signal(syscall.SIGALRM))
	require.Contains(t, p.Wait(t).Output, "rang")
}

func TestBadTorchrunFlags(t *testing.T) {
	const c10d = "--nnodes 2 --rdzv-backend c10d "
	for line, want := range map[string]string{
		"--rdzv-backend etcd-v2":                      "needs --rdzv-endpoint",
		"--rdzv-backend other":                        "use c10d, static or etcd",
		c10d + "--rdzv-endpoint head:0":               "cannot know a free port",
		c10d + "--rdzv-endpoint head:65536":           "for the port",
		c10d + "--rdzv-endpoint tcp://head:1":         "give a host and a port",
		c10d + "--rdzv-conf store_type=file":          "needs --rdzv-endpoint",
		c10d + "--rdzv-conf is_host":                  "key=value",
		c10d + "--rdzv-conf join_timeout=soon":        "for join_timeout",
		"--rdzv-endpoint a:1 --init-method tcp://b:1": "leave out either",
		"--tee 4":                     "3 for both",
		"--redirects 0:1,x":           "3 for both",
		"--local-ranks-filter 0,,1":   "as in 0,1",
		"--signals-to-handle SIGKILL": "cannot be passed on",
		"-m --no-python":              "leave out --no-python",
		"--rdzv c10d":                 "not defined",
	} {
		_, _, err := parseArgs(strings.Fields(line+" app"), nil)
		require.ErrorContains(t, err, want, line)
	}
}

func TestEndpoints(t *testing.T) {
	for flags, want := range map[string]string{
		"--rdzv-endpoint head:99":                      "head 99",
		"--rdzv-endpoint head --master-port 98":        "head 98",
		"--rdzv-endpoint head --rdzv-backend c10d":     "head 29400",
		"--rdzv-endpoint [::1]:97 --rdzv-backend c10d": "::1 97",
	} {
		cfg, _, err := parseArgs(strings.Fields("--nnodes 2 "+flags+" app"), nil)
		require.NoError(t, err, flags)
		require.Equal(t, want, fmt.Sprint(cfg.MasterAddr, " ", cfg.MasterPort))
	}
}

func c10d(t *testing.T, nodes int) string {
	return fmt.Sprintf("--nnodes %d --rdzv-backend c10d --rdzv-endpoint localhost:%d", nodes, testjob.FreePort(t))
}

func startApp(t *testing.T, flags, mode string) *testjob.Process {
	return start(t, nil, slices.Concat([]string{distrun}, strings.Fields(flags), []string{app, mode})...)
}

func TestNodesWithoutRanksMeetAndRestart(t *testing.T) {
	dir := t.TempDir()
	inFile := "--nnodes 3 --rdzv-backend c10d --rdzv-conf store_type=file --rdzv-endpoint " + filepath.Join(dir, "meeting")
	for _, flags := range []string{c10d(t, 3), inFile} {
		var all []*testjob.Process
		for _, count := range []int{1, 2, 2} {
			all = append(all, startApp(t, fmt.Sprint(flags, " --rdzv-id 7 --max-restarts 1 -n ", count), "fail once"))
		}
		out := ""
		for _, p := range all {
			out += ends(t, p, 0)
		}
		for rank := range 5 {
			require.Contains(t, out, fmt.Sprintf("attempt 1: rank %d of 5 has 15\n", rank), flags)
		}
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestTheSameLineOnSeparateHosts(t *testing.T) {
	hosts := testjob.NewHosts(t, 3)
	words := strings.Fields(distrun + " --rdzv-backend c10d --rdzv-endpoint node2:29500 --rdzv-id 7 --nnodes 3 --nproc-per-node 2 --no-python " + app + " sum")
	all := make([]*testjob.Process, 3)
	for _, host := range []int{2, 0, 1} {
		all[host] = start(t, nil, hosts.Command(host, words...)...)
	}
	for host, first := range []int{2, 0, 4} { // the endpoint's host leads, and the others follow by name
		require.Contains(t, ends(t, all[host], 0), fmt.Sprintf("rank %d of 6 has 21\n", first))
	}
}

func TestALauncherDoesNotJoinAnotherJob(t *testing.T) {
	flags := c10d(t, 2)
	first := script(t, flags+" --rdzv-id a --rdzv-conf is_host=1", "echo running; exec sleep 100")
	script(t, flags+" --rdzv-id a --rdzv-conf is_host=0", "true")
	first.Await(t, "running")
	other := script(t, flags+" --rdzv-id b --rdzv-conf join_timeout=3", "true")
	extra := script(t, flags+" --rdzv-id a --rdzv-conf join_timeout=3", "true")
	require.Contains(t, ends(t, other, 1), `the one there has --rdzv-id "a", and this one "b"`)
	require.Contains(t, ends(t, extra, 1), "already has its 2 nodes")
}
