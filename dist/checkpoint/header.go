package checkpoint

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep/lockstep/internal/elem"
)

// A safetensors file is the length of its header as a little-endian uint64, the header,
// and the tensors' data without gaps. The header is a JSON object with an entry for each name.
type entry struct {
	Dtype   string  `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"` // start and end, from the end of the header
}

const (
	lengthSize  = 8
	maxHeader   = 100_000_000 // as in Python's safetensors
	metadataKey = "__metadata__"
)

var dtypes = map[elem.Type]string{
	elem.Bool: "BOOL",
	elem.Int8: "I8", elem.Int16: "I16", elem.Int32: "I32", elem.Int64: "I64",
	elem.Uint8: "U8", elem.Uint16: "U16", elem.Uint32: "U32", elem.Uint64: "U64",
	elem.Half: "F16", elem.Brain: "BF16", elem.Float32: "F32", elem.Float64: "F64",
	elem.Complex64: "C64",
}

// encodeHeader returns all that comes before the data, which is in the order of names.
func encodeHeader(ts Tensors, names []string) ([]byte, error) {
	entries := map[string]entry{}
	var start int64
	for _, name := range names {
		t := ts[name]
		end := start + int64(elem.SizeOf(t.Data))
		entries[name] = entry{dtypes[elem.TypeIn(t.Data)], append([]int{}, t.Shape...), []int64{start, end}} // a nil shape would be null
		start = end
	}
	text, _ := json.Marshal(entries) // this type cannot fail
	for len(text)%lengthSize != 0 {
		text = append(text, ' ')
	}
	if len(text) > maxHeader {
		return nil, fmt.Errorf("the names and shapes take %d bytes, and safetensors allows %d; use fewer tensors", len(text), maxHeader)
	}
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), nil
}

// readHeader returns the entries, and how many bytes it has read.
func readHeader(r io.Reader) (entries map[string]entry, n int64, err error) {
	var prefix [lengthSize]byte
	read, err := io.ReadFull(r, prefix[:])
	if err != nil {
		return nil, int64(read), cutShort("its header", err)
	}
	length := binary.LittleEndian.Uint64(prefix[:])
	if length > maxHeader {
		return nil, lengthSize, fmt.Errorf("this is no safetensors file: its header would have %d bytes, and the limit is %d", length, maxHeader)
	}
	var text bytes.Buffer // it grows with what arrives, and not with what is announced
	n, err = io.CopyN(&text, r, int64(length))
	n += lengthSize
	if err != nil {
		return nil, n, cutShort("its header", err)
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text.Bytes(), &fields); err != nil || fields == nil {
		return nil, n, errors.Join(errors.New("this is no safetensors file: its header is no JSON object"), err)
	}
	delete(fields, metadataKey)
	entries = map[string]entry{}
	for name, field := range fields {
		var e entry
		if err := json.Unmarshal(field, &e); err != nil {
			return nil, n, fmt.Errorf("the file is damaged: the entry of tensor %.200q: %w", name, err)
		}
		entries[name] = e
	}
	return entries, n, nil
}

func cutShort(where string, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the file is cut short in %s: %w", where, io.ErrUnexpectedEOF)
	}
	return fmt.Errorf("reading %s: %w", where, err)
}
