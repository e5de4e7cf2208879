package dist_test

import (
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestFloatSumsOnFiveHostsHaveTheReleasedBits(t *testing.T) {
	released, err := os.ReadFile("testdata/foldsums/released.txt")
	require.NoError(t, err)
	sums := regexp.MustCompile(`(?m)^sums: .*$`)
	want := sums.FindAllString(string(released), -1)
	require.NotEmpty(t, want)

	hosts := testjob.NewHosts(t, 5)
	for _, w := range []way{overTCP, overOpenMPI, overGloo, overUCC} {
		t.Run(w.name, func(t *testing.T) {
			if w.backend != "tcp" { // the order is our code's, and not a library's
				testjob.OnlyInCI(t)
			}
			l, job := w.prepare(t, func(tags ...string) string { return testjob.Build(t, "./testdata/foldsums", tags...) })
			job.Ranks, job.Timeout = 9, 5*time.Minute
			out := l.MustRun(t, job.On(hosts, 0, 0, 0, 1, 2, 2, 3, 4, 4))
			require.Contains(t, out, "backend "+w.backend+" on 5 nodes\n")
			require.Equal(t, want, sums.FindAllString(out, -1))
		})
	}
}
