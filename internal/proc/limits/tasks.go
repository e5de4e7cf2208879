package limits

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/cgroup"
)

// Tasks returns the limit on processes and threads that leaves the least room. Limits
// that cannot be read count as none.
func Tasks() Limit {
	all := []Limit{{Max: math.MaxInt32}}
	for _, dir := range cgroup.Directories("pids") {
		if most, ok := number(filepath.Join(dir, "pids.max")); ok {
			used, _ := number(filepath.Join(dir, "pids.current"))
			all = append(all, Limit{"pids.max of the cgroup " + dir, most, used})
		}
	}
	var limit unix.Rlimit
	if !exempt() && unix.Getrlimit(unix.RLIMIT_NPROC, &limit) == nil && limit.Cur < math.MaxInt32 {
		all = append(all, Limit{"ulimit -u", int(limit.Cur), tasksOfUser()})
	}
	for _, name := range []string{"pid_max", "threads-max"} {
		if most, ok := number("/proc/sys/kernel/" + name); ok {
			all = append(all, Limit{Name: "the sysctl kernel." + name, Max: most})
		}
	}
	return slices.MinFunc(all, func(a, b Limit) int { return a.Free() - b.Free() })
}

// exempt reports whether ulimit -u may not bind this process, as it does not bind root.
func exempt() bool { return os.Getuid() == 0 }

// tasksOfUser counts this user's threads, as far as /proc shows them.
func tasksOfUser() (count int) {
	processes, _ := filepath.Glob("/proc/[0-9]*/task") // the pattern is valid
	for _, dir := range processes {
		var info unix.Stat_t
		if unix.Stat(dir, &info) == nil && int(info.Uid) == os.Getuid() {
			count += int(info.Nlink) - 2 // a directory has two links, and one for each directory in it
		}
	}
	return count
}

// RefusedTasks returns how often this process's cgroups have refused a process or a thread.
func RefusedTasks() (count int) {
	for _, dir := range cgroup.Directories("pids") {
		n, _ := number(filepath.Join(dir, "pids.events"))
		count += n
	}
	return count
}

// number reads a file whose last word is a number.
func number(path string) (int, bool) {
	content, _ := os.ReadFile(path) // empty is no number
	text := strings.TrimSpace(string(content))
	n, err := strconv.Atoi(text[strings.LastIndexByte(text, ' ')+1:])
	return n, err == nil
}
