// Libraries tries each way into a C library, and prints the outcomes, one on a line.
// With the argument "mpi" it is instead a program on package mpi, and with "dist" one on dist.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/mpi"
	"github.com/lockstep/lockstep/ncclbind"
)

func main() {
	switch os.Args[len(os.Args)-1] {
	case "mpi":
		mpi.Main(func(world *mpi.Comm) error {
			fmt.Println("a world of", world.Size())
			return nil
		})
	case "dist":
		dist.Main(func(_ context.Context, world *dist.Group) error {
			fmt.Println("a world of", world.Size(), "on", world.Backend())
			return nil
		})
	default:
		tryAll()
	}
}

func tryAll() {
	ctx := context.Background()
	fmt.Println("mpi.Library:", errorOf(mpi.Library()))
	fmt.Println("mpi.LibraryVersion:", errorOf(mpi.LibraryVersion()))
	fmt.Println("mpi.Init:", mpi.Init())
	fmt.Println("ncclbind.Version:", errorOf(ncclbind.Version()))
	fmt.Println("ncclbind.DriverVersion:", errorOf(ncclbind.DriverVersion()))
	fmt.Println("ncclbind.DeviceCount:", errorOf(ncclbind.DeviceCount()))
	fmt.Println("ncclbind.DescribeDevice:", errorOf(ncclbind.DescribeDevice(0)))
	fmt.Println("ncclbind.OpenDevice:", errorOf(ncclbind.OpenDevice(0)))
	fmt.Println("ncclbind.NewUniqueID:", errorOf(ncclbind.NewUniqueID()))
	fmt.Println("ncclbind.NewComm:", errorOf(ncclbind.NewComm(ctx, nil, ncclbind.UniqueID{}, 0, 1)))
	for _, backend := range []string{"mpi", "ucc", "nccl"} {
		fmt.Printf("backend %s: %v\n", backend, errorOf(dist.Init(ctx, dist.WithBackend(backend))))
	}
}

func errorOf[T any](_ T, err error) error { return err }
