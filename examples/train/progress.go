package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/lockstep/lockstep/dist/cluster"
)

// progress is a line that rewrites itself. It shows only on a terminal.
type progress struct {
	shownAt time.Time
	visible bool
}

const eraseLine = "\r\x1b[K"

func (p *progress) show(epoch, epochs int, step, steps int64) {
	if time.Since(p.shownAt) < 100*time.Millisecond {
		return
	}
	p.shownAt = time.Now()
	if onTerminal() {
		fmt.Printf("%sepoch %d of %d: step %d of %d", eraseLine, epoch, epochs, step+1, steps)
		p.visible = true
	}
}

func (p *progress) clear() {
	if p.visible {
		fmt.Print(eraseLine)
		p.visible = false
	}
}

// onTerminal looks at this process's output, or at that of a launcher that passes it on.
var onTerminal = sync.OnceValue(func() bool {
	pid := os.Getpid()
	place, _ := cluster.Detect(os.Environ()) // Init has checked it
	if info, err := os.Stdout.Stat(); err == nil && !info.Mode().IsRegular() && place.Launcher != cluster.None && place.Launcher != cluster.ByHand {
		pid = os.Getppid()
	}
	output, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/1", pid)) // without /proc nothing shows
	return strings.HasPrefix(output, "/dev/pts/") || strings.HasPrefix(output, "/dev/tty")
})
