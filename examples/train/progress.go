package main

import (
	"fmt"
	"os"
	"time"
)

// progress is a line that rewrites itself. It shows only if standard output is a terminal.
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
	// Open MPI gives its ranks a terminal even where its own output goes to a file.
	if info, err := os.Stdout.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 && os.Getenv("OMPI_COMM_WORLD_RANK") == "" {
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
