package gpu

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/ncclbind"
)

// A tagged message goes on beside its group's calls, so it cannot use the group's Queue. Its
// device memory is staged on the buffer's own stream, by the goroutine that starts or waits for it.

// Stage waits for the work on b's stream, and returns host memory that stands for b. That has
// b's contents if read is set.
func (g *GPU) Stage(b elem.Buffer, read bool) ([]byte, error) {
	if b.Len() == 0 {
		return nil, nil
	}
	d, stream, err := g.streamOf(b)
	if err != nil {
		return nil, err
	}
	if !elem.OnDevice(b) {
		return elem.Bytes(b), stream.Synchronize()
	}
	host := make([]byte, elem.SizeOf(b))
	if !read {
		return host, nil
	}
	src, err := wrap[byte](d, b)
	if err != nil {
		return nil, err
	}
	return host, ncclbind.Download(host, src, stream)
}

// Unstage fills b, which is on the device, from the start of host.
func (g *GPU) Unstage(b elem.Buffer, host []byte) error {
	if b.Len() == 0 {
		return nil
	}
	d, stream, err := g.streamOf(b)
	if err != nil {
		return err
	}
	dst, err := wrap[byte](d, b)
	if err != nil {
		return err
	}
	return ncclbind.Upload(dst, host[:elem.SizeOf(b)], stream)
}

func (g *GPU) streamOf(b elem.Buffer) (d *ncclbind.Device, s ncclbind.Stream, err error) {
	if d, err = g.open(); err == nil {
		s, err = d.WrapStream(elem.Stream(b))
	}
	return d, s, err
}
