// Gpu adds up numbers in the memory of each rank's GPU. Start one rank for each GPU:
//
//	mpirun -np 8 ./gpu
//	distrun -n gpu ./gpu
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/ncclbind"
)

func main() { dist.Main(run, dist.WithBackend("nccl")) }

func run(ctx context.Context, world *dist.Group) (err error) {
	fmt.Printf("rank %d of %d has %s\n", world.Rank(), world.Size(), dist.Device())
	device, err := ncclbind.OpenDevice(dist.DeviceIndex())
	if err != nil {
		return err
	}
	values := []float32{1, float32(world.Rank())}
	memory, err := ncclbind.Alloc[float32](device, len(values))
	defer func() { err = errors.Join(err, memory.Free(), device.Close()) }()
	if err != nil {
		return err
	}

	if err := ncclbind.Upload(memory, values, device.DefaultStream()); err != nil {
		return err
	}
	if err := world.AllReduce(ctx, dist.DeviceSlice[float32](memory.Ptr(), memory.Len()), dist.Sum); err != nil {
		return err
	}
	if err := ncclbind.Download(values, memory, device.DefaultStream()); err != nil {
		return err
	}
	dist.PrintOnce("sum over all GPUs:", values)
	return nil
}
