package status

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/lockstep/lockstep/internal/control"
)

const (
	// addressPrefix starts the name of every rank's socket, in any release.
	addressPrefix = "@lockstep-status/"
	// protocol is the version of what follows in the name, and of requests and surveys.
	// distrun is installed apart from the programs that it asks.
	protocol = 1
)

// An Address is what the name of a rank's socket tells.
type Address struct {
	// Launch is the same on ranks that were started to meet each other. Job is the same
	// on those that have met, and zero until then.
	Launch, Job uint64
	Rank, Size  int // Size is 0 until it is known
}

// name returns a new name for a. Its end is random, so that nobody else can take it first.
func (a Address) name() string {
	return fmt.Sprintf("%s%d/%x/%x/%d/%d/%s", addressPrefix, protocol, a.Launch, a.Job, a.Rank, a.Size, rand.Text()[:12])
}

// parseAddress reads the name of a socket. It reports false for one of another protocol.
func parseAddress(name string) (a Address, ok bool) {
	rest, ok := strings.CutPrefix(name, fmt.Sprintf("%s%d/", addressPrefix, protocol))
	_, err := fmt.Sscanf(rest, "%x/%x/%d/%d/", &a.Launch, &a.Job, &a.Rank, &a.Size)
	return a, ok && err == nil && a.Rank >= 0 && a.Rank < control.MaxRanks && a.Size >= 0 && a.Size <= control.MaxRanks
}
