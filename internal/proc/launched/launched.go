package launched

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/dist/cluster"
)

// Find returns this process's placement. It first unsets the variables that were meant for
// another process, since MPI and subprocesses would read them too.
func Find() (cluster.Placement, error) {
	foreign, parent := foreignVariables()
	for _, key := range foreign {
		_ = os.Unsetenv(key) // the name came from the environment, and so is valid
	}
	p, err := cluster.Detect(os.Environ())
	if parent != 0 && err == nil && p.Launcher == cluster.None {
		slog.Warn(fmt.Sprintf("lockstep: this process runs alone: the place in its environment is that of pid %d, a rank that has joined its job; "+
			"to avoid this notice, start it with cmd.Env = cluster.Clean(os.Environ())", parent))
	}
	return p, err
}

// Peek returns what Find would, and changes nothing.
func Peek() (cluster.Placement, error) {
	foreign, _ := foreignVariables()
	return cluster.Detect(without(os.Environ(), foreign))
}

// foreignVariables returns the names of the variables that were meant for another process.
// parent is the id of the rank that holds some of them, or 0.
func foreignVariables() (foreign []string, parent int) {
	environ := os.Environ()
	foreign, parent = heldByParent(environ)
	environ = without(environ, foreign)
	if inInteractiveStep(environ) {
		entries := byFamily(environ)
		foreign = append(foreign, keysOf(slices.Concat(entries[slurm], entries[pmi], entries[pmix]))...)
	}
	return foreign, parent
}

func keyOf(entry string) string {
	key, _, _ := strings.Cut(entry, "=")
	return key
}

func keysOf(entries []string) (keys []string) {
	for _, entry := range entries {
		keys = append(keys, keyOf(entry))
	}
	return keys
}

func without(environ, keys []string) []string {
	return slices.DeleteFunc(environ, func(entry string) bool { return slices.Contains(keys, keyOf(entry)) })
}
