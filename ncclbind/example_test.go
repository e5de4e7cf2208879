package ncclbind_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/ncclbind"
)

// A program can ask what this machine has, with or without a GPU.
func ExampleDescribeDevice() {
	_, err := ncclbind.DescribeDevice(1000)
	fmt.Println(errors.Is(err, ncclbind.ErrNoDriver) || errors.Is(err, ncclbind.ErrNoDevice))
	// Output: true
}

// With several ranks, one makes the ID and sends it to the others, and each opens its own GPU.
func ExampleAllReduce() {
	sum := func(ctx context.Context, values []float32) (err error) {
		release := func(f func() error) { err = errors.Join(err, f()) }
		device, err := ncclbind.OpenDevice(0)
		if err != nil {
			return err
		}
		defer release(device.Close)
		stream, err := device.NewStream()
		if err != nil {
			return err
		}
		defer release(stream.Close)
		buf, err := ncclbind.Alloc[float32](device, len(values))
		if err != nil {
			return err
		}
		defer release(buf.Free)
		id, err := ncclbind.NewUniqueID()
		if err != nil {
			return err
		}
		comm, err := ncclbind.NewComm(ctx, device, id, 0, 1)
		if err != nil {
			return err
		}
		defer release(func() error { return comm.Finalize(ctx) })

		if err := ncclbind.Upload(buf, values, stream); err != nil {
			return err
		}
		if err := ncclbind.AllReduce(ctx, comm, buf, buf, ncclbind.Sum, stream); err != nil {
			return err
		}
		if err := comm.Wait(ctx, stream); err != nil {
			return err
		}
		return ncclbind.Download(values, buf, stream)
	}
	values := []float32{1, 2, 3}
	fmt.Println(sum(context.Background(), values), values)
}
