package gpusuite

import (
	"errors"
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/ncclbind"
)

func TestDevices(t *testing.T) {
	count := must(ncclbind.DeviceCount())
	seen := map[[16]byte]bool{}
	for i := range count {
		info := must(ncclbind.DescribeDevice(i))
		require.NotEmpty(t, info.Name)
		seen[info.UUID] = true
	}
	require.Len(t, seen, count)
	require.GreaterOrEqual(t, must(ncclbind.DriverVersion()), 11000)
	for _, index := range []int{-1, count} {
		_, err := ncclbind.OpenDevice(index)
		require.ErrorIs(t, err, ncclbind.ErrNoDevice)
	}

	second := must(ncclbind.OpenDevice(device.Index()))
	require.NoError(t, second.Close())
	require.NoError(t, second.Close())
	_, err := second.NewStream()
	require.ErrorContains(t, err, "already released")
	require.Equal(t, []int{7}, get(t, put(t, 7)), "the first is still open")
}

func TestCopiesAndEvents(t *testing.T) {
	host, pinned, err := ncclbind.AllocPinned[int16](device, 4)
	require.NoError(t, err)
	copy(host, []int16{1, 2, 3, 4})
	a, b := put[int16](t, 0, 0, 0, 0), put[int16](t, 9, 9, 9, 9)
	other, start, end := must(device.NewStream()), must(device.NewEvent()), must(device.NewEvent())

	require.NoError(t, start.Record(other))
	require.NoError(t, ncclbind.Copy(a, pinned, other))
	require.NoError(t, end.Record(other))
	require.NoError(t, stream.WaitEvent(end))
	require.NoError(t, ncclbind.Copy(b.Sub(0, 2), a.Sub(2, 4), stream))
	require.NoError(t, ncclbind.Copy(pinned, b, stream))
	require.NoError(t, stream.Synchronize())
	require.Equal(t, []int16{3, 4, 9, 9}, host)
	require.True(t, must(stream.Done()))
	require.NoError(t, end.Synchronize())
	require.True(t, must(end.Done()))
	require.Positive(t, must(end.Since(start)))

	for range 2 {
		for _, release := range []func() error{other.Close, start.Close, end.Close, pinned.Free} {
			require.NoError(t, release())
		}
	}
	require.ErrorContains(t, other.Synchronize(), "the Stream is nil, or was already released")
	require.ErrorContains(t, end.Record(stream), "the Event is nil, or was already released")
	require.ErrorContains(t, ncclbind.Copy(a, pinned, stream), "the Buffer is nil, or was already released")
}

func TestWrapping(t *testing.T) {
	b := put[float64](t, 1, 2, 3)
	view := must(ncclbind.Wrap[float64](device, b.Ptr()+8, 2))
	theirs := must(device.WrapStream(stream.Handle()))
	require.NoError(t, ncclbind.Upload(view, []float64{5, 6}, theirs))
	require.NoError(t, view.Free())
	require.NoError(t, theirs.Close())
	require.Equal(t, []float64{1, 5, 6}, get(t, b), "neither was released")
}

func second[T any](_ T, err error) error { return err }

func TestMistakesWithMemory(t *testing.T) {
	b, host := put[int32](t, 1, 2, 3), make([]int32, 1<<16)
	for want, err := range map[string]error{
		"cannot have -1 elements":             second(ncclbind.Alloc[int32](device, -1)),
		"out of memory":                       second(ncclbind.Alloc[int32](device, 1<<44)),
		"the Device is nil":                   second(ncclbind.Alloc[int32](nil, 1)),
		"is not the address of device memory": second(ncclbind.Wrap[int32](device, uintptr(unsafe.Pointer(&host[0])), 1)), // only a number
		"its allocation ends after":           second(ncclbind.Wrap[int32](device, b.Ptr(), 1<<30)),
		"is not aligned for int32":            second(ncclbind.Wrap[int32](device, b.Ptr()+1, 1)),
		"per-thread default stream":           second(device.WrapStream(2)),
		"its length must be 3":                ncclbind.Upload(b, host, stream),
		"the Stream is nil":                   ncclbind.Download(host[:3], b, ncclbind.Stream{}),
		"overlap":                             ncclbind.Copy(b.Sub(0, 2), b.Sub(1, 3), stream),
		"a part of a buffer":                  b.Sub(0, 1).Free(),
	} {
		require.ErrorContains(t, err, want)
	}
	require.Panics(t, func() { b.Sub(1, 4) })
	require.Equal(t, []int32{1, 2, 3}, get(t, b))
}

// onNewThread runs f on a thread that ends with it.
func onNewThread(f func()) {
	var wg sync.WaitGroup
	wg.Go(func() {
		runtime.LockOSThread()
		f()
	})
	wg.Wait()
}

func TestEachCallOnAnotherThread(t *testing.T) {
	c, got := newComm(t), make([]int32, 1)
	var s ncclbind.Stream
	var b ncclbind.Buffer[int32]
	for _, step := range []func() error{
		func() (err error) { s, err = device.NewStream(); return err },
		func() (err error) { b, err = ncclbind.Alloc[int32](device, 1); return err },
		func() error { return ncclbind.Upload(b, []int32{2}, s) },
		func() error { return ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, s) },
		func() error {
			return c.Group(ctx, func() error {
				for range 100 { // each is a chance to change threads
					runtime.Gosched()
				}
				return ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, s)
			})
		},
		func() error { return c.Wait(ctx, s) },
		func() error { return ncclbind.Download(got, b, s) },
		func() error { return errors.Join(b.Free(), s.Close()) },
	} {
		onNewThread(func() { assert.NoError(t, step()) })
	}
	require.EqualValues(t, 2*n*n, got[0])
}
