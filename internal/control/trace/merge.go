package trace

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Merge writes the timeline and the summary of the latest job that has parts in dir.
// It returns the summary, and the path of the timeline.
func Merge(dir string) (summary, timeline string, err error) {
	if err := merge(dir, 0, true); err != nil {
		return "", "", err
	}
	text, err := os.ReadFile(filepath.Join(dir, summaryFile))
	return string(text), filepath.Join(dir, timelineFile), err
}

// merge does nothing if another process is merging, unless it is to wait for that one.
func merge(dir string, job uint64, wait bool) error {
	// The lock comes first, so that the ranks that give way do not each open every part.
	if lock, err := os.Open(dir); err == nil {
		defer lock.Close() //nolint:errcheck // it is only locked
		how := unix.LOCK_EX
		if !wait {
			how |= unix.LOCK_NB
		}
		// A file system without locks costs only duplicate work.
		if errors.Is(unix.Flock(int(lock.Fd()), how), unix.EWOULDBLOCK) {
			return nil
		}
	}
	heads, err := readHeads(dir, job)
	if err != nil {
		return err
	}
	m := newMerger(heads)
	err = replace(filepath.Join(dir, timelineFile), func(out io.Writer) error {
		return m.writeTimeline(out, func(h head) (io.ReadCloser, error) { return os.Open(partPath(dir, h.Rank)) })
	})
	if err != nil {
		return err
	}
	return replace(filepath.Join(dir, summaryFile), m.writeSummary)
}

// replace writes a file so that a reader never sees half of it.
func replace(path string, write func(io.Writer) error) error {
	host, _ := os.Hostname() // it only makes the name differ
	draft := fmt.Sprintf("%s.%s.%d", path, host, os.Getpid())
	file, err := os.Create(draft)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	if err := errors.Join(write(out), out.Flush(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return os.Rename(draft, path)
}

// A merger streams the parts into the timeline, and keeps only what the summary needs.
type merger struct {
	heads   []head
	start   int64 // nanoseconds since 1970
	end     int64 // since start
	groups  map[uint64]*record
	summary summary

	out    io.Writer // keeps its first error for Flush
	events int
}

func byStart(a, b head) int { return cmp.Compare(a.Start, b.Start) }

func newMerger(heads []head) *merger {
	first := slices.MinFunc(heads, byStart)
	return &merger{heads: heads, start: first.Start, groups: map[uint64]*record{}, summary: newSummary(heads)}
}

// An event is an entry of Chrome's trace event format. Times are in microseconds.
type event struct {
	Phase    string  `json:"ph"`
	Name     string  `json:"name"`
	Process  int     `json:"pid"`
	Thread   int     `json:"tid"`
	Time     float64 `json:"ts"`
	Duration float64 `json:"dur"`
	Args     args    `json:"args"`
}

type args struct {
	Name    string `json:"name,omitempty"`
	Call    string `json:"call,omitempty"`
	Group   string `json:"group,omitempty"`
	Seq     uint64 `json:"seq,omitempty"`
	Site    string `json:"site,omitempty"`
	Outcome string `json:"outcome,omitempty"`
}

func (m *merger) writeTimeline(out io.Writer, open func(head) (io.ReadCloser, error)) error {
	m.out = out
	if _, err := fmt.Fprintf(out, `{"otherData":{"lockstep_trace":%d},"displayTimeUnit":"ns","traceEvents":[`, version); err != nil {
		return err
	}
	var hanging []*call
	for _, h := range m.heads {
		// Perfetto keeps number 0 for the kernel's idle task.
		m.emit(&event{Phase: "M", Name: "process_name", Process: h.Rank + 1, Thread: h.Rank + 1, Args: args{Name: fmt.Sprintf("rank %d (%s)", h.Rank, h.Host)}})
		part, err := open(h)
		if err != nil {
			return err
		}
		calls, err := m.readPart(part, h)
		if err := errors.Join(err, part.Close()); err != nil {
			return err
		}
		hanging = append(hanging, calls...)
	}
	for _, c := range hanging {
		c.end, c.outcome = m.end, unfinished
		m.add(c)
	}
	_, err := io.WriteString(out, "\n]}\n")
	return err
}

func (m *merger) add(c *call) {
	m.summary.add(c)
	name, _, _ := strings.Cut(c.name, "(")
	if c.outcome != "" {
		name += ", " + c.outcome
	}
	m.emit(&event{
		Phase: "X", Name: name, Process: c.rank + 1, Thread: c.rank + 1 + c.lane*m.heads[0].Size,
		Time: float64(c.start) / 1e3, Duration: float64(c.end-c.start) / 1e3,
		Args: args{Call: c.name, Group: m.groups[c.group].Name, Seq: c.seq, Site: c.site, Outcome: c.outcome},
	})
}

func (m *merger) emit(e *event) {
	text, _ := json.Marshal(e) // it holds only finite numbers and strings
	separator := ",\n"
	m.events++
	if m.events == 1 {
		separator = "\n"
	}
	_, _ = fmt.Fprintf(m.out, "%s%s", separator, text)
}
