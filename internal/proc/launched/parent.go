package launched

import (
	"encoding/json"
	"hash/fnv"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A claim tells a rank's descendants which place the rank holds. It is the value of env.Held.
type claim struct {
	PID     int
	Digests [families]uint64
	// Socket is the inode of PMI_FD. Two runs of Hydra can set the same variables.
	Socket uint64
	Port   string // MASTER_PORT
}

// Claim returns the value of env.Held for a rank that has joined the job of launcher, given
// the environment as it is now. It is empty for a rank that no launcher started: the
// children of such ranks may meet each other.
func Claim(launcher cluster.Launcher) string {
	if launcher == cluster.None || launcher == cluster.ByHand {
		return ""
	}
	c := claim{PID: os.Getpid(), Port: os.Getenv("MASTER_PORT")}
	c.Socket, _ = pmiSocket()
	for f, entries := range byFamily(os.Environ()) {
		c.Digests[f] = digest(entries)
	}
	text, _ := json.Marshal(c) // this type cannot fail
	return string(text)
}

// heldByParent returns the names in the families that have not changed since an ancestor
// made its claim, and that ancestor's id.
func heldByParent(environ []string) (held []string, parent int) {
	var c claim
	if json.Unmarshal([]byte(env.Held.In(environ)), &c) != nil || c.PID == os.Getpid() {
		return nil, 0
	}
	entries := byFamily(environ)
	var same [families]bool
	for f := range families {
		same[f] = digest(entries[f]) == c.Digests[f]
	}
	if socket, inherited := pmiSocket(); inherited && socket != c.Socket {
		same[pmi] = false
	}
	if !same[torch] && os.Getenv("MASTER_PORT") == c.Port { // a new place, at the launcher's store
		same[agent] = false
	}
	for f := range families {
		if same[f] {
			held = append(held, keysOf(entries[f])...)
		}
	}
	if held == nil {
		return nil, 0
	}
	return held, c.PID
}

func digest(entries []string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(strings.Join(entries, "\x00"))) // a hash never fails
	return h.Sum64()
}

// pmiSocket returns the inode of the socket that PMI_FD names, or 0. inherited tells it from one
// that this process opened under the same number: Go opens all of its own with close-on-exec.
func pmiSocket() (inode uint64, inherited bool) {
	fd, err := strconv.Atoi(os.Getenv("PMI_FD"))
	var stat unix.Stat_t
	if err != nil || unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return 0, false
	}
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return stat.Ino, err == nil && flags&unix.FD_CLOEXEC == 0
}
