package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Whichever step runs out of files, the job works or the launcher names the limit.
func TestTheLimitOnOpenFilesIsNamed(t *testing.T) {
	t.Parallel()
	failed := map[int]bool{}
	for _, limit := range []int{16, 32, 40, 42, 44, 46, 48, 50, 52, 56, 256} {
		r := shell(t, fmt.Sprintf("ulimit -n %d; exec $DISTRUN -n 8 %s sum", limit, app)).Wait(t)
		failed[limit] = r.ExitCode != 0
		if failed[limit] {
			require.Regexp(t, fmt.Sprintf(`distrun: .*may have (only )?%d\b.*raise ulimit -n`, limit), r.Output)
			require.NotContains(t, r.Output, "never came")
		} else {
			require.Equal(t, 8, strings.Count(r.Output, " of 8 has 36\n"), r.Output)
		}
	}
	require.True(t, failed[48] && !failed[256], failed)
}

func TestTooManyRanksStartNone(t *testing.T) {
	mark := filepath.Join(t.TempDir(), "started")
	require.Regexp(t, `300000; give 1 to \d+, the most that a job can have`, ends(t, start(t, nil, distrun, "-n", "300000", "touch", mark), 2))
	require.Regexp(t, `at least \d+ open files for 500 ranks, and may have 1024; raise ulimit -n`, ends(t, shell(t, "ulimit -n 1024; $DISTRUN -n 500 touch "+mark), 1))
	require.NoFileExists(t, mark)
}

func TestTheLimitOnProcessesIsNamed(t *testing.T) {
	program := distrun
	if os.Getuid() == 0 { // whom the limit does not bind
		program = "setpriv --reuid 54321 --inh-caps +dac_override --ambient-caps +dac_override " + distrun
	}
	out := ends(t, shell(t, "ulimit -u 2000; exec "+program+" -n 1500 true"), 1)
	require.Regexp(t, "1500 ranks need at least 3000 processes and threads, and ulimit -u is 2000", out)
}
