package proc

import (
	"bytes"
	"fmt"
	"iter"
	"os"
	"strconv"
)

// Ancestors yields the ids of this process's parent, its parent, and so on, as far as /proc shows them.
func Ancestors() iter.Seq[int] {
	return func(yield func(int) bool) {
		for pid := os.Getppid(); pid > 0 && yield(pid); {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // one that has ended has no parent
			pid = parentIn(stat)
		}
	}
}

// parentIn reads "pid (name) state parent ...", where the name may hold anything.
// It returns 0 if there is no parent.
func parentIn(stat []byte) int {
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 2 {
		return 0
	}
	parent, err := strconv.ParseUint(string(fields[1]), 10, 31)
	if err != nil {
		return 0
	}
	return int(parent)
}
