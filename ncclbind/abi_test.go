package ncclbind_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/native/dl"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// installed returns the file that matches pattern in the conda prefix with NCCL.
func installed(t *testing.T, pattern string) string {
	t.Helper()
	prefix := os.Getenv("LOCKSTEP_TEST_NCCL")
	paths, _ := filepath.Glob(filepath.Join(prefix, pattern))
	if prefix == "" || paths == nil {
		testjob.Unavailable(t, "LOCKSTEP_TEST_NCCL is not a conda prefix with "+pattern+
			"; install nccl, cuda-cudart-dev_linux-64, cuda-driver-dev_linux-64 and cuda-crt-dev_linux-64")
	}
	return paths[0]
}

func realNCCL(t *testing.T) string   { return installed(t, "lib/libnccl.so.2") }
func driverStub(t *testing.T) string { return installed(t, "targets/*/lib/stubs/libcuda.so") }

func describeABI(t *testing.T, flags ...string) string {
	program := filepath.Join(t.TempDir(), "abi")
	out, err := exec.CommandContext(t.Context(), "cc", append(flags, "-o", program, "testdata/abi.c")...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	out, err = exec.CommandContext(t.Context(), program).Output()
	require.NoError(t, err)
	return string(out)
}

func TestABIMatchesTheRealHeaders(t *testing.T) {
	theirs := describeABI(t, "-DLOCKSTEP_VENDOR_HEADERS",
		"-I", filepath.Dir(installed(t, "include/nccl.h")), "-I", filepath.Dir(installed(t, "targets/*/include/cuda.h")))
	// CUDA 13 renames these two. Their prototypes are the same, and older drivers have only the old names.
	theirs = regexp.MustCompile(`(symbol (cuDeviceGetUuid|cuEventElapsedTime) \w+)_v2\n`).ReplaceAllString(theirs, "$1\n")
	require.Equal(t, theirs, describeABI(t))
	require.Contains(t, theirs, "sizeof(ncclUniqueId) = 128\n")

	symbols := regexp.MustCompile(`symbol (\w+)`).FindAllStringSubmatch(theirs, -1)
	require.Greater(t, len(symbols), 40)
	for prefix, path := range map[string]string{"nccl": realNCCL(t), "cu": driverStub(t)} {
		lib, err := dl.Open(path)
		require.NoError(t, err)
		for _, s := range symbols {
			if strings.HasPrefix(s[1], prefix) {
				require.NotZero(t, lib.Symbol(s[1]), "%s lacks %s", path, s[1])
			}
		}
		require.NoError(t, lib.Close())
	}
}
