package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A Process is one of this host's, as /proc shows it.
type Process struct {
	PID, Parent int
	User        int // the effective one
	Name        string
}

// Processes returns all that this process can see, by id.
func Processes() (map[int]Process, error) {
	entries, err := os.ReadDir("/proc")
	all := map[int]Process{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if p, exists := readProcess(pid); exists {
			all[pid] = p
		}
	}
	return all, err
}

func readProcess(pid int) (p Process, exists bool) {
	p = Process{PID: pid, User: -1}
	text, err := os.ReadFile(p.path("status"))
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, ":")
		switch key {
		case "Name":
			p.Name = strings.TrimSpace(value)
		case "PPid":
			_, err = fmt.Sscan(value, &p.Parent)
		case "Uid":
			_, err = fmt.Sscan(value, new(int), &p.User)
		}
	}
	return p, err == nil
}

func (p Process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p.PID, name) }

// Sockets returns the inodes of p's sockets. It returns none for a process that has ended
// or may not be inspected.
func (p Process) Sockets() (inodes []string) {
	files, _ := os.ReadDir(p.path("fd"))
	for _, f := range files {
		target, _ := os.Readlink(p.path("fd/" + f.Name()))
		if inode, ok := strings.CutPrefix(target, "socket:["); ok {
			inodes = append(inodes, strings.TrimSuffix(inode, "]"))
		}
	}
	return inodes
}

// Getenv returns a variable of the environment in which p started, or "".
func (p Process) Getenv(name string) string {
	environ, _ := os.ReadFile(p.path("environ"))
	for entry := range strings.SplitSeq(string(environ), "\x00") {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// InOtherNetwork reports whether p is known to be in another network namespace than this process.
func (p Process) InOtherNetwork() bool {
	own, _ := os.Readlink("/proc/self/ns/net")
	other, err := os.Readlink(p.path("ns/net"))
	return err == nil && other != own
}
