package cgroup

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

const (
	mountV2 = "46 36 0:42 / /cg rw shared:1 - cgroup2 cgroup2 rw\n"
	mountV1 = "39 36 0:35 / /set rw - cgroup cgroup rw,cpuset\n37 36 0:33 /pod /my\\040cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
)

func TestQuotasInFiles(t *testing.T) {
	type files = map[string]string
	type quota struct {
		dir  string
		cpus float64
	}
	for name, c := range map[string]struct {
		own   string
		files files
		want  []quota
	}{
		"none":           {"0::/a\n", files{"cg/a/cpu.max": "max 100000\n"}, nil},
		"in a container": {"0::/\n", files{"cg/cpu.max": "150000 100000\n"}, []quota{{"cg", 1.5}}},
		"outside it":     {"0::/../a\n", files{"cg/cpu.max": "150000 100000\n"}, nil},
		"ancestors": {
			"0::/a/b/c:d\n", files{"cg/a/cpu.max": "4 1", "cg/a/b/cpu.max": "8 1", "cg/a/b/c:d/cpu.max": "1 2"},
			[]quota{{"cg/a", 4}, {"cg/a/b/c:d", 0.5}},
		},
		"too many": {
			"0::/a/a/a/a", files{"cg/cpu.max": "5 1", "cg/a/cpu.max": "4 1", "cg/a/a/cpu.max": "3 1", "cg/a/a/a/cpu.max": "2 1", "cg/a/a/a/a/cpu.max": "1 1"},
			[]quota{{"cg/a", 4}, {"cg/a/a", 3}, {"cg/a/a/a", 2}, {"cg/a/a/a/a", 1}},
		},
		"v1, mounted from below its root": {
			"3:cpuset:/\n2:cpu,cpuacct:/pod/a\n0::/\n",
			files{
				"my cpu/cpu.cfs_quota_us": "200000\n", "my cpu/cpu.cfs_period_us": "100000\n", "cg/cpu.max": "1 1",
				"my cpu/a/cpu.cfs_quota_us": "-1\n", "my cpu/a/cpu.cfs_period_us": "100000\n",
			},
			[]quota{{"my cpu", 2}},
		},
		"v1, beside the mount": {"2:cpu:/pod2", files{"my cpu/cpu.cfs_quota_us": "1", "my cpu/cpu.cfs_period_us": "1"}, nil},
	} {
		root := t.TempDir()
		c.files["proc/self/cgroup"], c.files["proc/self/mountinfo"] = c.own, mountV1+mountV2
		for file, text := range c.files {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, file)), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(root, file), []byte(text), 0o600))
		}
		var want Quotas
		for i, q := range c.want {
			want[i] = Quota{inode(os.DirFS(root), q.dir), q.cpus}
			require.NotZero(t, want[i].Cgroup)
		}
		require.Equal(t, want, read(os.DirFS(root)), name)
	}
}

func TestQuotaOfARealCgroup(t *testing.T) {
	const variable = "LOCKSTEP_TEST_CGROUP"
	if dir := os.Getenv(variable); dir != "" {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(os.Getpid())), 0o600))
		fmt.Println(Own())
		return
	}
	list, err := os.ReadFile("/proc/self/cgroup")
	require.NoError(t, err)
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	own, v1 := findCgroup(string(list), "cpu")
	dirs := directories(string(mounts), own, "cpu", v1)
	if dirs == nil {
		t.Skip("no cgroup file system is mounted")
	}
	parent := fmt.Sprintf("/%s/lockstep-test-%d", dirs[len(dirs)-1], os.Getpid())
	child := filepath.Join(parent, "child")
	for _, dir := range []string{parent, child} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Skip("this user cannot make a cgroup:", err)
		}
		t.Cleanup(func() { require.NoError(t, os.Remove(dir)) })
	}
	file := map[bool]string{true: "cpu.cfs_quota_us", false: "cpu.max"}[v1]
	if err := os.WriteFile(filepath.Join(parent, file), []byte("25000"), 0o600); err != nil {
		t.Skip("a cgroup made here has no CPU controller:", err)
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"="+child)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), fmt.Sprint(Quota{inode(os.DirFS(parent), "."), 0.25}))
}

func FuzzRead(f *testing.F) {
	f.Add("0::/a\n", mountV2, "150000 100000\n")
	f.Add("2:cpu:/pod/a\n", mountV1, "5")
	f.Add("0::/../a", "1 2 3 - cgroup2", "1 0")
	f.Fuzz(func(t *testing.T, own, mounts, limit string) {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(own)}, "proc/self/mountinfo": {Data: []byte(mounts)}}
		for _, file := range []string{"cg/cpu.max", "cg/a/cpu.max", "my cpu/cpu.cfs_quota_us", "my cpu/cpu.cfs_period_us"} {
			root[file] = &fstest.MapFile{Data: []byte(limit)}
		}
		require.Positive(t, parseLimit(limit))
		outer := math.Inf(1)
		for _, q := range read(root) {
			require.True(t, q.CPUs == 0 || q.CPUs > 0 && q.CPUs < outer)
			outer = q.CPUs
		}
	})
}
