package gpu

import (
	"errors"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// A call on device memory takes one of two ways. Through NCCL, its header says so, and
// a barrier on the host engine compares the headers first: members that differ in where
// their memory is get a MismatchError. Otherwise it is staged: the memory is copied to
// the host and back, and the others see an ordinary call.

// A Call is a collective with its buffers.
type Call struct {
	control.Header
	// The call writes Dst and reads Src on this rank. They may be one buffer, or empty.
	Dst, Src             elem.Buffer
	DstCounts, SrcCounts []int // of AllGatherV and AllToAllV
}

// A HostCall makes a Call on host memory, given that in place of Dst and Src.
type HostCall func(dst, src elem.Buffer) error

// NeedsCUDA reports whether a buffer is on a device or follows a stream.
func (c *Call) NeedsCUDA() bool { return elem.NeedsCUDA(c.Dst) || elem.NeedsCUDA(c.Src) }

// UsesHost reports whether a buffer has host memory.
func (c *Call) UsesHost() bool { return onHost(c.Dst) || onHost(c.Src) }

func onHost(b elem.Buffer) bool { return !elem.OnDevice(b) && b.Len() > 0 }

// common returns the one buffer that all members have, in a call where the other may be
// missing on some. The header can then speak only for that one.
func (c *Call) common() (b elem.Buffer, partial bool) {
	if c.Call == control.Gather {
		return c.Src, true
	}
	return c.Dst, c.Call == control.Scatter || c.Call == control.AllGatherV
}

// Route returns c, with Device set in its header if NCCL could carry this rank's part.
func (q *Queue) Route(c Call) Call {
	if b, partial := c.common(); partial {
		c.Device = elem.OnDevice(b)
	} else {
		c.Device = !c.UsesHost() && (c.Op == 0 || reduces(&c.Header))
	}
	c.Device = c.Device && c.Count > 0 && q.onNCCL
	return c
}

// Run is the body of a call that has been through Route.
func (q *Queue) Run(c Call, host HostCall) (err error) {
	defer q.abortIfFailed()
	viaNCCL := c.Device
	if _, partial := c.common(); viaNCCL && partial {
		viaNCCL, err = q.everywhere(!c.UsesHost())
	} else if viaNCCL {
		err = q.host.Barrier()
	}
	if err != nil {
		return err
	}
	return q.RunAgreed(c, viaNCCL, host)
}

// RunAgreed is Run once the members have compared their headers, and agree on whether all
// their memory suits NCCL.
func (q *Queue) RunAgreed(c Call, viaNCCL bool, host HostCall) error {
	defer q.abortIfFailed()
	if viaNCCL && q.onNCCL {
		onHeap := c // only on this path
		return q.launch(func() error { return q.enqueue(&onHeap) }, c.Dst, c.Src)
	}
	return q.stage(c.Dst, c.Src, host)
}

// RouteMany is Route for an AllReduceMany.
func (q *Queue) RouteMany(h *control.Header) { h.Device = q.onNCCL && h.Count > 0 && reduces(h) }

// RunMany is the body of an AllReduceMany: one launch on NCCL, or else buffer by buffer.
func (q *Queue) RunMany(h control.Header, bufs []elem.Buffer) error {
	defer q.abortIfFailed()
	allOnDevice, err := q.everywhere(!slices.ContainsFunc(bufs, onHost))
	if err == nil && allOnDevice && h.Device {
		return q.launch(func() (err error) {
			for i := 0; i < len(bufs) && err == nil; i++ {
				if bufs[i].Len() > 0 {
					err = q.reduce(&h, bufs[i], bufs[i])
				}
			}
			return err
		}, bufs...)
	}
	for i := 0; i < len(bufs) && err == nil; i++ {
		err = q.stage(bufs[i], bufs[i], func(buf, _ elem.Buffer) error {
			return q.host.Reduce(elem.Bytes(buf), h.Type, h.Op, engine.Everyone)
		})
	}
	return err
}

// everywhere reports whether something holds on all members.
func (q *Queue) everywhere(holds bool) (bool, error) {
	all := []bool{holds}
	err := q.host.Reduce(record.Bytes(all), elem.Bool, elem.And, engine.Everyone)
	return all[0], err
}

// launch runs a collective on NCCL, once all members are known to have made the same.
func (q *Queue) launch(enqueue func() error, bufs ...elem.Buffer) error {
	if q.comm == nil { // its first use
		err := q.Connect()
		if _, agreed := errors.AsType[*initError](err); agreed {
			err = q.monitor.Fail(err)
		}
		if err != nil {
			return err
		}
	}
	if err := q.follow(bufs...); err != nil {
		return err
	}
	if err := q.comm.Start(enqueue); err != nil {
		return q.fail(err)
	}
	return q.confirm()
}

// complete starts what enqueue puts on the stream as one group, and waits for it.
func (q *Queue) complete(peers []int, enqueue func() error) error {
	if err := q.comm.Start(enqueue); err != nil {
		return q.fail(err)
	}
	return q.wait(peers)
}

// stage runs host with host memory in place of device memory.
func (q *Queue) stage(dst, src elem.Buffer, host HostCall) error {
	if err := q.follow(dst, src); err != nil {
		return err
	}
	if err := q.wait(nil); err != nil {
		return err
	}
	var dstRoom, srcRoom scratch.Buffer
	defer dstRoom.Release()
	defer srcRoom.Release()
	hostSrc := q.hostCopy(src, &srcRoom)
	hostDst := hostSrc
	if dst != src {
		hostDst = q.hostCopy(dst, &dstRoom)
	}
	if err := q.Copy(hostSrc, src); err != nil {
		return err
	}
	if err := host(hostDst, hostSrc); err != nil {
		return err
	}
	return q.Copy(dst, hostDst)
}

// hostCopy returns b if it is on the host, and otherwise room for a copy of it.
func (q *Queue) hostCopy(b elem.Buffer, room *scratch.Buffer) elem.Buffer {
	if !elem.OnDevice(b) || b.Len() == 0 {
		return b
	}
	q.gpu.OnStaging()
	// Go aligns memory of at least this size for any element.
	size := elem.SizeOf(b)
	return elem.Retype(room.Reserve(max(size, elem.MaxSize))[:size], elem.TypeIn(b))
}
