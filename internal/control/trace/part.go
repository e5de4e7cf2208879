package trace

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
)

// lineLimit leaves room for the record of the largest group.
const lineLimit = 4 << 20

// A call is what a begin record and its end record say.
type call struct {
	rank       int
	lane       int // above 0 if it overlaps a call in another group
	group      uint64
	name, site string
	seq        uint64
	start, end int64 // nanoseconds since the first rank began its part
	outcome    string
}

// The outcomes of a call that did not succeed.
const (
	failed     = "failed"
	unfinished = "unfinished"
)

// readHeads returns the heads of a job's parts in rank order. Job 0 is the latest.
func readHeads(dir string, job uint64) ([]head, error) {
	entries, err := os.ReadDir(filepath.Join(dir, partsDir))
	if err != nil {
		return nil, fmt.Errorf("%s holds no trace; give the directory that LOCKSTEP_TRACE named: %w", dir, err)
	}
	var heads []head
	var latest head
	for _, entry := range entries {
		path := filepath.Join(dir, partsDir, entry.Name())
		switch h, ok := readHead(path); {
		case !ok:
		case h.Version != version && job == 0:
			return nil, fmt.Errorf("%s has format %d, and this build reads %d; use the build that wrote it", path, h.Version, version)
		case h.Version == version && path == partPath(dir, h.Rank):
			heads = append(heads, h)
			if h.Start > latest.Start {
				latest = h
			}
		}
	}
	if job == 0 {
		job = latest.Job
	}
	heads = slices.DeleteFunc(heads, func(h head) bool { return h.Job != job })
	if len(heads) == 0 {
		return nil, fmt.Errorf("no rank has written to %s", dir)
	}
	slices.SortFunc(heads, func(a, b head) int { return a.Rank - b.Rank })
	return heads, nil
}

func readHead(path string) (h head, ok bool) {
	file, err := os.Open(path)
	if err != nil {
		return h, false
	}
	defer file.Close() //nolint:errcheck // it is only read
	err = json.NewDecoder(io.LimitReader(file, lineLimit)).Decode(&h)
	return h, err == nil && h.Rank >= 0 && h.Rank < h.Size && h.Size <= control.MaxRanks
}

// readPart passes the calls in a part that have ended to add, and returns the others.
// It stops at the first line that it cannot read.
func (m *merger) readPart(part io.Reader, h head) (open []*call) {
	lines := bufio.NewScanner(part)
	lines.Buffer(nil, lineLimit)
	calls, lanes := map[uint64]*call{}, map[int]bool{}
	for lines.Scan(); lines.Scan(); {
		var r record
		if json.Unmarshal(lines.Bytes(), &r) != nil {
			break
		}
		at := h.Start - m.start + r.Time
		switch c := calls[r.Group]; {
		case r.Kind == groupRecord && (r.Ranks != nil || m.groups[r.Group] == nil):
			m.groups[r.Group] = &r
		case r.Kind == beginRecord && c == nil && m.groups[r.Group] != nil:
			c = &call{rank: h.Rank, group: r.Group, name: r.Name, site: r.Site, seq: r.Seq, start: at}
			for lanes[c.lane] {
				c.lane++
			}
			calls[r.Group], lanes[c.lane], m.end = c, true, max(m.end, at)
		case r.Kind == endRecord && c != nil:
			c.end, m.end = max(at, c.start), max(m.end, at)
			if r.Failed {
				c.outcome = failed
			}
			delete(calls, r.Group)
			delete(lanes, c.lane)
			m.add(c)
		case r.Kind == waitRecord:
			m.end = max(m.end, at)
		case r.Kind == fullRecord:
			m.summary.full = true
		}
	}
	for _, group := range slices.Sorted(maps.Keys(calls)) {
		open = append(open, calls[group])
	}
	return open
}
