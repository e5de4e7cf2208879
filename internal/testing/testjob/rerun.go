package testjob

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

const rankVariable = "LOCKSTEP_TEST_RANK_OF"

// IsRank reports whether this process is a rank of a job made by Self.
func IsRank() bool { return os.Getenv(rankVariable) != "" }

// Self returns a job whose ranks each run the current test again, with IsRank
// true. Call it above any subtest that the ranks would not reach.
func Self(t testing.TB, ranks int, env ...string) Job {
	t.Helper()
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	return Job{
		Ranks:   ranks,
		Command: []string{program, "-test.run=" + pattern},
		Env:     append([]string{rankVariable + "=" + t.Name()}, env...),
	}
}
