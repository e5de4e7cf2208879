package trace

import (
	"bufio"
	"bytes"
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
	var unread []string
	for _, entry := range entries {
		path := filepath.Join(dir, partsDir, entry.Name())
		switch h, ok := readHead(path); {
		case !ok:
			unread = append(unread, entry.Name())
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
	heads = addDamagedHeads(dir, heads, unread)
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
	return h, err == nil && h.Version > 0 && h.Rank >= 0 && h.Rank < h.Size && h.Size <= control.MaxRanks
}

// eachLine calls use with the lines of a part, numbered from 1. A line that is too long
// comes as nil. ended is false for a last line that lacks its newline.
func eachLine(part io.Reader, use func(number int, line []byte, ended bool)) error {
	lines := bufio.NewScanner(part)
	lines.Buffer(nil, lineLimit)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if i := bytes.IndexByte(data, '\n'); i >= 0 {
			return i + 1, data[:i+1], nil
		}
		if len(data) == lineLimit || atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	for number, tooLong := 1, false; lines.Scan(); {
		line, ended := bytes.CutSuffix(lines.Bytes(), []byte{'\n'})
		if !ended && len(line) == lineLimit {
			tooLong = true
			continue
		}
		if tooLong {
			line = nil
		}
		use(number, line, ended)
		number, tooLong = number+1, false
	}
	return lines.Err()
}

// A partReader has the state of one rank at the line that is being read.
type partReader struct {
	*merger
	head   head
	calls  map[uint64]*call // by group: those that have not ended
	lanes  map[int]bool
	damage *damage
}

// readPart passes the calls in a part that have ended to add, and returns the others.
func (m *merger) readPart(part io.Reader, h head) (open []*call, err error) {
	p := partReader{m, h, map[uint64]*call{}, map[int]bool{}, &damage{rank: h.Rank, hidden: map[uint64]uint64{}}}
	err = eachLine(part, func(number int, line []byte, ended bool) {
		var r record
		switch {
		case number == 1 && !h.guessed:
		case json.Unmarshal(line, &r) == nil && slices.Contains(recordKinds, r.Kind):
			p.use(&r)
		case ended: // a killed rank leaves half a line, which is no damage
			p.damage.note(number)
			clear(p.calls) // the line may have ended any of them
			clear(p.lanes)
		}
	})
	if p.damage.lines > 0 {
		m.summary.damaged = append(m.summary.damaged, p.damage)
	}
	for _, group := range slices.Sorted(maps.Keys(p.calls)) {
		open = append(open, p.calls[group])
	}
	return open, err
}

func (p *partReader) use(r *record) {
	at := p.head.Start - p.start + r.Time
	if r.Kind == beginRecord && p.groups[r.Group] == nil && p.damage.lines > 0 {
		p.groups[r.Group] = &record{} // until another member's part describes it
	}
	switch c := p.calls[r.Group]; {
	case r.Kind == groupRecord:
		p.damage.join(r.Group)
		if r.Ranks != nil || p.groups[r.Group] == nil {
			p.groups[r.Group] = r
		}
	case r.Kind == beginRecord && c == nil && p.groups[r.Group] != nil:
		c = &call{rank: p.head.Rank, group: r.Group, name: r.Name, site: r.Site, seq: r.Seq, start: at}
		for p.lanes[c.lane] {
			c.lane++
		}
		p.calls[r.Group], p.lanes[c.lane], p.end = c, true, max(p.end, at)
		p.damage.resume(r.Group, r.Seq)
	case r.Kind == endRecord && c != nil:
		c.end, p.end = max(at, c.start), max(p.end, at)
		if r.Failed {
			c.outcome = failed
		}
		delete(p.calls, r.Group)
		delete(p.lanes, c.lane)
		p.add(c)
	case r.Kind == waitRecord:
		p.end = max(p.end, at)
	case r.Kind == fullRecord:
		p.summary.full = true
	}
}
