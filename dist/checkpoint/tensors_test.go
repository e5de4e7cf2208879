package checkpoint

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// everyType returns the tensors that testdata/peer.py has.
func everyType() Tensors {
	ts := Tensors{
		"scalar":   {Data: dist.Slice([]float64{2.5})},
		"empty":    {[]int{0, 3}, dist.Slice([]float32{})},
		"größe<\"": {[]int{1}, dist.Slice([]uint8{7})},
	}
	addRamp(ts, "bool", func(i int) bool { return i != 0 })
	addRamp(ts, "float16", func(i int) float16.Float16 { return float16.Fromfloat32(float32(i)) })
	addRamp(ts, "bfloat16", func(i int) dist.BFloat16 { return dist.ToBFloat16(float32(i)) })
	addRamp(ts, "complex64", func(i int) complex64 { return complex(float32(i), 0) })
	addRamp(ts, "int8", number[int8])
	addRamp(ts, "int16", number[int16])
	addRamp(ts, "int32", number[int32])
	addRamp(ts, "int64", number[int64])
	addRamp(ts, "uint8", number[uint8])
	addRamp(ts, "uint16", number[uint16])
	addRamp(ts, "uint32", number[uint32])
	addRamp(ts, "uint64", number[uint64])
	addRamp(ts, "float32", number[float32])
	addRamp(ts, "float64", number[float64])
	return ts
}

func number[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64](i int) T {
	return T(i)
}

func addRamp[T dist.Element](ts Tensors, name string, value func(int) T) {
	data := make([]T, 15)
	for i := range data {
		data[i] = value(i)
	}
	ts[name] = Tensor{[]int{3, 5}, dist.Slice(data)}
}

func encoded(t testing.TB, ts Tensors) []byte {
	var file bytes.Buffer
	n, err := ts.WriteTo(&file)
	require.NoError(t, err)
	require.EqualValues(t, file.Len(), n)
	return file.Bytes()
}

func zeroed(ts Tensors) Tensors {
	for _, t := range ts {
		clear(elem.Bytes(t.Data))
	}
	return ts
}

func TestPythonBothWays(t *testing.T) {
	prefix := os.Getenv("LOCKSTEP_TEST_SAFETENSORS")
	if prefix == "" {
		testjob.Unavailable(t, "set LOCKSTEP_TEST_SAFETENSORS to a conda prefix that has safetensors, numpy and ml_dtypes")
	}
	ours, theirs := filepath.Join(t.TempDir(), "ours"), filepath.Join(t.TempDir(), "theirs")
	require.NoError(t, os.WriteFile(ours, encoded(t, everyType()), 0o600))
	out, err := exec.CommandContext(t.Context(), filepath.Join(prefix, "bin", "python"), "testdata/peer.py", ours, theirs).CombinedOutput()
	require.NoError(t, err, string(out))

	file, err := os.ReadFile(theirs)
	require.NoError(t, err)
	ts := zeroed(everyType())
	n, err := ts.ReadFrom(bytes.NewReader(file))
	require.NoError(t, err)
	require.EqualValues(t, len(file), n)
	require.Equal(t, encoded(t, everyType()), encoded(t, ts))
}

func TestReadingStopsAtTheLastTensor(t *testing.T) {
	for _, ts := range []Tensors{everyType(), nil} {
		file := encoded(t, ts)
		r := bytes.NewBuffer(append(bytes.Clone(file), "more"...))
		_, err := zeroed(ts).ReadFrom(r)
		require.NoError(t, err)
		require.Equal(t, file, encoded(t, ts))
		require.Equal(t, "more", r.String())
	}
}

func TestEveryCutIsAnError(t *testing.T) {
	file := encoded(t, everyType())
	for length := range file {
		n, err := everyType().ReadFrom(bytes.NewReader(file[:length]))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		require.EqualValues(t, length, n)
	}
}

func withHeader(text string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text+strings.Repeat("\xff", 32)...)
}

