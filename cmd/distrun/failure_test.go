package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/proc"
)

func TestFirstFailureStopsTheRest(t *testing.T) {
	out := ends(t, script(t, "-n 3 --grace 1s", `
		case $RANK in 0) trap 'echo saved; exit 9' TERM;; 2) trap '' TERM;; esac
		sleep 100 & echo pid $$ pid $!
		`+gather+`[ $RANK = 1 ] && exit 3; wait`), 3)
	require.Contains(t, out, "saved\n")
	require.True(t, strings.HasSuffix(out, fmt.Sprintf("distrun: rank 1 (%s) exited with code 3\n", proc.Hostname())), out)
	requireGone(t, out, 6)
}

func TestGraceReachesARankBehindAShell(t *testing.T) {
	// The outer shell dies of TERM at once.
	out := ends(t, script(t, "-n 2 --grace 1m", `sh -c 'trap "sleep 0.3; echo saved; exit" TERM
		`+gather+`while [ $RANK = 0 ]; do sleep 0.05 & wait; done'; exit 4`), 4)
	require.Contains(t, out, "saved\n")
}

func TestSignalSetsTheExitCode(t *testing.T) {
	out := ends(t, script(t, "-n 2", `[ $RANK = 1 ] && kill -KILL $$; sleep 100`), 137)
	require.Regexp(t, `rank 1 \(.+\) was ended by SIGKILL \(killed\), as when memory runs out`, out)
}

func TestCauseIsNotThePeerThatLostIt(t *testing.T) {
	out := ends(t, start(t, nil, distrun, "-n", "3", app, "slow exit"), 42)
	require.Contains(t, out, "distrun: rank 2 ")
}

func TestRestarts(t *testing.T) {
	out := ends(t, start(t, nil, distrun, "-n", "3", "--max-restarts", "2", app, "fail once"), 0)
	require.Regexp(t, `distrun: rank 2 \(.+\) exited with code 1: a bad batch\ndistrun: restart 1 of 2\n`, out)
	require.Equal(t, 3, strings.Count(out, " has 6\n"), out)
	require.Equal(t, 3, strings.Count(out, "attempt 1: "), out)
	require.Equal(t, 1, strings.Count(out, "OMP_NUM_THREADS"), out)

	out = ends(t, script(t, "--max-restarts 2", `echo try $TORCHELASTIC_RESTART_COUNT; exit 5`), 5)
	require.Regexp(t, `(?s)^try 0\n.*try 1\n.*try 2\n[^\n]*code 5\n$`, out)
}

func TestNoRankOutlivesKill9(t *testing.T) {
	p := script(t, "-n 3", `trap '' TERM HUP; sh -c 'sleep 100 & echo pid $$ pid $!; wait' & echo pid $$; wait`)
	require.Eventually(t, func() bool { return strings.Count(p.Output(), "pid") == 9 }, patience, tick)
	require.NoError(t, p.Kill())
	requireGone(t, p.Wait(t).Output, 9)
}

func TestChildrenEndWithTheJob(t *testing.T) {
	out := ends(t, script(t, "", `sleep 100 & echo pid $!; (sleep 0.1; echo late) &`), 0)
	require.Contains(t, out, "late\n")
	requireGone(t, out, 1)
}

func TestDaemonDoesNotHoldTheJob(t *testing.T) {
	// It keeps the rank's output open until the test's folder is removed.
	out := ends(t, script(t, "", `setsid sh -c 'touch $DIR/up; while [ -d $DIR ]; do sleep 0.1; done' &
		until [ -e $DIR/up ]; do sleep 0.02; done; printf last`), 0)
	require.Equal(t, "last", out)
}
