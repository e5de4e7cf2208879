package trace

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A damage is what is known of the lines of a part that cannot be read. A collective
// that is missing from such a part says nothing about who was late in it.
type damage struct {
	rank         int
	lines, first int
	hidden       map[uint64]uint64 // by group: the last collective that the lines may have held
}

// unbounded stands in hidden until the group's next collective shows how many are missing.
const unbounded = math.MaxUint64

func (d *damage) join(group uint64) { d.hidden[group] = 0 }

func (d *damage) note(line int) {
	if d.lines == 0 {
		d.first = line
	}
	d.lines++
	for group := range d.hidden {
		d.hidden[group] = unbounded
	}
}

// resume takes note of a call that could be read. seq is 0 for a message.
func (d *damage) resume(group, seq uint64) {
	if last, joined := d.hidden[group]; seq > 0 && (last == unbounded || !joined) {
		d.hidden[group] = seq - 1
	}
}

func (d *damage) mayHide(id callID) bool { return id.seq <= d.hidden[id.group] }

func (d *damage) warning() string {
	which := fmt.Sprintf("line %d of %s is", d.first, partPath("", d.rank))
	if d.lines > 1 {
		which = fmt.Sprintf("%d lines of %s, from line %d on, are", d.lines, partPath("", d.rank), d.first)
	}
	return "Warning: " + which + " damaged. The rest was read, and no rank is charged for a call that was lost."
}

// addDamagedHeads adds a head for each rank of the job whose part is among the files that
// have none. Its host and its clock are unknown, so only the lengths of its calls count.
func addDamagedHeads(dir string, heads []head, files []string) []head {
	for _, name := range files {
		rank, err := strconv.Atoi(strings.TrimSuffix(name, filepath.Ext(name)))
		if err != nil || rank < 0 || rank >= heads[0].Size || filepath.Base(partPath(dir, rank)) != name {
			continue
		}
		h := slices.MinFunc(heads, byStart)
		h.Rank, h.Host, h.guessed = rank, "host unknown", true
		if hasWholeLine(partPath(dir, rank)) {
			heads = append(heads, h)
		}
	}
	return heads
}

// hasWholeLine is false for the part of a rank that was killed as it began.
func hasWholeLine(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close() //nolint:errcheck // it is only read
	_, err = bufio.NewReader(io.LimitReader(file, lineLimit)).ReadBytes('\n')
	return err == nil
}
