package control

import (
	"fmt"
	"path"
	"reflect"
	"runtime"
	"strings"
	"time"
)

// An Observer is a StatusTable that wants to hear of this member's own calls.
type Observer interface {
	// Observe introduces the monitor. It returns nil unless calls are to be traced.
	Observe(m *Monitor) Tracer
	// Failed comes just before a call returns the error that ends the group.
	Failed(f *Failure)
}

// A Tracer hears of every call of one member.
type Tracer interface {
	Begin(h Header, seq uint64, site string)
	End(failed bool)
}

// recorded is how many calls of each group the flight recorder keeps.
const recorded = 8

// A recorder holds a member's last calls. It has no pointers, so a copy that is made
// while it changes can be garbled but not unsafe.
type recorder struct {
	calls   uint64
	entries [recorded]callRecord
	details [recorded]detail
}

// A callRecord is what every call leaves.
type callRecord struct {
	header Header
	seq    uint64
}

// A detail is left only by a call that waits long, fails or is traced.
type detail struct {
	call   uint64
	waited time.Duration
	failed bool
	stack  [24]uintptr
	depth  int
}

func (r *recorder) note(h *Header, seq uint64) {
	r.calls++
	e := &r.entries[r.calls%recorded]
	e.header, e.seq = *h, seq
}

// detail returns that of the current call, on whose goroutine it must be called.
func (r *recorder) detail() *detail {
	d := &r.details[r.calls%recorded]
	if d.call != r.calls {
		*d = detail{call: r.calls}
		d.depth = runtime.Callers(3, d.stack[:])
	}
	return d
}

var module = strings.TrimSuffix(reflect.TypeFor[Monitor]().PkgPath(), "internal/control")

// site returns the file and line from which the program made the call, or "".
func (d *detail) site() string {
	for frames, more := runtime.CallersFrames(d.stack[:d.depth]), true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		name, ours := strings.CutPrefix(f.Function, module)
		library := ours && (strings.HasPrefix(name, "dist.") || strings.HasPrefix(name, "coordinator.") || strings.HasPrefix(name, "internal/"))
		if strings.HasSuffix(f.File, "_test.go") || !library && f.File != "" && !strings.HasPrefix(f.Function, "runtime.") {
			return fmt.Sprintf("%s:%d", path.Base(f.File), f.Line)
		}
	}
	return ""
}

// snapshot reads without synchronising, which would cost every call a fence.
//
//go:norace
func (m *Monitor) snapshot() (r recorder, inCall bool) { return m.recorder, m.ctx != nil }

// Recent returns a line for each of this member's last calls, oldest first, and whether
// it is still in the last. Any goroutine may call it.
func (m *Monitor) Recent() (lines []string, inCall bool) {
	r, inCall := m.snapshot()
	for call := max(r.calls, recorded) - recorded + 1; call <= r.calls; call++ {
		e, d := &r.entries[call%recorded], &r.details[call%recorded]
		line := e.header.String()
		if e.header.Call.Collective() {
			line = fmt.Sprintf("#%d %s", e.seq, line)
		}
		if d.call != call {
			d = new(detail)
		}
		if site := d.site(); site != "" {
			line += " at " + site
		}
		if d.waited > 0 {
			line += fmt.Sprint(", waited ", d.waited.Round(10*time.Millisecond))
		}
		switch {
		case d.failed:
			line += ", failed"
		case inCall && call == r.calls:
			line += ", still in it"
		}
		lines = append(lines, line)
	}
	return lines, inCall
}

// A Latest is the call that a member is in, or else has made last.
type Latest struct {
	Header          Header
	Seq             uint64 // as in a Wait
	Running, Failed bool
}

// Latest reports false if this member has made no call. Any goroutine may call it.
func (m *Monitor) Latest() (Latest, bool) {
	r, inCall := m.snapshot()
	e, d := &r.entries[r.calls%recorded], &r.details[r.calls%recorded]
	return Latest{Header: e.header, Seq: e.seq, Running: inCall, Failed: d.call == r.calls && d.failed}, r.calls > 0
}
