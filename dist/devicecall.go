package dist

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/lockstep/lockstep/internal/backend/ucc"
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

// A deviceCall is a collective in which a buffer needs CUDA.
type deviceCall struct {
	header  control.Header // with Device set if NCCL could carry this rank's part
	invalid error
	// The call writes dst and reads src. They may be one buffer, or empty.
	dst, src Buffer
	// If wary, one rank may have a host buffer that the header does not speak for.
	wary bool
}

func needCUDA(a, b Buffer) bool { return elem.NeedsCUDA(a) || elem.NeedsCUDA(b) }

// offHost reports whether b holds no host memory.
func offHost(b Buffer) bool { return elem.OnDevice(b) || b.Len() == 0 }

func (g *Group) callOnDevice(ctx context.Context, c deviceCall, viaNCCL func() error, onHost func(dst, src Buffer) error) error {
	h := &c.header
	h.Device = h.Device && h.Count > 0 && g != nil && g.device.nccl
	return g.call(ctx, h, g.checkOnDevice(c.invalid, c.dst, c.src), func() error {
		defer g.abortIfFailed()
		if !h.Device {
			return g.stage(c.dst, c.src, onHost)
		}
		switch all, err := g.allOffHost(&c); {
		case err != nil:
			return err
		case !all:
			return g.stage(c.dst, c.src, onHost)
		}
		return g.launch(viaNCCL, c.dst, c.src)
	})
}

// allOffHost compares the members' headers, and reports whether none has host memory.
func (g *Group) allOffHost(c *deviceCall) (bool, error) {
	if !c.wary {
		return true, g.engine.Barrier()
	}
	return g.everywhere(offHost(c.dst) && offHost(c.src))
}

// everywhere reports whether something holds on all members, as part of a call.
func (g *Group) everywhere(holds bool) (bool, error) {
	all := []bool{holds}
	err := g.engine.Reduce(record.Bytes(all), elem.Bool, And, engine.Everyone)
	return all[0], err
}

// checkOnDevice adds the driver's opinion of the buffers to the result of the other checks.
func (g *Group) checkOnDevice(invalid error, bufs ...Buffer) error {
	if invalid == nil && g.Backend() == uccBackend {
		invalid = driverSuitsUCC()
	}
	for i, b := range bufs {
		if invalid == nil && g.Rank() >= 0 && g.job != nil && (i == 0 || b != bufs[i-1]) {
			invalid = g.job.device.gpu.Check(b)
		}
	}
	return invalid
}

var driverSuitsUCC = sync.OnceValue(ucc.CheckInstalledDriver)

// abortIfFailed must end each call that has used the queue.
func (g *Group) abortIfFailed() {
	if g.monitor.Failed() {
		g.device.queue.Abort()
	}
}

// launch runs a collective on NCCL, once all members are known to have made the same.
func (g *Group) launch(viaNCCL func() error, bufs ...Buffer) error {
	if err := g.needNCCL(); err != nil {
		return err
	}
	if err := g.device.queue.Follow(bufs...); err != nil {
		return err
	}
	if err := viaNCCL(); err != nil {
		return err
	}
	// A kernel that is aborted runs through its steps without data, so its peers' kernels
	// can end with a wrong result and no error. A member that aborted never gets here.
	return g.engine.Barrier()
}

// settle waits for the work that the buffers follow.
func (g *Group) settle(bufs ...Buffer) error {
	if err := g.device.queue.Follow(bufs...); err != nil {
		return err
	}
	return g.device.queue.Wait(nil)
}

// stage runs onHost with host memory in place of device memory.
func (g *Group) stage(dst, src Buffer, onHost func(dst, src Buffer) error) error {
	if err := g.settle(dst, src); err != nil {
		return err
	}
	var dstRoom, srcRoom scratch.Buffer
	defer dstRoom.Release()
	defer srcRoom.Release()
	hostSrc := g.standIn(src, &srcRoom)
	hostDst := hostSrc
	if dst != src {
		hostDst = g.standIn(dst, &dstRoom)
	}
	if err := g.copyIfStaged(src, hostSrc, src); err != nil {
		return err
	}
	if err := onHost(hostDst, hostSrc); err != nil {
		return err
	}
	return g.copyIfStaged(dst, dst, hostDst)
}

// standIn returns b if it is on the host, and otherwise host memory of its shape.
func (g *Group) standIn(b Buffer, room *scratch.Buffer) Buffer {
	if !elem.OnDevice(b) || b.Len() == 0 {
		return b
	}
	g.job.warnOfStaging()
	// Go aligns memory of at least this size for any element.
	size := elem.SizeOf(b)
	return elem.Retype(room.Reserve(max(size, elem.MaxSize))[:size], elem.TypeIn(b))
}

// warnOfStaging says once on each node why auto did not take NCCL.
func (j *job) warnOfStaging() {
	if d := &j.device; d.obstacle != nil && j.settings.backend == autoBackend && j.topology.localRank == 0 {
		d.warnOnce.Do(func() {
			slog.Warn(fmt.Sprint("dist: device memory goes through the host, which is slower, because ", d.obstacle))
		})
	}
}

func (g *Group) copyIfStaged(original, dst, src Buffer) error {
	if !elem.OnDevice(original) {
		return nil
	}
	return g.device.queue.Copy(dst, src)
}

// either returns the one of two buffers that a call in place is using.
func either(dst, src Buffer) []byte { return elem.Bytes(cmp.Or(dst, src)) }
