package gpu_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestTheBundleOnAMachineWithOnlyAWheel(t *testing.T) {
	testjob.OnlyInCI(t)
	bundle := t.TempDir()
	testjob.Launcher{}.MustRun(t, testjob.Job{Command: []string{"../../scripts/test-gpu", "--build", bundle}, Timeout: 10 * time.Minute})
	programs, err := os.Stat(filepath.Join(bundle, "programs.tar.gz"))
	require.NoError(t, err)
	require.Less(t, programs.Size(), int64(39<<20))

	double, packages := gpudouble.Build(t), t.TempDir()
	library := filepath.Join(packages, "nvidia/nccl/lib/libnccl.so.2")
	require.NoError(t, os.MkdirAll(filepath.Dir(library), 0o700))
	require.NoError(t, os.Symlink(string(double), library))
	env := slices.DeleteFunc(double.Env(t, 2), func(v string) bool { return strings.HasPrefix(v, "LOCKSTEP_NCCL_LIBRARY=") })
	env = append(env, "PYTHONPATH="+packages, "PATH=/usr/bin:/bin", "ROUNDS=1", "SIZES=8 4096", "CALLS=3")

	script := testjob.Launcher{}.Start(t, testjob.Job{Command: []string{filepath.Join(bundle, "test-gpu")}, Env: env, Timeout: 8 * time.Minute})
	script.Await(t, "      PASS: Test")
	require.NotContains(t, script.Output(), "ok    conformance")
	result := script.Wait(t)
	require.Zero(t, result.ExitCode, result.Output)
	require.Contains(t, result.Output, "using the NCCL of a Python wheel: "+library)
	require.Equal(t, 5, strings.Count(result.Output, "\nok    "), result.Output)
	require.Regexp(t, `\n +4096( +[0-9.]+){5} \n`, result.Output)
}
