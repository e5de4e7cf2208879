package trace

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

// maxCalls is how many calls of a rank are recorded. They take about 200 MB.
const maxCalls = 1_000_000

// A Writer writes one rank's part. Any goroutine may use it.
type Writer struct {
	dir    string
	origin Origin
	start  time.Time

	mu      sync.Mutex
	file    *os.File
	buffer  *bufio.Writer // keeps the first error for Flush
	encoder *json.Encoder
	calls   int
	open    int   // recorded calls that have not ended
	begunAt int64 // the time of the latest begin record
	waitAt  int64 // and of the latest wait record
}

// Create starts a rank's part in dir, in place of any from an earlier job.
func Create(dir string, o Origin) (*Writer, error) {
	dir, err := filepath.Abs(dir) // the program may move
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(dir, partsDir), 0o777); err != nil {
		return nil, err
	}
	w := &Writer{dir: dir, origin: o, start: time.Now()}
	if w.file, err = os.Create(partPath(dir, o.Rank)); err != nil {
		return nil, err
	}
	w.buffer = bufio.NewWriterSize(w.file, 64<<10)
	w.encoder = json.NewEncoder(w.buffer)
	if err := errors.Join(w.encoder.Encode(head{Version: version, Origin: o, Start: w.start.UnixNano()}), w.Flush()); err != nil {
		return nil, errors.Join(err, w.file.Close())
	}
	return w, nil
}

func (w *Writer) write(r *record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch r.Kind {
	case beginRecord:
		w.open, w.begunAt = w.open+1, r.Time
	case endRecord:
		w.open--
	case doneRecord:
		w.open = 0 // nothing may follow it
	}
	_ = w.encoder.Encode(r) // Flush reports it
}

// Flush writes out what has been recorded.
func (w *Writer) Flush() error { return w.flush(false) }

// flush also records that a call still goes on, or the trace of a job that hangs would
// end where the hang begins. Unless exact, it does so ever more seldom, to within 3%.
func (w *Writer) flush(exact bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := int64(time.Since(w.start)); w.open > 0 && (exact || now-w.waitAt > (now-w.begunAt)/32) {
		w.waitAt = now
		_ = w.encoder.Encode(&record{Kind: waitRecord, Time: now}) // the buffer keeps the error
	}
	return w.buffer.Flush()
}

// Group returns the tracer of this rank's calls in a group.
func (w *Writer) Group(id uint64, cfg *control.Config) control.Tracer {
	r := record{Kind: groupRecord, Group: id, Name: cfg.Label, Size: len(cfg.Ranks)}
	if cfg.Member < 2 {
		r.Ranks = cfg.Ranks
	}
	w.write(&r)
	return &tracer{writer: w, group: id}
}

type tracer struct {
	writer *Writer
	group  uint64
	begun  bool
}

func (t *tracer) Begin(h control.Header, seq uint64, site string) {
	w := t.writer
	w.mu.Lock()
	w.calls++
	calls := w.calls
	w.mu.Unlock()
	if !h.Call.Collective() {
		seq = 0
	}
	t.begun = calls <= maxCalls
	switch {
	case t.begun:
		w.write(&record{Kind: beginRecord, Group: t.group, Name: h.String(), Seq: seq, Site: site, Time: int64(time.Since(w.start))})
	case calls == maxCalls+1:
		w.write(&record{Kind: fullRecord})
	}
}

func (t *tracer) End(failed bool) {
	if t.begun {
		t.begun = false
		t.writer.write(&record{Kind: endRecord, Group: t.group, Failed: failed, Time: int64(time.Since(t.writer.start))})
	}
}

// Salvage merges what the ranks have written so far. It is for a failure, after which
// some may never call Close. In a large job it leaves that to a rank that is at it.
func (w *Writer) Salvage() error {
	return errors.Join(w.flush(true), merge(w.dir, w.origin.Job, w.origin.Size <= 16))
}

// Close ends the part. The last rank to do so merges them.
func (w *Writer) Close() error {
	w.write(&record{Kind: doneRecord})
	if err := errors.Join(w.Flush(), w.file.Close()); err != nil {
		return err
	}
	for i := 1; i < w.origin.Size; i++ {
		if w.unfinished((w.origin.Rank + i) % w.origin.Size) {
			return nil
		}
	}
	// Several may have found all parts finished.
	marks := filepath.Join(w.dir, partsDir, "merged-")
	mine := fmt.Sprint(marks, w.origin.Job)
	if err := os.Mkdir(mine, 0o777); errors.Is(err, fs.ErrExist) {
		return nil
	}
	old, _ := filepath.Glob(marks + "*") // at worst they stay
	for _, mark := range old {
		if mark != mine {
			_ = os.Remove(mark)
		}
	}
	return merge(w.dir, w.origin.Job, true)
}

// unfinished reports whether a rank of this job is still writing to this directory.
func (w *Writer) unfinished(rank int) bool {
	file, err := os.Open(partPath(w.dir, rank))
	if err != nil {
		return false // its host has a directory of its own
	}
	defer file.Close() //nolint:errcheck // it is only read
	var h head
	info, err := file.Stat()
	if err != nil || json.NewDecoder(file).Decode(&h) != nil || h.Job != w.origin.Job {
		return false
	}
	tail := make([]byte, 16)
	_, err = file.ReadAt(tail, info.Size()-int64(len(tail)))
	return err != nil || !bytes.HasSuffix(tail, []byte(`"`+doneRecord+"\"}\n"))
}
