package ncclbind

import (
	"cmp"
	"errors"
	"time"
)

// A Stream is a queue of work on a device, done in order. It is a small value. The
// zero Stream is not usable.
type Stream struct {
	device *Device
	handle cuStream
	closed *bool // nil if another library owns the stream
}

// NewStream makes a stream that does not wait for the default stream.
//
// It is cuStreamCreate with CU_STREAM_NON_BLOCKING.
func (d *Device) NewStream() (Stream, error) {
	var handle cuStream
	err := callIn(d, "cuStreamCreate", func(in cuContext) cInt { return cuStreamCreate(in, &handle, cuStreamNonBlocking) })
	if err != nil {
		return Stream{}, err
	}
	return Stream{d, handle, new(bool)}, nil
}

// DefaultStream returns the device's legacy default stream, whose handle is 0.
func (d *Device) DefaultStream() Stream { return Stream{device: d} }

var errPerThread = errors.New("ncclbind: the per-thread default stream cannot be used, because goroutines change threads; make a stream")

// WrapStream returns the stream with the given CUstream or cudaStream_t, which
// another library owns. 0 is the default stream.
func (d *Device) WrapStream(handle uintptr) (Stream, error) {
	if handle == cuStreamPerThread {
		return Stream{}, errPerThread
	}
	_, err := d.current()
	return Stream{device: d, handle: cuStream(handle)}, err
}

// Handle returns the CUstream, which is also a cudaStream_t.
func (s Stream) Handle() uintptr { return uintptr(s.handle) }

func (s Stream) current() (cuContext, error) {
	if s.device == nil || s.closed != nil && *s.closed {
		return 0, errClosed("Stream")
	}
	return s.device.current()
}

// Done reports whether all work on the stream is complete.
//
// It is cuStreamQuery.
func (s Stream) Done() (bool, error) {
	in, err := s.current()
	if err != nil {
		return false, err
	}
	return cudaDone("cuStreamQuery", cuStreamQuery(in, s.handle))
}

// Capturing reports whether the stream is being captured into a CUDA graph.
//
// It is cuStreamIsCapturing.
func (s Stream) Capturing() (bool, error) {
	in, err := s.current()
	if err != nil {
		return false, err
	}
	var status cInt
	err = cudaError("cuStreamIsCapturing", cuStreamIsCapturing(in, s.handle, &status))
	return err == nil && status != cuStreamNotCaptured, err
}

// Synchronize waits for all work on the stream. It cannot be cancelled, so wait for
// a collective with [Comm.Wait].
//
// It is cuStreamSynchronize.
func (s Stream) Synchronize() error {
	return callIn(s, "cuStreamSynchronize", func(in cuContext) cInt { return cuStreamSynchronize(in, s.handle) })
}

// WaitEvent makes later work on the stream follow what e last recorded. It does not
// block.
//
// It is cuStreamWaitEvent.
func (s Stream) WaitEvent(e *Event) error {
	in, err := s.current()
	if err = cmp.Or(err, e.check()); err != nil {
		return err
	}
	return cudaError("cuStreamWaitEvent", cuStreamWaitEvent(in, s.handle, e.handle, 0))
}

// Close destroys a stream from NewStream, once its work is done, and leaves a wrapped
// one alone. Closing twice is harmless.
func (s Stream) Close() error {
	if s.closed == nil || *s.closed {
		return nil
	}
	*s.closed = true
	return callIn(s.device, "cuStreamDestroy", func(in cuContext) cInt { return cuStreamDestroy(in, s.handle) })
}

// An Event marks a point in a stream's work, and the time when it was reached.
type Event struct {
	device *Device
	handle cuEvent // 0 once closed
}

// NewEvent makes an event.
//
// It is cuEventCreate.
func (d *Device) NewEvent() (*Event, error) { return d.newEvent(cuEventDefault) }

// NewUntimedEvent makes an event that is cheaper to record, but that Since cannot use.
func (d *Device) NewUntimedEvent() (*Event, error) { return d.newEvent(cuEventDisableTiming) }

func (d *Device) newEvent(flags cUint) (*Event, error) {
	var handle cuEvent
	if err := callIn(d, "cuEventCreate", func(in cuContext) cInt { return cuEventCreate(in, &handle, flags) }); err != nil {
		return nil, err
	}
	return &Event{d, handle}, nil
}

func (e *Event) check() error {
	if e == nil || e.handle == 0 {
		return errClosed("Event")
	}
	return nil
}

func (e *Event) current() (cuContext, error) {
	if err := e.check(); err != nil {
		return 0, err
	}
	return e.device.current()
}

// Record marks the end of the work that is now on s.
//
// It is cuEventRecord.
func (e *Event) Record(s Stream) error {
	in, err := s.current()
	if err = cmp.Or(err, e.check()); err != nil {
		return err
	}
	return cudaError("cuEventRecord", cuEventRecord(in, e.handle, s.handle))
}

// Done reports whether the mark has been reached.
//
// It is cuEventQuery.
func (e *Event) Done() (bool, error) {
	in, err := e.current()
	if err != nil {
		return false, err
	}
	return cudaDone("cuEventQuery", cuEventQuery(in, e.handle))
}

// Synchronize waits until the mark has been reached.
//
// It is cuEventSynchronize.
func (e *Event) Synchronize() error {
	return callIn(e, "cuEventSynchronize", func(in cuContext) cInt { return cuEventSynchronize(in, e.handle) })
}

// Since returns the device's time from start to e. Both must have been reached.
//
// It is cuEventElapsedTime.
func (e *Event) Since(start *Event) (time.Duration, error) {
	in, err := e.current()
	if err = cmp.Or(err, start.check()); err != nil {
		return 0, err
	}
	var ms cFloat
	err = cudaError("cuEventElapsedTime", cuEventElapsedTime(in, &ms, start.handle, e.handle))
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}

// Close destroys the event. Closing twice is harmless.
func (e *Event) Close() error {
	if e == nil || e.handle == 0 {
		return nil
	}
	handle := e.handle
	e.handle = 0
	return callIn(e.device, "cuEventDestroy", func(in cuContext) cInt { return cuEventDestroy(in, handle) })
}
