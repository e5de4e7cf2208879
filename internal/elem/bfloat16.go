package elem

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
)

// BFloat16 is a brain floating-point number: the upper 16 bits of a float32. It
// is a struct so that no conversion truncates silently.
type BFloat16 struct{ bits uint16 }

// ToBFloat16 rounds x to the nearest BFloat16, ties to even. NaN stays NaN.
func ToBFloat16(x float32) BFloat16 {
	b := math.Float32bits(x)
	if x != x {
		// Set the quiet bit, in case the payload lies wholly in the dropped half.
		return BFloat16{uint16(b>>16) | 0x40}
	}
	return BFloat16{uint16((b + 0x7fff + b>>16&1) >> 16)}
}

// Float32 returns x exactly.
func (x BFloat16) Float32() float32 { return math.Float32frombits(uint32(x.bits) << 16) }

func (x BFloat16) String() string { return strconv.FormatFloat(float64(x.Float32()), 'g', -1, 32) }

// GobEncode lets x be part of a value that travels as gob, which would
// otherwise refuse a struct with no exported field.
func (x BFloat16) GobEncode() ([]byte, error) {
	return binary.LittleEndian.AppendUint16(nil, x.bits), nil
}

// GobDecode is the inverse of GobEncode.
func (x *BFloat16) GobDecode(data []byte) error {
	if len(data) != 2 {
		return fmt.Errorf("a BFloat16 is 2 bytes, not %d", len(data))
	}
	x.bits = binary.LittleEndian.Uint16(data)
	return nil
}
