package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

const module = "github.com/lockstep/lockstep"

func run(t *testing.T, dir string, env []string, words ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%v: %s", words, &stderr)
	return strings.TrimSpace(string(out))
}

// buildOutside builds this example as a user's own module, after the command depend has made
// it depend on this one.
func buildOutside(t *testing.T, env []string, depend ...string) string {
	t.Helper()
	dir := t.TempDir()
	source, err := os.ReadFile("main.go")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), source, 0o600))
	// The checkout's sums vouch for the dependencies, so no server has to.
	sums, err := os.ReadFile("../../go.sum")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.sum"), sums, 0o600))

	// Any use of an MPI header would find this one first.
	headers := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(headers, "mpi.h"), []byte("#error the build must need no mpi.h\n"), 0o600))
	env = append(env, "GOWORK=off", "GOFLAGS=-mod=mod -modcacherw -buildvcs=false", "CGO_CPPFLAGS=-I"+headers)

	run(t, dir, env, "go", "mod", "init", "example.com/app")
	run(t, dir, env, depend...)
	run(t, dir, env, "go", "build", "-o", "app")
	app := filepath.Join(dir, "app")
	require.NotRegexp(t, "testify|rapid|gonum", run(t, dir, env, "go", "version", "-m", app))
	require.NotContains(t, run(t, dir, nil, "ldd", app), "mpi")
	return app
}

func requireGreets(t *testing.T, app string) {
	t.Helper()
	require.Equal(t, "hello from rank 0 of 1\nsum over all ranks: [1 0]", run(t, "", nil, app))
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		out := l.MustRun(t, testjob.Job{Ranks: 4, Command: []string{app}})
		for _, line := range []string{"rank 0 of 4", "rank 1 of 4", "rank 2 of 4", "rank 3 of 4", "sum over all ranks: [4 6]"} {
			require.Equal(t, 1, strings.Count(out, line+"\n"), out)
		}
	})
}

func TestOutsideModuleByReplace(t *testing.T) {
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	requireGreets(t, buildOutside(t, nil, "go", "mod", "edit", "-require="+module+"@v0.0.0", "-replace="+module+"="+checkout))
}

func TestOutsideModuleFromGit(t *testing.T) {
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	repository := t.TempDir()
	run(t, "", nil, "git", "init", "--quiet", "--bare", repository)
	git := []string{"GIT_DIR=" + repository, "GIT_WORK_TREE=" + checkout}
	run(t, checkout, git, "git", "-c", "core.excludesFile=", "add", "--all") // a user may ignore every dist/
	run(t, checkout, git, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "--quiet", "-m", "snapshot")

	// Git takes the module's URL for the local one, and the dependencies come from the
	// module cache, so nothing leaves this machine.
	requireGreets(t, buildOutside(t, []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module, "GOSUMDB=off", "GOMODCACHE=" + t.TempDir(),
		"GOPROXY=file://" + run(t, "", nil, "go", "env", "GOMODCACHE") + "/cache/download",
	}, "go", "mod", "edit", "-require="+module+"@"+run(t, "", git, "git", "rev-parse", "HEAD")))
}
