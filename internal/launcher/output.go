package launcher

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// lineLimit is the longest line that is certain to stay whole.
const lineLimit = 16 << 20

// A sink is one of the launcher's outputs, which the ranks share.
type sink struct {
	mu       *sync.Mutex // one for all sinks, which may lead to the same place
	w        io.Writer
	terminal bool

	last   *relay
	open   bool // last's line has no end yet
	shared bool // several ranks have written
	err    error
}

// newSinks returns the sinks of standard output and standard error. If those are
// one file there is one sink, which also keeps each rank's lines in their order.
func newSinks(job Job) []*sink {
	mu := cmp.Or(job.OutputLock, new(sync.Mutex))
	out, _ := job.Stdout.(*os.File)
	errs, _ := job.Stderr.(*os.File)
	sinks := []*sink{{mu: mu, w: job.Stdout, terminal: isTerminal(out)}, {mu: mu, w: job.Stderr, terminal: isTerminal(errs)}}
	a, _ := out.Stat()
	b, _ := errs.Stat()
	if os.SameFile(a, b) {
		return sinks[:1]
	}
	return sinks
}

// write reports false once nobody reads the sink. After any other error it drops
// the text: a full disk or a lost terminal must not end a job that can still finish.
func (s *sink) write(from *relay, text []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(text) > 0 && s.err == nil {
		_, s.err = s.w.Write(s.format(from, text))
	}
	return !errors.Is(s.err, syscall.EPIPE)
}

// writePlain is write for a sink that belongs to one relay, and takes its bytes unchanged.
func (s *sink) writePlain(text []byte) {
	if s.err == nil {
		_, s.err = s.w.Write(text)
	}
}

func (s *sink) format(from *relay, text []byte) []byte {
	var out []byte
	if s.last != nil && s.last != from {
		if s.open {
			out = append(out, '\n')
		}
		s.open, s.shared = false, true
	}
	s.last = from
	for line := range bytes.Lines(text) {
		if s.terminal && line[0] == '\r' && string(line) != "\r\n" { // it redraws the line, and so the tag
			out, line, s.open = append(out, '\r'), line[1:], false
		}
		if !s.open {
			out = append(out, from.tag...)
		}
		out = append(out, line...)
		s.open = out[len(out)-1] != '\n'
	}
	return out
}

// close ends the last line, except of one rank's plain output, which may be binary.
func (s *sink) close(always bool) error {
	if s.open && (always || s.shared || s.terminal || s.last.tag != "") {
		s.write(s.last, []byte{'\n'})
	}
	if errors.Is(s.err, syscall.EPIPE) {
		return nil
	}
	return s.err
}

// A relay copies one output of one rank to a sink, in whole lines.
type relay struct {
	from *os.File
	to   *sink
	tag  string
	held []byte // the start of a line

	log        *sink // takes a copy with no tags; may be nil
	duplicates *sink // takes the lines that hold one of wanted
	wanted     []string
}

func (r *relay) run() {
	// If the sink has no reader, this gives the rank the SIGPIPE that it would get without us.
	defer r.from.Close() //nolint:errcheck // it was only read
	buf := make([]byte, 32<<10)
	var source io.Reader = r.from
	for {
		n, err := source.Read(buf)
		if r.log != nil {
			r.log.writePlain(buf[:n])
		}
		switch {
		case !r.pass(buf[:n]):
			return
		case errors.Is(err, os.ErrDeadlineExceeded) && source == r.from:
			source = r.remainder()
		case err != nil:
			r.write(r.held)
			return
		}
	}
}

func (r *relay) write(text []byte) bool {
	r.duplicate(text)
	return r.to.write(r, text)
}

// pass writes the lines that chunk completes, and holds the rest.
func (r *relay) pass(chunk []byte) bool {
	end := bytes.LastIndexByte(chunk, '\n') + 1
	// A progress bar redraws its line, and would otherwise show only when it is full.
	if len(r.held) >= lineLimit || r.to.terminal && bytes.IndexByte(chunk[end:], '\r') >= 0 {
		end = len(chunk)
	}
	read := true
	if end > 0 {
		read = r.write(append(r.held, chunk[:end]...))
		r.held = nil
	}
	r.held = append(r.held, chunk[end:]...)
	return read
}

// finish makes run return after what is in the pipe now. A daemon that left the
// rank's group may hold the pipe open for ever.
func (r *relay) finish() { _ = r.from.SetReadDeadline(time.Now()) } // it fails if run has returned

func (r *relay) remainder() io.Reader {
	waiting := 0
	if conn, err := r.from.SyscallConn(); err == nil && r.from.SetReadDeadline(time.Time{}) == nil {
		_ = conn.Control(func(fd uintptr) { waiting = linux.Unread(int(fd)) })
	}
	return io.LimitReader(r.from, int64(waiting))
}
