package exitreport

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/proc/linux"
	"github.com/lockstep/lockstep/internal/settings/env"
)

const (
	textLimit  = 16 << 10
	totalLimit = 64 << 20
)

// A Report is what one rank has said.
type Report struct {
	Rank int
	Text string
	Lost int // the first rank that it lost, or -1
}

// Write tells the launcher why this rank is about to exit with a failure. Under
// any other launcher than ours it does nothing, and reports false.
func Write(text string) bool { return write(Report{Text: text[:min(len(text), textLimit)], Lost: -1}) }

var lost sync.Once

// Lost tells the launcher that a call has failed for want of the given world rank.
func Lost(rank int) { lost.Do(func() { write(Report{Lost: rank}) }) }

func write(r Report) bool {
	var name, path string
	if _, err := fmt.Sscan(env.ExitReport.Get(), &r.Rank, &name, &path); err != nil {
		return false
	}
	// In another PID namespace the path can name any file at all.
	if target, _ := os.Readlink(path); !strings.HasPrefix(target, "/memfd:"+name+" ") {
		return false
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return false
	}
	err = json.NewEncoder(file).Encode(r) // one write, so ranks do not cut into each other
	return file.Close() == nil && err == nil
}

// A Collector holds the reports of one node's ranks.
type Collector struct{ file *os.File }

// NewCollector returns a collector without reports.
func NewCollector() (*Collector, error) {
	name := "lockstep-epitaphs-v1-" + rand.Text()
	fd, err := linux.Memfd(name)
	if err != nil {
		return nil, err
	}
	return &Collector{os.NewFile(uintptr(fd), name)}, nil
}

// Variable returns the entry of the environment that lets rank write to c: the rank,
// the name of the memfd, which carries the format's version, and its path.
func (c *Collector) Variable(rank int) string {
	return env.ExitReport.Entry(fmt.Sprintf("%d %s /proc/%d/fd/%d", rank, c.file.Name(), os.Getpid(), c.file.Fd()))
}

// Read returns what rank has said so far.
func (c *Collector) Read(rank int) Report {
	all := Report{Rank: rank, Lost: -1}
	for entries := json.NewDecoder(io.NewSectionReader(c.file, 0, totalLimit)); ; {
		var r Report
		switch {
		case entries.Decode(&r) != nil:
			return all
		case r.Rank != rank:
		case r.Lost < 0:
			all.Text = r.Text
		case all.Lost < 0:
			all.Lost = r.Lost
		}
	}
}

// Close frees the reports.
func (c *Collector) Close() error { return c.file.Close() }
