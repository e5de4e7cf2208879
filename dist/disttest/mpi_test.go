package disttest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestRunMPIWithAndWithoutALauncher(t *testing.T) {
	s, mpirun := suite(testjob.BuildTests(t, "./testdata/suite")), testjob.Launchers(t)[0]
	for processes, l := range map[int]testjob.Launcher{1: alone, 4: mpirun} {
		requireOutcomes(t, l.MustRun(t, s.job(processes, "-test.run=CommSizes|CommIsChecked")), processes, map[string]string{"PASS": "CommSizes CommIsChecked"})

		// mpirun may end the other ranks as soon as one has exited with a failure.
		r := l.Run(t, s.job(processes, "-test.run=CommWrong|CommGoesOn"))
		require.NotZero(t, r.ExitCode)
		requireMatches(t, r.Output, "after the last call", "--- FAIL: TestCommWrongAnswer", `rank 2 \(.+\) failed`, "--- PASS: TestCommGoesOn")

		job := s.job(processes, "-test.run=Stranded", "-test.v=false")
		r = l.Run(t, job)
		require.NotZero(t, r.ExitCode)
		before, _, found := strings.Cut(r.Output, "before the barrier")
		require.True(t, found, r.Output)
		require.Less(t, strings.Count(before, "\n"), 20, r.Output)
		require.NotContains(t, r.Output, "goroutine ")
	}
	requireOutcomes(t, testjob.Direct.MustRun(t, s.job(2, "-test.run=CommGoesOn")), 2, map[string]string{"SKIP": "CommGoesOn"})
}
