package cgroup

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A Quota is the CPU time that all processes in and below one cgroup share.
type Quota struct {
	// Cgroup is the inode of its directory, which unlike its path is the same in all
	// containers of a kernel.
	Cgroup uint64
	CPUs   float64 // 0 if there is no quota
}

// Quotas are those of a cgroup and its ancestors, from the outermost on. One that is no
// tighter than an ancestor's is left out, since that one is exceeded first. Of more than
// fit, the tightest are kept.
type Quotas [4]Quota

// Own returns this process's quotas. Those that it cannot read count as none.
func Own() Quotas { return read(os.DirFS("/")) }

func read(root fs.FS) (quotas Quotas) {
	text := func(dir, name string) string {
		content, _ := fs.ReadFile(root, path.Join(dir, name)) // most cgroups lack the controller, and a container may hide it
		return string(content)
	}
	own, v1 := findCgroup(text("proc/self", "cgroup"), "cpu")
	var found []Quota
	tightest := math.Inf(1)
	for _, dir := range directories(text("proc/self", "mountinfo"), own, "cpu", v1) {
		limit := text(dir, "cpu.max")
		if v1 {
			limit = text(dir, "cpu.cfs_quota_us") + " " + text(dir, "cpu.cfs_period_us")
		}
		if cpus := parseLimit(limit); cpus < tightest {
			found, tightest = append(found, Quota{inode(root, dir), cpus}), cpus
		}
	}
	copy(quotas[:], found[max(len(found)-len(quotas), 0):])
	return quotas
}

// Directories returns those of this process's cgroup and its ancestors for a controller.
func Directories(controller string) []string {
	list, _ := os.ReadFile("/proc/self/cgroup") // without these there are none
	mountinfo, _ := os.ReadFile("/proc/self/mountinfo")
	own, v1 := findCgroup(string(list), controller)
	dirs := directories(string(mountinfo), own, controller, v1)
	for i := range dirs {
		dirs[i] = path.Join("/", dirs[i])
	}
	return dirs
}

// findCgroup returns the path that /proc/self/cgroup gives for a controller. A
// machine may have both versions, and the controller then belongs to v1 if that lists it.
func findCgroup(list, controller string) (own string, v1 bool) {
	for line := range strings.SplitSeq(list, "\n") {
		switch fields := strings.SplitN(line, ":", 3); {
		case len(fields) < 3:
		case lists(fields[1], controller):
			return fields[2], true
		case fields[0] == "0":
			own = fields[2]
		}
	}
	return own, false
}

func lists(list, controller string) bool {
	return slices.Contains(strings.Split(list, ","), controller)
}

// unescape undoes what mountinfo does to a path.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// directories returns those of a cgroup and its ancestors, from the outermost on and
// without the leading slash. Of several mounts it takes the one that shows the most.
func directories(mountinfo, own, controller string, v1 bool) (dirs []string) {
	steps := splitPath(own)
	if own == "" || slices.Contains(steps, "..") { // it is outside this process's cgroup namespace
		return nil
	}
	for line := range strings.SplitSeq(mountinfo, "\n") {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 {
			continue
		}
		kind, options := system[0], system[len(system)-1]
		hasController := v1 && kind == "cgroup" && lists(options, controller) || !v1 && kind == "cgroup2"
		top, mountPoint := splitPath(unescape(mount[3])), unescape(mount[4])
		showsOwn := len(top) <= len(steps) && slices.Equal(top, steps[:len(top)])
		if !hasController || !showsOwn || len(steps)-len(top) < len(dirs) {
			continue
		}
		dirs = []string{path.Join(".", mountPoint)}
		for _, step := range steps[len(top):] {
			dirs = append(dirs, path.Join(dirs[len(dirs)-1], step))
		}
	}
	return dirs
}

func splitPath(p string) []string {
	return strings.FieldsFunc(p, func(r rune) bool { return r == '/' })
}

// parseLimit turns "quota period" into CPUs. No limit, which v2 writes as max and v1 as -1, is infinite.
func parseLimit(text string) float64 {
	fields := strings.Fields(text)
	if len(fields) != 2 {
		return math.Inf(1)
	}
	quota, quotaErr := strconv.ParseUint(fields[0], 10, 64)
	period, periodErr := strconv.ParseUint(fields[1], 10, 64)
	if quotaErr != nil || periodErr != nil || quota == 0 || period == 0 {
		return math.Inf(1)
	}
	return float64(quota) / float64(period)
}

func inode(root fs.FS, dir string) uint64 {
	if info, err := fs.Stat(root, dir); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			return stat.Ino
		}
	}
	return 0
}