func pair() Tensors {
	return Tensors{"a": {[]int{2}, dist.Slice([]int32{1, 2})}, "b": {[]int{1}, dist.Slice([]bool{false})}}
}

func TestFilesThatDoNotFitChangeNothing(t *testing.T) {
	const a = `{"a":{"dtype":"I32","shape":[2],"data_offsets":[0,8]}`
	for header, want := range map[string]string{
		a + `}`: `lacks tensor "b"; it has 1, the first of them ["a"]`,
		a + `,"b":{"dtype":"U8","shape":[1],"data_offsets":[8,9]}}`:          `tensor "b" has type U8 in the file, and BOOL here`,
		a + `,"b":{"dtype":"BOOL","shape":[1,1],"data_offsets":[8,9]}}`:      `tensor "b" has shape [1 1] in the file, and [1] here`,
		a + `,"b":{"dtype":"BOOL","shape":[1],"data_offsets":[8,99]}}`:       `offsets of tensor "b" do not fit`,
		a + `,"b":{"dtype":"BOOL","shape":[1]}}`:                             `offsets of tensor "b" do not fit`,
		a + `,"b":{"dtype":"BOOL","shape":[1],"data_offsets":[7,8]}}`:        `tensor "b" does not start where`,
		a + `,"b":{"dtype":"BOOL","shape":[1],"data_offsets":[8,9]},"c":{}}`: `has tensor "c", for which there is no place`,
		a + `,"b":7}`: `the entry of tensor "b"`,
		`null`:        "no JSON object",
		`<html>`:      "no JSON object",
	} {
		ts := pair()
		_, err := ts.ReadFrom(bytes.NewReader(withHeader(header)))
		require.ErrorContains(t, err, want)
		require.Equal(t, encoded(t, pair()), encoded(t, ts))
	}
}

func TestAbsurdHeadersAllocateNothing(t *testing.T) {
	for length, want := range map[uint64]string{1 << 63: "the limit is", maxHeader + 1: "the limit is", maxHeader: "cut short"} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := pair().ReadFrom(bytes.NewReader(binary.LittleEndian.AppendUint64(nil, length)))
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, want)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	}
}

func TestBadTensorsAreNamed(t *testing.T) {
	four := dist.Slice(make([]float32, 4))
	for want, ts := range map[string]Tensors{
		`"w": its shape [] does not fit its 4`: {"w": {Data: four}},
		`"w": its shape [-2 -2] does not fit`:  {"w": {[]int{-2, -2}, four}},
		`"w": its shape [4611686018427387905`:  {"w": {[]int{1<<62 + 1, 4}, four}},
		`"w": it has no Data`:                  {"w": {}},
		`"w": safetensors has no complex128`:   {"w": {Data: dist.Slice([]complex128{1})}},
		`"w": it is on a device`:               {"w": {Data: dist.DeviceSlice[float32](4096, 1)}},
		`"__metadata__": safetensors does not`: {metadataKey: {[]int{4}, four}},
		`"\xff": safetensors does not`:         {"\xff": {[]int{4}, four}},
	} {
		_, err := ts.WriteTo(io.Discard)
		require.ErrorContains(t, err, want)
		_, err = ts.ReadFrom(strings.NewReader(""))
		require.ErrorContains(t, err, want)
	}
}

func FuzzReadFrom(f *testing.F) {
	f.Add(encoded(f, pair()))
	f.Add(withHeader(`{"__metadata__":{"x":"y"},"b":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]},"a":{"dtype":"I32","shape":[2],"data_offsets":[1,9]}}`))
	f.Fuzz(func(t *testing.T, file []byte) {
		ts, r := pair(), bytes.NewReader(file)
		n, err := ts.ReadFrom(r)
		require.EqualValues(t, len(file)-r.Len(), n)
		require.LessOrEqual(t, elem.Bytes(ts["b"].Data)[0], byte(1))
		if err == nil {
			require.EqualValues(t, lengthSize+binary.LittleEndian.Uint64(file)+9, n)
		}
	})
}
