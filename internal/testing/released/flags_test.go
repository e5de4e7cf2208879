package released

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// A line of flags.txt is a command's package, any words that precede its flags, a
// colon, and flags.
func TestReleasedFlags(t *testing.T) {
	programs := map[string]string{}
	for _, line := range readLines(t, "testdata/flags.txt") {
		command, names, _ := strings.Cut(line, ":")
		words := strings.Fields(command)
		pkg := words[0]
		if programs[pkg] == "" {
			programs[pkg] = testjob.Build(t, "./"+pkg, "-C", *root)
		}
		for name := range strings.FieldsSeq(names) {
			// Parsing stops at the last argument if not before, so nothing is started.
			args := slices.Concat(words[1:], []string{"-" + name + "=1", "-no-such-flag"})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			out, err := exec.CommandContext(ctx, programs[pkg], args...).CombinedOutput()
			cancel()
			require.Error(t, err)
			require.Regexp(t, `not defined: -no-such-flag|invalid value "1" for flag -`+name, string(out), "%s has lost -%s", command, name)
		}
	}
}
