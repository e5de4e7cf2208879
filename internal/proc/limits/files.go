package limits

import (
	"errors"
	"fmt"
	"math"
	"os"
	"syscall"
)

// A Limit is a number of things that may exist, of which some do.
type Limit struct {
	Name      string // what to raise
	Max, Used int
}

// Free returns how many more there may be.
func (l Limit) Free() int { return max(l.Max-l.Used, 0) }

// Files returns the limit on this process's descriptors. Go raises it to the hard limit
// when a program starts.
func Files() Limit {
	l := Limit{Name: "ulimit -n", Max: math.MaxInt32}
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		l.Max = int(min(limit.Cur, math.MaxInt32))
	}
	switch open, err := os.ReadDir("/proc/self/fd"); {
	case errors.Is(err, syscall.EMFILE):
		l.Used = l.Max
	case err == nil:
		l.Used = len(open) - 1 // one is the directory itself
	}
	return l
}

// OutOfFiles reports whether err says that a descriptor could not be had.
func OutOfFiles(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// FilesRemedy names the limit behind an error for which OutOfFiles holds.
func FilesRemedy(err error) string {
	if errors.Is(err, syscall.ENFILE) {
		return "this host has reached its limit of open files; raise the sysctl fs.file-max"
	}
	return fmt.Sprintf("this process may have only %d open files; raise ulimit -n", Files().Max)
}
