package shm

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/proc/linux"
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

var (
	sysfs    = os.DirFS("/sys/devices/system")
	hardware = sync.OnceValue(func() Machine { return readMachine(sysfs) })
)

func readMachine(system fs.FS) Machine {
	m := Machine{MemoryNodes: parseList(readText(system, "node", "online")).count()}
	for _, c := range readCaches(system, 0) {
		if c.level == 2 {
			m.CoreCache = c.size
		}
		m.LastCache, m.LastCacheCPUs = c.size, c.cpus.count()
	}
	return m
}

type cache struct {
	level, size int32 // the size is in KiB
	cpus        list
}

// readCaches returns a CPU's caches from the second level to the last.
func readCaches(system fs.FS, cpu int32) (caches []cache) {
	dirs, _ := fs.Glob(system, fmt.Sprintf("cpu/cpu%d/cache/index*", cpu)) // the pattern is valid
	for _, dir := range dirs {
		c := cache{
			level: number(readText(system, dir, "level")),
			size:  number(strings.TrimSuffix(readText(system, dir, "size"), "K")),
			cpus:  parseList(readText(system, dir, "shared_cpu_list")),
		}
		if c.level > 1 {
			caches = append(caches, c)
		}
	}
	slices.SortStableFunc(caches, func(a, b cache) int { return cmp.Compare(a.level, b.level) })
	return caches
}

// A domain names a set of CPUs that share a last cache or a NUMA node.
type domain uint32

const unknownDomain domain = 0

// thisDomain returns the domain that this process is pinned to.
func thisDomain() domain {
	var allowed linux.CPUSet
	if linux.Affinity(pid, &allowed) != nil {
		return unknownDomain
	}
	var cpus []int32
	for cpu, count := 0, allowed.Count(); len(cpus) < count; cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, int32(cpu))
		}
	}
	return readDomain(sysfs, cpus)
}

// readDomain returns the smallest domain that holds all of cpus, which are at least one. A
// NUMA node may have several last caches, or be a part of one.
func readDomain(system fs.FS, cpus []int32) domain {
	var candidates []list
	if caches := readCaches(system, cpus[0]); len(caches) > 0 {
		candidates = append(candidates, caches[len(caches)-1].cpus)
	}
	nodes, _ := fs.Glob(system, "node/node[0-9]*") // the pattern is valid
	for _, dir := range nodes {
		candidates = append(candidates, parseList(readText(system, dir, "cpulist")))
	}
	candidates = slices.DeleteFunc(candidates, func(l list) bool { return !l.containsAll(cpus) })
	if len(candidates) == 0 {
		return unknownDomain
	}
	smallest := slices.MinFunc(candidates, func(a, b list) int { return cmp.Compare(a.count(), b.count()) })
	// Domains are nested or apart, so their size and first CPU tell them from one another.
	return domain(smallest.count())<<16 | domain(smallest[0].first)
}

// readText returns the text of a file, or none if a container hides it.
func readText(system fs.FS, dir, name string) string {
	text, _ := fs.ReadFile(system, path.Join(dir, name))
	return strings.TrimSpace(string(text))
}

// A list is a set of CPUs or nodes, which the kernel writes as in "0-3,8".
type list []span

type span struct{ first, last int32 }

func parseList(text string) (l list) {
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		first, last, _ := strings.Cut(field, "-")
		l = append(l, span{number(first), max(number(first), number(last))})
	}
	return l
}

func (l list) count() (n int32) {
	for _, s := range l {
		n += s.last - s.first + 1
	}
	return n
}

func (l list) containsAll(members []int32) bool {
	for _, member := range members {
		if !slices.ContainsFunc(l, func(s span) bool { return s.first <= member && member <= s.last }) {
			return false
		}
	}
	return true
}

// number returns the value of a decimal number, or zero if it is not one.
func number(text string) int32 {
	n, err := strconv.ParseUint(text, 10, 24)
	if err != nil {
		return 0
	}
	return int32(n)
}
