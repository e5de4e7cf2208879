package main

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/bench/results"
)

// field returns the value after "name:" in a file of /proc, or "".
func field(path, name string) string {
	text, _ := os.ReadFile(path) // what cannot be read is not known
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// availableMemory returns the bytes that this node, or this container, can still give.
func availableMemory() int {
	available, err := results.ParseSize(field("/proc/meminfo", "MemAvailable"))
	if err != nil {
		available = math.MaxInt
	}
	for group := filepath.Join("/", strings.TrimPrefix(field("/proc/self/cgroup", "0"), ":")); ; group = filepath.Dir(group) {
		text, _ := os.ReadFile(filepath.Join("/sys/fs/cgroup", group, "memory.max")) // then there is no limit
		if limit, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			available = min(available, limit)
		}
		if group == "/" {
			return available
		}
	}
}

// largestCache returns its size in bytes, or a guess.
func largestCache() int {
	largest := 0
	paths, _ := filepath.Glob("/sys/devices/system/cpu/cpu0/cache/index*/size") // the pattern is valid
	for _, path := range paths {
		text, _ := os.ReadFile(path) // what cannot be read counts as 0
		size, _ := results.ParseSize(string(text))
		largest = max(largest, size)
	}
	if largest == 0 {
		return 64 << 20
	}
	return largest
}

// peakMemory returns the most bytes that this process has had resident.
func peakMemory() int {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // it fails only on bad arguments
	return int(usage.Maxrss) << 10
}
