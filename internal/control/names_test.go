package control

import (
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestNameRanks(t *testing.T) {
	require.Equal(t, "rank 3", NameRanks([]int{3}))
	require.Equal(t, "ranks 0-2, 4, 5, 7-10", NameRanks([]int{10, 9, 8, 7, 5, 4, 2, 1, 0}))
	require.Equal(t, "3, 1", ListRanks([]int{3, 1}))

	var evens []int
	for rank := range 100 {
		evens = append(evens, 2*rank)
	}
	require.True(t, strings.HasSuffix(NameRanks(evens), "44, 46 and 76 more"))
}

func TestEveryCallHasItsName(t *testing.T) {
	require.Equal(t, "Exchange", Exchange.String())
	require.Equal(t, "AllReduceScalar", AllReduceScalar.String())
}

func TestSizesOnTheWire(t *testing.T) {
	require.EqualValues(t, HeaderSize, unsafe.Sizeof(Header{}))
	require.EqualValues(t, MessageSize, unsafe.Sizeof(Message{}))
	require.Zero(t, unsafe.Sizeof(entry{})%128)
	require.Zero(t, unsafe.Sizeof(tableHead{})%128)
}
