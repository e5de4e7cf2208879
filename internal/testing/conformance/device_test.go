package conformance

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/ncclbind"
)

// onDevice says that each call is to be made on copies of its buffers in device memory.
var onDevice = os.Getenv("LOCKSTEP_TEST_DEVICE") == "1"

func throughNCCL(g *dist.Group) bool { return onDevice && g.Backend() == "nccl" }

// A mirror makes a group's calls where the suite is to make them. On a device the
// copies overlap as the originals do, and have guards around them. They arrive by an
// unfinished copy on a stream, and all come back, so that a stray write shows.
type mirror struct {
	*dist.Group
	t *testing.T

	device  *ncclbind.Device
	stream  ncclbind.Stream
	host    []byte
	pinned  ncclbind.Buffer[byte]
	arena   ncclbind.Buffer[byte]
	retired []ncclbind.Buffer[byte] // freeing waits for the device, so it is left to the end
	calls   int
}

var mirrors sync.Map // by *dist.Group

// on returns g's mirror, which lasts as long as the test that first asked for it.
func on(t *testing.T, g *dist.Group) *mirror {
	known, loaded := mirrors.LoadOrStore(g, &mirror{Group: g, t: t})
	m := known.(*mirror)
	if loaded {
		return m
	}
	t.Cleanup(func() { mirrors.Delete(g) })
	if onDevice {
		m.device = must(ncclbind.OpenDevice(max(dist.DeviceIndex(), 0)))
		m.stream = must(m.device.NewStream())
		t.Cleanup(func() {
			for _, b := range append(m.retired, m.pinned, m.arena) {
				require.NoError(t, b.Free())
			}
			require.NoError(t, cmp.Or(m.stream.Close(), m.device.Close()))
		})
	}
	return m
}

const (
	guardSize = 64
	guardByte = 0x5a
)

// layOut returns the place of each buffer in the arena, and the size that takes.
func layOut(bufs []dist.Buffer) (places []int, size int) {
	order := series(0, len(bufs), func(i int) int { return i })
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(elem.Address(bufs[a]), elem.Address(bufs[b])) })
	places = make([]int, len(bufs))
	var end uintptr // of the host memory that has been placed
	for _, i := range order {
		start, n := elem.Address(bufs[i]), elem.SizeOf(bufs[i])
		if n == 0 {
			continue
		}
		places[i] = size - int(end-start)
		if start >= end {
			places[i] = (size/guardSize+2)*guardSize + int(start%guardSize)
		}
		end, size = max(end, start+uintptr(n)), max(size, places[i]+n)
	}
	return places, size + guardSize
}

// with runs call on the buffers, or on their copies.
func (m *mirror) with(call func(bufs []dist.Buffer) error, bufs ...dist.Buffer) error {
	if !onDevice {
		return call(bufs)
	}
	places, size := layOut(bufs)
	if size > m.arena.Len() {
		m.retired = append(m.retired, m.pinned, m.arena)
		m.arena = must(ncclbind.Alloc[byte](m.device, 2*size))
		var err error
		m.host, m.pinned, err = ncclbind.AllocPinned[byte](m.device, 2*size)
		require.NoError(m.t, err)
	}
	// Every other call follows the default stream, without being told to.
	stream := m.stream
	m.calls++
	if m.calls%2 == 0 {
		stream = m.device.DefaultStream()
	}
	blank, copies := slices.Repeat([]byte{guardByte}, size), slices.Clone(bufs)
	copy(m.host, blank)
	for i, b := range bufs {
		if elem.Fault(b) != nil || elem.TypeIn(b) == elem.None {
			continue
		}
		copy(m.host[places[i]:], elem.Bytes(b))
		copies[i] = elem.AtAddress(m.arena.Ptr()+uintptr(places[i]), b.Len(), elem.TypeIn(b))
		if stream.Handle() != 0 {
			copies[i] = copies[i].OnStream(stream.Handle())
		}
	}
	require.NoError(m.t, ncclbind.Copy(m.arena.Sub(0, size), m.pinned.Sub(0, size), stream))

	err := call(copies)

	require.NoError(m.t, ncclbind.Download(m.host[:size], m.arena.Sub(0, size), stream))
	for i, b := range bufs {
		copy(elem.Bytes(b), m.host[places[i]:])
	}
	for i, b := range bufs {
		copy(m.host[places[i]:][:elem.SizeOf(b)], blank)
	}
	same(m.t, blank, m.host[:size], "the device memory around the buffers")
	return err
}

func (m *mirror) Broadcast(ctx context.Context, buf dist.Buffer, root int) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.Broadcast(ctx, b[0], root) }, buf)
}

func (m *mirror) AllReduce(ctx context.Context, buf dist.Buffer, op dist.Op) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.AllReduce(ctx, b[0], op) }, buf)
}

func (m *mirror) Reduce(ctx context.Context, buf dist.Buffer, op dist.Op, root int) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.Reduce(ctx, b[0], op, root) }, buf)
}

func (m *mirror) ReduceScatter(ctx context.Context, dst, src dist.Buffer, op dist.Op) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.ReduceScatter(ctx, b[0], b[1], op) }, dst, src)
}

func (m *mirror) AllGather(ctx context.Context, dst, src dist.Buffer) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.AllGather(ctx, b[0], b[1]) }, dst, src)
}

func (m *mirror) Gather(ctx context.Context, dst, src dist.Buffer, root int) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.Gather(ctx, b[0], b[1], root) }, dst, src)
}

func (m *mirror) Scatter(ctx context.Context, dst, src dist.Buffer, root int) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.Scatter(ctx, b[0], b[1], root) }, dst, src)
}

func (m *mirror) AllToAll(ctx context.Context, dst, src dist.Buffer) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.AllToAll(ctx, b[0], b[1]) }, dst, src)
}

func (m *mirror) AllGatherV(ctx context.Context, dst dist.Buffer, counts []int, src dist.Buffer) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.AllGatherV(ctx, b[0], counts, b[1]) }, dst, src)
}

func (m *mirror) AllToAllV(ctx context.Context, dst dist.Buffer, dstCounts []int, src dist.Buffer, srcCounts []int) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.AllToAllV(ctx, b[0], dstCounts, b[1], srcCounts) }, dst, src)
}

func (m *mirror) Send(ctx context.Context, buf dist.Buffer, dest int) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.Send(ctx, b[0], dest) }, buf)
}

func (m *mirror) Recv(ctx context.Context, buf dist.Buffer, source int) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.Recv(ctx, b[0], source) }, buf)
}

// A transfer is a dist.Transfer that is still to be made, with dist.To or dist.From.
type transfer struct {
	make func(peer int, buf dist.Buffer) dist.Transfer
	peer int
	buf  dist.Buffer
}

func to(dest int, buf dist.Buffer) transfer     { return transfer{dist.To, dest, buf} }
func from(source int, buf dist.Buffer) transfer { return transfer{dist.From, source, buf} }

func (m *mirror) Exchange(ctx context.Context, transfers ...transfer) error {
	var bufs []dist.Buffer
	for _, t := range transfers {
		bufs = append(bufs, t.buf)
	}
	return m.with(func(b []dist.Buffer) error {
		var made []dist.Transfer
		for i, t := range transfers {
			made = append(made, t.make(t.peer, b[i]))
		}
		return m.Group.Exchange(ctx, made...)
	}, bufs...)
}
