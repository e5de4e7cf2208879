package launcher

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A group is a process group whose leader has ended.
type group struct {
	id     int
	member string // the pid of one that lived at the last look
}

// lives reports whether the group has a member other than zombies, which stay for
// ever in a container whose first process reaps none.
func (g *group) lives() bool {
	if unix.Kill(-g.id, 0) != nil {
		return false
	}
	if g.member != "" && g.has(g.member) {
		return true
	}
	for range 2 { // a member may fork and exit during one pass
		entries, err := os.ReadDir("/proc")
		if err != nil {
			return true
		}
		if i := slices.IndexFunc(entries, func(e os.DirEntry) bool { return g.has(e.Name()) }); i >= 0 {
			g.member = entries[i].Name()
			return true
		}
	}
	return false
}

// has reads "pid (name) state ...", where the name may hold anything.
func (g *group) has(pid string) bool {
	const state, threads = 0, 17
	number, err := strconv.Atoi(pid)
	if err != nil {
		return false
	}
	if id, err := unix.Getpgid(number); err != nil || id != g.id {
		return false
	}
	stat, _ := os.ReadFile("/proc/" + pid + "/stat") // empty if it has just gone
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	return len(fields) > threads && (fields[state] != "Z" || fields[threads] != "1")
}
