package elem

import (
	"bytes"
	"encoding/gob"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestToBFloat16(t *testing.T) {
	for in, want := range map[uint32]uint16{
		0x3f800000: 0x3f80,
		0x3f808000: 0x3f80, // a tie goes to even
		0x3f818000: 0x3f82,
		0x3f808001: 0x3f81,
		0x80000000: 0x8000,
		0x7f7fffff: 0x7f80, // the largest float32 rounds to infinity
		0x7f800001: 0x7fc0, // a NaN must not become one
		0xffffffff: 0xffff,
	} {
		require.Equal(t, want, ToBFloat16(math.Float32frombits(in)).bits, "%#x", in)
	}
	require.Equal(t, "-1.5", ToBFloat16(-1.5).String())
}

func TestBFloat16TravelsAsGob(t *testing.T) {
	var wire bytes.Buffer
	var got []BFloat16
	want := []BFloat16{ToBFloat16(0), ToBFloat16(-3.5)}
	require.NoError(t, gob.NewEncoder(&wire).Encode(want))
	require.NoError(t, gob.NewDecoder(&wire).Decode(&got))
	require.Equal(t, want, got)
}
