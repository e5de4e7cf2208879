package launched

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/proc"
)

// inInteractiveStep reports whether this process was typed into the shell of "srun --pty bash".
// That shell is one task of a step, and the other tasks will not run the same command.
func inInteractiveStep(environ []string) bool {
	if os.Getenv("SLURM_PTY_PORT") == "" {
		return false
	}
	task, _ := strconv.Atoi(os.Getenv("SLURM_TASK_PID")) // without it, all ancestors count
	if p, err := cluster.Detect(environ); task == os.Getpid() || err == nil && p.Launcher != cluster.Slurm {
		return false
	}
	for pid := range proc.Ancestors() {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // one that has ended is no shell
		if isInteractiveShell(strings.Split(strings.TrimSuffix(string(command), "\x00"), "\x00")) {
			return true
		}
		if pid == task {
			break
		}
	}
	return false
}

var (
	shells           = strings.Fields("sh ash bash dash ksh mksh zsh csh tcsh fish")
	optionsWithValue = strings.Fields("--rcfile --init-file -o +o -O +O")
)

// isInteractiveShell reports whether args are those of a shell with no script and no command.
func isInteractiveShell(args []string) bool {
	name := strings.TrimPrefix(filepath.Base(args[0]), "-") // a login shell has that sign
	if !slices.Contains(shells, name) {
		return false
	}
	for i, arg := range args[1:] {
		isOption := strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "+")
		if !isOption && !slices.Contains(optionsWithValue, args[i]) {
			return false
		}
	}
	return true
}
