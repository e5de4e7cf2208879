//go:build !linux

package proc

// PeerPID returns 0, as the process at the other end of a Unix socket is not known here.
func PeerPID(int) int { return 0 }

// PeerIsOwnUser reports false, for the same reason.
func PeerIsOwnUser(int) bool { return false }
