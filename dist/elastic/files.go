package elastic

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// files are the checkpoints in one folder. Each is named by its step, a valid one is never
// replaced, and a writer removes only lower steps. So a writer that wakes late does no harm.
type files struct {
	dir      string
	previous int64 // the step that the job last saved or resumed from, or -1
}

// A checkpoint is a header, in little-endian order, and then what State wrote.
type header struct {
	Magic   [8]byte
	Version uint32
	Done    uint32
	Step    int64
	Digest  digest // of the state
	Check   uint32 // the CRC-32 of all before it
}

const (
	magic         = "LOCKSTAT"
	formatVersion = 1
	namePrefix    = "step-"
	nameSuffix    = ".ckpt"
	partialMark   = ".partial-"
)

func newHeader(p progress, d digest) header {
	h := header{Magic: [8]byte([]byte(magic)), Version: formatVersion, Done: uint32(flag(p.Done)), Step: p.Step, Digest: d}
	encoded, _ := binary.Append(nil, binary.LittleEndian, h) // its size is fixed
	h.Check = crc32.ChecksumIEEE(encoded[:len(encoded)-crc32.Size])
	return h
}

func fileName(step int64) string { return fmt.Sprintf("%s%012d%s", namePrefix, step, nameSuffix) }

func parseName(name string) (step int64, ok bool) {
	step, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimPrefix(name, namePrefix), nameSuffix), 10, 64)
	return step, err == nil && step >= 0 && name == fileName(step)
}

func (f *files) path(step int64) string { return filepath.Join(f.dir, fileName(step)) }

// list returns the steps that have a file, rising.
func (f *files) list() (steps []int64, err error) {
	entries, err := os.ReadDir(f.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if step, ok := parseName(entry.Name()); ok {
			steps = append(steps, step)
		}
	}
	slices.Sort(steps)
	return steps, err
}

// probe checks that files can be made.
func (f *files) probe() error {
	file, err := f.createPartial(0)
	if err != nil {
		return err
	}
	_ = os.Remove(file.Name()) // or prune does
	return file.Close()
}

func (f *files) createPartial(step int64) (*os.File, error) {
	if err := os.MkdirAll(f.dir, 0o777); err != nil {
		return nil, err
	}
	return os.Create(f.path(step) + partialMark + rand.Text()[:8])
}

// read copies a checkpoint's state to w, and verifies it.
func (f *files) read(step int64, w io.Writer) (progress, error) {
	file, err := os.Open(f.path(step))
	if err != nil {
		return progress{}, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	if buffer, ok := w.(*bytes.Buffer); ok {
		if info, err := file.Stat(); err == nil {
			buffer.Grow(int(info.Size()))
		}
	}
	return decode(file, step, w)
}

func decode(r io.Reader, step int64, w io.Writer) (progress, error) {
	var h header
	err := binary.Read(r, binary.LittleEndian, &h)
	p := progress{step, h.Done != 0}
	switch {
	case err != nil:
		return p, fmt.Errorf("its header cannot be read: %w", err)
	case string(h.Magic[:]) != magic:
		return p, errors.New("it is damaged, or no checkpoint")
	case h.Version != formatVersion:
		return p, fmt.Errorf("it is damaged, or from a later release: its format is %d, and this build reads %d", h.Version, formatVersion)
	case h != newHeader(p, h.Digest):
		return p, errors.New("its header is damaged, or it was renamed")
	}
	var got digest
	switch _, err := io.Copy(io.MultiWriter(&got, w), r); {
	case err != nil:
		return p, err
	case got.Size != h.Digest.Size:
		return p, fmt.Errorf("it is damaged: it has %d bytes of state, and should have %d", got.Size, h.Digest.Size)
	case got != h.Digest:
		return p, errors.New("it is damaged: its checksum is wrong")
	}
	return p, nil
}

// write saves state, whose digest is want, unless that step has a valid file. After a crash
// the file is whole or absent.
func (f *files) write(p progress, state State, want digest) error {
	_, fault := f.read(p.Step, io.Discard)
	if fault == nil {
		return nil
	}
	file, err := f.createPartial(p.Step)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // it may have been renamed
	if err := errors.Join(encode(file, p, state, want), file.Sync(), file.Close()); err != nil {
		return err
	}
	// A link replaces nothing. A rename is for a damaged file, or a file system without links.
	if err := os.Link(file.Name(), f.path(p.Step)); err != nil && (!errors.Is(err, fs.ErrExist) || !errors.Is(fault, fs.ErrNotExist)) {
		if err := os.Rename(file.Name(), f.path(p.Step)); err != nil {
			return err
		}
	}
	if err := syncFolder(f.dir); err != nil {
		return err
	}
	f.prune(p.Step)
	return nil
}

func encode(w io.Writer, p progress, state State, want digest) error {
	buffered := bufio.NewWriterSize(w, 1<<20)
	_ = binary.Write(buffered, binary.LittleEndian, newHeader(p, want)) // Flush returns the error
	var got digest
	if _, err := state.WriteTo(io.MultiWriter(&got, buffered)); err != nil {
		return err
	}
	if got != want {
		return errUnsteady
	}
	return buffered.Flush()
}

func syncFolder(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	err = folder.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) { // as on some network file systems
		err = nil
	}
	return errors.Join(err, folder.Close())
}

// prune keeps the checkpoint before the given one, and removes those below it and what
// earlier writers left unfinished. What it cannot remove, the next save tries again.
func (f *files) prune(newest int64) {
	steps, _ := f.list()
	keep := int64(-1)
	for _, step := range steps {
		// A file between the previous and the newest may be one that was passed over as damaged.
		if step < newest && (f.previous < 0 || step <= f.previous) {
			keep = step
		}
	}
	entries, _ := os.ReadDir(f.dir)
	for _, entry := range entries {
		name, _, partial := strings.Cut(entry.Name(), partialMark)
		if step, ok := parseName(name); ok && (step < keep || partial && step < newest) {
			_ = os.Remove(filepath.Join(f.dir, entry.Name()))
		}
	}
}
