package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/elem"
)

// A Tensor is a view of host memory with a shape, in row-major order. An empty Shape is that
// of a scalar. The elements may be of any type but complex128, which safetensors lacks.
type Tensor struct {
	Shape []int
	Data  dist.Buffer
}

// Tensors are tensors by name.
type Tensors map[string]Tensor

// WriteTo writes the tensors as a safetensors file. Equal tensors give equal bytes.
func (ts Tensors) WriteTo(w io.Writer) (n int64, err error) {
	if err := ts.check(); err != nil {
		return 0, err
	}
	// With the widest elements first, every tensor is aligned.
	width := func(name string) int { return elem.TypeIn(ts[name].Data).Size() }
	names := slices.SortedFunc(maps.Keys(ts), func(a, b string) int { return cmp.Or(width(b)-width(a), cmp.Compare(a, b)) })
	header, err := encodeHeader(ts, names)
	if err != nil {
		return 0, fmt.Errorf("checkpoint: %w", err)
	}
	parts := [][]byte{header}
	for _, name := range names {
		parts = append(parts, elem.Bytes(ts[name].Data)) // every supported CPU is little-endian, as the format is
	}
	for _, part := range parts {
		written, err := w.Write(part)
		n += int64(written)
		if err != nil {
			return n, fmt.Errorf("checkpoint: %w", err)
		}
	}
	return n, nil
}

// ReadFrom fills the tensors' memory from a safetensors file, which must have the same names,
// types and shapes. If it does not, the error names the tensor, and nothing is changed. An
// error after that, as in a file that is cut short, leaves the tensors partly read.
//
// It reads no further than the last tensor, so other data may follow in r.
func (ts Tensors) ReadFrom(r io.Reader) (n int64, err error) {
	if err := ts.check(); err != nil {
		return 0, err
	}
	entries, n, err := readHeader(r)
	if err != nil {
		return n, fmt.Errorf("checkpoint: %w", err)
	}
	names, err := ts.match(entries)
	if err != nil {
		return n, fmt.Errorf("checkpoint: %w", err)
	}
	for _, name := range names {
		data := elem.Bytes(ts[name].Data)
		read, err := io.ReadFull(r, data)
		n += int64(read)
		if elem.TypeIn(ts[name].Data) == elem.Bool {
			for i, b := range data { // Go's bools are 0 or 1
				data[i] = min(b, 1)
			}
		}
		if err != nil {
			return n, fmt.Errorf("checkpoint: %w", cutShort(fmt.Sprintf("tensor %q", name), err))
		}
	}
	return n, nil
}

func (ts Tensors) check() error {
	for _, name := range slices.Sorted(maps.Keys(ts)) {
		err := ts[name].check()
		if name == metadataKey || !utf8.ValidString(name) {
			err = errors.New("safetensors does not allow that name; choose another")
		}
		if err != nil {
			return fmt.Errorf("checkpoint: tensor %q: %w", name, err)
		}
	}
	return nil
}

func (t Tensor) check() error {
	switch kind := elem.TypeIn(t.Data); {
	case elem.Fault(t.Data) != nil:
		return elem.Fault(t.Data)
	case kind == elem.None:
		return errors.New("it has no Data; set that with dist.Slice")
	case dtypes[kind] == "":
		return fmt.Errorf("safetensors has no %v; store the real and imaginary parts as float64", kind)
	case elem.OnDevice(t.Data):
		return errors.New("it is on a device; copy it to host memory")
	case elements(t.Shape) != t.Data.Len():
		return fmt.Errorf("its shape %v does not fit its %d elements; for a vector, give []int{%[2]d}", t.Shape, t.Data.Len())
	}
	return nil
}

// elements returns how many a shape has, or -1 if it is invalid.
func elements(shape []int) int {
	n := 1
	for _, extent := range shape {
		if extent < 0 || extent > 0 && n > math.MaxInt/extent {
			return -1
		}
		n *= extent
	}
	return n
}

// match compares a file's entries with ts, and returns the names in the order of their data.
func (ts Tensors) match(entries map[string]entry) ([]string, error) {
	names := slices.Sorted(maps.Keys(entries))
	for _, name := range slices.Sorted(maps.Keys(ts)) {
		e, found := entries[name]
		switch t := ts[name]; {
		case !found:
			return nil, fmt.Errorf("the file lacks tensor %q; it has %d, the first of them %.80q", name, len(names), names[:min(len(names), 5)])
		case e.Dtype != dtypes[elem.TypeIn(t.Data)]:
			return nil, fmt.Errorf("tensor %q has type %.20s in the file, and %s here; convert one of them", name, e.Dtype, dtypes[elem.TypeIn(t.Data)])
		case !slices.Equal(e.Shape, t.Shape):
			return nil, fmt.Errorf("tensor %q has shape %v in the file, and %v here; is the file of another model?", name, e.Shape[:min(len(e.Shape), 32)], t.Shape)
		case len(e.Offsets) != 2 || e.Offsets[1]-e.Offsets[0] != int64(elem.SizeOf(t.Data)):
			return nil, fmt.Errorf("the file is damaged: the offsets of tensor %q do not fit its shape", name)
		}
	}
	for _, name := range names {
		if _, wanted := ts[name]; !wanted {
			return nil, fmt.Errorf("the file has tensor %.200q, for which there is no place; add it to the Tensors", name)
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return slices.Compare(entries[a].Offsets, entries[b].Offsets) })
	var end int64
	for _, name := range names {
		if entries[name].Offsets[0] != end {
			return nil, fmt.Errorf("the file is damaged: tensor %q does not start where the one before it ends", name)
		}
		end = entries[name].Offsets[1]
	}
	return names, nil
}
