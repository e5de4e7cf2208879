package proc

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzParentIn(f *testing.F) {
	f.Add("orted", uint16(7))
	f.Add("a) R 9 (b", uint16(1))
	f.Fuzz(func(t *testing.T, name string, parent uint16) {
		require.Equal(t, int(parent), parentIn(fmt.Appendf(nil, "12 (%s) S %d 12 12 0", name, parent)))
		require.GreaterOrEqual(t, parentIn([]byte(name)), 0)
	})
}
