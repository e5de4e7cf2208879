package proc

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// PeerPID returns the process that made the other end of a Unix socket, or 0.
func PeerPID(fd int) int {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0
	}
	return int(peer.Pid)
}

// PeerIsOwnUser reports whether that process has this one's effective user.
func PeerIsOwnUser(fd int) bool {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return err == nil && int(peer.Uid) == os.Geteuid() && !standsForStrangers(peer.Uid)
}

// standsForStrangers reports whether uid is what this process sees for every user that its
// user namespace does not map.
func standsForStrangers(uid uint32) bool {
	overflow := "65534"
	if text, err := os.ReadFile("/proc/sys/kernel/overflowuid"); err == nil {
		overflow = strings.TrimSpace(string(text))
	}
	if strconv.Itoa(int(uid)) != overflow {
		return false
	}
	mapping, _ := os.ReadFile("/proc/self/uid_map") // without it, assume the worst
	return !slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}
