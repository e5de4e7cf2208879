package dist_test

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// A tally is a library that, preloaded into ranks, counts the bytes that each of their
// other libraries writes to sockets. It shows which backend carries the data without
// asking dist.
type tally string

func buildTally(t *testing.T) tally {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tally.so")
	out, err := exec.CommandContext(t.Context(), "gcc", "-O2", "-shared", "-fPIC", "-o", path, "testdata/tally.c").CombinedOutput()
	require.NoError(t, err, string(out))
	return tally(path)
}

// watch returns job with its bytes counted in folder. It has MPI use sockets within a
// host too, and keeps Open MPI from loading a UCX.
func (library tally) watch(job testjob.Job, folder string) testjob.Job {
	job.Command = slices.Concat([]string{"env", "LD_PRELOAD=" + string(library)}, job.Command)
	job.Env = slices.Concat(job.Env, []string{
		"TALLY=" + folder, "LOCKSTEP_TEST_UCC=" + os.Getenv("LOCKSTEP_TEST_UCC"),
		"UCX_TLS=tcp", "OMPI_MCA_btl=tcp,self", "OMPI_MCA_pml=ob1", "OMPI_MCA_osc=^ucx",
	})
	return job
}

// carried returns the bytes that each backend's libraries have sent.
func carried(t *testing.T, folder string) map[string]int64 {
	t.Helper()
	files, err := os.ReadDir(folder)
	require.NoError(t, err)
	ucc := os.Getenv("LOCKSTEP_TEST_UCC")
	bytes := map[string]int64{}
	for _, file := range files {
		count, err := os.ReadFile(filepath.Join(folder, file.Name()))
		require.NoError(t, err)
		if len(count) == 0 { // a rank is just making it
			continue
		}
		path := strings.ReplaceAll(file.Name(), "+", "/")
		switch name := filepath.Base(path); {
		case strings.HasPrefix(name, "libgloo"):
			path = "gloo"
		case ucc != "" && strings.HasPrefix(path, ucc): // its UCX
			path = "ucc"
		case slices.ContainsFunc([]string{"mca_btl_tcp", "libopen-pal", "libmpi", "libucs", "libfabric"},
			func(prefix string) bool { return strings.HasPrefix(name, prefix) }):
			path = "mpi"
		}
		bytes[path] += int64(binary.NativeEndian.Uint64(count))
	}
	return bytes
}
