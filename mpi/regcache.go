package mpi

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// On an RDMA network a library registers a buffer's pages with the card, and caches that by
// address. It hooks libc to hear when pages go away. Go returns them with a raw madvise, so the
// card would go on reading and writing the old ones. So Init turns the caches off.

// A cacheSwitch is a variable, and the value that turns a registration cache off.
type cacheSwitch struct{ name, off string }

func (s cacheSwitch) String() string { return s.name + "=" + s.off }

// cacheSwitches are for every library, since any MPI may be built on any of the networks.
var cacheSwitches = []cacheSwitch{
	{"OMPI_MCA_mpi_leave_pinned", "0"},
	{"UCX_RCACHE_ENABLE", "n"},
	{"FI_MR_CACHE_MAX_COUNT", "0"},
	{"FI_EFA_MR_CACHE_ENABLE", "0"},
	{"MV2_USE_LAZY_MEM_UNREGISTER", "0"},
}

// oldUCXSwitches are for versions such as 1.13, whose transports have caches of their own. UCX
// warns of a variable that it has not read, so these are only for a host with such a device.
var oldUCXSwitches = []cacheSwitch{
	{"UCX_IB_REG_METHODS", "direct"},
	{"UCX_KNEM_RCACHE", "n"},
}

// hasRegisteringDevice reports whether this host has a device that registers memory: an RDMA
// card, Slingshot or KNEM.
var hasRegisteringDevice = sync.OnceValue(func() bool {
	return slices.ContainsFunc([]string{"/sys/class/infiniband/*", "/sys/class/cxi/*", "/dev/knem"}, func(pattern string) bool {
		found, _ := filepath.Glob(pattern) // the patterns are valid
		return len(found) > 0
	})
})

// allowOldUCXSwitches keeps UCX from warning of those that it does not read. It must come
// before UCX is loaded.
func allowOldUCXSwitches() {
	const warnings = "UCX_WARN_UNUSED_ENV_VARS"
	if hasRegisteringDevice() && os.Getenv(warnings) == "" {
		_ = os.Setenv(warnings, "n") // only a bad name or value makes it fail
	}
}

// unsetSwitches returns the switches that the user has left alone.
func unsetSwitches() []cacheSwitch {
	all := slices.Clone(cacheSwitches)
	if hasRegisteringDevice() {
		all = append(all, oldUCXSwitches...)
	}
	return slices.DeleteFunc(all, func(s cacheSwitch) bool {
		synonym := strings.Replace(s.name, "OMPI_MCA_mpi_", "OMPI_MCA_opal_", 1)
		return os.Getenv(s.name) != "" || os.Getenv(synonym) != ""
	})
}

// disableCaches must come before MPI_Init. The variables stay set, since a library reads some
// only when it first needs a component.
func disableCaches() {
	for _, s := range unsetSwitches() {
		_ = os.Setenv(s.name, s.off) // only a bad name or value makes it fail
	}
}

func cachesAreOff() bool {
	return !slices.ContainsFunc(cacheSwitches, func(s cacheSwitch) bool { return os.Getenv(s.name) != s.off })
}

// warnOfCaches is for an MPI that the host program has started. A user who has set any of
// the switches knows of the matter.
func warnOfCaches() {
	unset := unsetSwitches()
	if !hasRegisteringDevice() || len(unset) < len(cacheSwitches)+len(oldUCXSwitches) {
		return
	}
	slog.Warn(fmt.Sprintf("mpi: the host program started MPI, whose registration cache may send and receive stale pages of Go's heap; "+
		"pass only memory from AllocMem, or start the job with those of these variables that your network reads: %s",
		strings.Trim(fmt.Sprint(unset), "[]")))
}
