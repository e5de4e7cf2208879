package elem

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestTypeOf(t *testing.T) {
	type token uint16
	require.Equal(t, Half, TypeOf[float16.Float16]())
	require.Equal(t, Uint16, TypeOf[token]())
	require.Equal(t, Brain, TypeOf[BFloat16]())
	require.Equal(t, Int64, TypeOf[time.Duration]())
	require.Equal(t, Uint64, TypeOf[uintptr]())
}

func TestSub(t *testing.T) {
	b := Slice([]uint16{1, 2, 3, 4})
	require.Equal(t, []byte{2, 0, 3, 0}, Bytes(b.Sub(1, 3)))
	require.Zero(t, b.Sub(4, 4).Len())
	require.NoError(t, Fault(b.Sub(4, 4)))
	require.EqualError(t, Fault(b.Sub(2, 5).Sub(0, 0)), "Sub(2, 5) is out of range for a buffer of 4 elements")
	require.Error(t, Fault(b.Sub(-1, 2)))
	require.Error(t, Fault(b.Sub(3, 2)))
}

func TestOverlap(t *testing.T) {
	b := Slice(make([]int32, 8))
	for _, c := range []struct {
		lo, hi  int
		overlap bool
	}{{0, 2, false}, {0, 3, true}, {3, 3, false}, {4, 8, true}, {5, 8, false}} {
		offset, overlap := Overlap(b.Sub(2, 5), b.Sub(c.lo, c.hi))
		require.Equal(t, c.overlap, overlap, c)
		if overlap {
			require.Equal(t, 4*(c.lo-2), offset)
		}
	}
}

func TestDeviceSlice(t *testing.T) {
	b := DeviceSlice[float32](0x7000, 10).OnStream(1).Sub(2, 5)
	require.NoError(t, Fault(b))
	require.True(t, OnDevice(b))
	require.Equal(t, Float32, TypeIn(b))
	require.Equal(t, []uintptr{3, 0x7008, 1}, []uintptr{uintptr(b.Len()), Address(b), Stream(b)})
	require.Nil(t, b.data, "a device address must not look like a pointer")
	offset, overlap := Overlap(DeviceSlice[float32](0x7000, 3), b)
	require.True(t, overlap)
	require.Equal(t, 8, offset)

	require.NoError(t, Fault(DeviceSlice[int](0, 0)))
	require.ErrorContains(t, Fault(DeviceSlice[int](0, 1)), "the address 0")
	require.ErrorContains(t, Fault(DeviceSlice[int](8, -1).OnStream(3)), "a length of -1")
	require.ErrorContains(t, Fault(DeviceSlice[int](8, 1<<48)), "a length of")
	require.ErrorContains(t, Fault(DeviceSlice[int](4, 1)), "not aligned for int64")

	host := Slice([]int{1})
	require.False(t, NeedsCUDA(host))
	require.True(t, NeedsCUDA(host.OnStream(0)))
	require.False(t, OnDevice(host.OnStream(0)))
	require.Zero(t, testjob.Allocations(10, func() { b = DeviceSlice[float32](0x7000, 10).OnStream(1).Sub(2, 5) }))
}
