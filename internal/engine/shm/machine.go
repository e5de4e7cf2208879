package shm

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/settings/env"
)

// A Machine is what Tune needs to know of a node. Cores may differ, so all members
// of a group use the Machine of one of them. It holds no pointers, and travels as
// bytes. Zero stands for what is not known.
type Machine struct {
	CoreCache     int32 // KiB in the second level
	LastCache     int32 // KiB in the last level
	LastCacheCPUs int32 // how many share that
	MemoryNodes   int32
	NoSingleCopy  bool // the user forbids process_vm_readv
}

// ThisMachine describes the node that this process runs on.
func ThisMachine() Machine {
	m := hardware()
	m.NoSingleCopy = env.SingleCopy.Off()
	return m
}

var hardware = sync.OnceValue(func() Machine { return readMachine(os.DirFS("/sys/devices/system")) })

func readMachine(system fs.FS) Machine {
	read := func(dir, name string) string {
		text, _ := fs.ReadFile(system, path.Join(dir, name)) // a container may hide it
		return strings.TrimSpace(string(text))
	}
	m := Machine{MemoryNodes: countList(read("node", "online"))}
	caches, _ := fs.Glob(system, "cpu/cpu0/cache/index*") // the pattern is valid
	var highest int32
	for _, dir := range caches {
		level, size := number(read(dir, "level")), number(strings.TrimSuffix(read(dir, "size"), "K"))
		if level == 2 {
			m.CoreCache = size
		}
		if level > max(highest, 1) {
			highest, m.LastCache, m.LastCacheCPUs = level, size, countList(read(dir, "shared_cpu_list"))
		}
	}
	return m
}

// countList counts the members of a list such as "0-3,8".
func countList(list string) (n int32) {
	for span := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		n++
		if first, last, ok := strings.Cut(span, "-"); ok {
			n += max(number(last)-number(first), 0)
		}
	}
	return n
}

// number returns the value of a decimal number, or zero if it is not one.
func number(text string) int32 {
	n, err := strconv.ParseUint(text, 10, 24)
	if err != nil {
		return 0
	}
	return int32(n)
}
