package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var quiet = []string{"OMP_NUM_THREADS=1", "GOMAXPROCS=1"}

func TestLinesStayWhole(t *testing.T) {
	out := ends(t, script(t, "-n 3 --tag-output", `printf "start$RANK "; `+gather+`echo end$RANK; echo
		head -c 1000000 /dev/zero | tr '\0' $RANK; echo; echo error$RANK >&2; printf open$RANK`, quiet...), 0)
	for rank := range 3 {
		tag := fmt.Sprintf("[%d] ", rank)
		lines := slices.DeleteFunc(slices.Collect(strings.Lines(out)), func(line string) bool { return !strings.HasPrefix(line, tag) })
		want := "[R] startR endR\n[R] \n[R] " + strings.Repeat("R", 1000000) + "\n[R] errorR\n[R] openR\n"
		require.True(t, strings.ReplaceAll(want, "R", fmt.Sprint(rank)) == strings.Join(lines, ""), "rank %d: %.80q", rank, lines)
	}
	require.Equal(t, 15, strings.Count(out, "\n"))
	require.Equal(t, "a\na\n", ends(t, script(t, "-n 2", "printf a", quiet...), 0))
}

func TestStreamsAndBinaryData(t *testing.T) {
	// 20 MB without a line end is more than a relay holds back.
	ends(t, shell(t, `cd $DIR; { head -c 99999 /dev/urandom; head -c 20000000 /dev/zero; } >in
		$DISTRUN -n 2 sh -c 'cat; echo e$RANK >&2' <in >out 2>err && cmp in out && grep -qx e0 err && grep -qx e1 err`), 0)
}

func TestLogDir(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "logs")
	for range 2 { // a new job replaces the files, and a restart adds to them
		out := ends(t, script(t, "-n 2 --max-restarts 1 --log-dir "+dir, `echo out$RANK; echo err$RANK >&2
			DIR=$DIR/$TORCHELASTIC_RESTART_COUNT; mkdir -p $DIR; `+gather+`exit $RANK`), 1)
		require.Contains(t, out, "its output is in "+filepath.Join(dir, "rank-1.log"))
		require.NotContains(t, out, "out0")
		for rank := range 2 {
			log, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("rank-%d.log", rank)))
			require.NoError(t, err)
			require.Equal(t, strings.Repeat(fmt.Sprintf("out%d\nerr%[1]d\n", rank), 2), string(log))
		}
	}
	require.Contains(t, ends(t, script(t, "--log-dir /dev/null/logs", "true"), 1), "cannot make the folder")
}

func TestOutputThatCannotBeWritten(t *testing.T) {
	require.Contains(t, ends(t, shell(t, `$DISTRUN -n 2 yes | head -n 1`), 141), "was ended by SIGPIPE")

	out := ends(t, shell(t, `$DISTRUN sh -c 'seq 100000; echo finished >&2' >/dev/full`), 1)
	require.Contains(t, out, "finished\ndistrun: the ranks finished, but some of their output is lost")
}

func TestSlowReaderGetsEverything(t *testing.T) {
	require.Equal(t, "20000\n", ends(t, shell(t, `$DISTRUN seq 20000 | { sleep 0.3; wc -l; }`), 0))
}
