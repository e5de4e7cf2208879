package nodelauncher

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/proc/notice"
)

// A wait holds what the launcher waits for, and the likely cause.
type wait struct{ text atomic.Pointer[string] }

func (w *wait) set(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	w.text.Store(&text)
}

func (w *wait) get() string {
	if text := w.text.Load(); text != nil {
		return *text
	}
	return "the other nodes"
}

// notice says what describe returns, unless stop is called soon.
func (l *nodeLauncher) notice(describe func() string) (stop func()) {
	return notice.Start(func() { l.say("waiting for %s", describe()) })
}

// describeMeeting says whom a launcher waits for at url, and why they may not come.
func describeMeeting(cfg Config, url string) string {
	who := "the other nodes"
	switch {
	case cfg.Nodes == 2:
		who = nameNodes([]int{1 - cfg.NodeRank})
	case cfg.NodeRank != 0 && cfg.Election == nil:
		who = "node 0 or another node"
	}
	cause := fmt.Sprintf("each of the %d nodes needs a launcher with its own --node-rank, and a firewall must let that port through", cfg.Nodes)
	switch {
	case cfg.MasterAddr == "" && cfg.InitMethod == "" && cfg.Election != nil:
		cause = "no address was given, so other hosts cannot come; give all nodes --rdzv-endpoint with the name of one of them"
	case cfg.MasterAddr == "" && cfg.InitMethod == "":
		cause = "no address was given, so other hosts cannot come; give all nodes --master-addr with the name of node 0, and each its --node-rank"
	case strings.HasPrefix(strings.ToLower(url), "file:"):
		cause = fmt.Sprintf("each of the %d nodes needs a launcher, and all must share that directory", cfg.Nodes)
	case cfg.Election != nil:
		cause = fmt.Sprintf("each of the %d nodes needs a launcher with the same --rdzv-endpoint and --rdzv-id, and a firewall must let that port through", cfg.Nodes)
	}
	return fmt.Sprintf("%s at %s; %s", who, url, cause)
}

func nameNodes(numbers []int) string {
	return strings.Replace(control.NameRanks(numbers), "rank", "node", 1)
}
