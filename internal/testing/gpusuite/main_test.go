package gpusuite

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/ncclbind"
)

var (
	ctx    = context.Background()
	device *ncclbind.Device
	stream ncclbind.Stream
	me, n  int
)

func TestMain(m *testing.M) {
	if _, err := ncclbind.DeviceCount(); err != nil {
		fmt.Println("--- SKIP: these tests need a GPU:", err)
		return
	}
	dist.Main(func(_ context.Context, world *dist.Group) error {
		me, n = world.Rank(), world.Size()
		device = must(ncclbind.OpenDevice(dist.DeviceIndex()))
		stream = must(device.NewStream())
		if code := m.Run(); code != 0 {
			os.Exit(code)
		}
		return errors.Join(stream.Close(), device.Close())
	}, dist.WithBackend("nccl"), dist.WithTimeout(2*time.Minute))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func needPeers(t *testing.T) {
	if n == 1 {
		t.Skip("it needs a second rank")
	}
}

// put returns a copy of values on the device, which lasts as long as the test.
func put[T ncclbind.Element](t *testing.T, values ...T) ncclbind.Buffer[T] {
	b := must(ncclbind.Alloc[T](device, len(values)))
	t.Cleanup(func() { require.NoError(t, b.Free()) })
	require.NoError(t, ncclbind.Upload(b, values, stream))
	return b
}

func get[T ncclbind.Element](t *testing.T, b ncclbind.Buffer[T]) []T {
	values := make([]T, b.Len())
	require.NoError(t, ncclbind.Download(values, b, stream))
	return values
}

// byRank returns f of each rank.
func byRank[T any](f func(rank int) T) []T {
	values := make([]T, n)
	for rank := range values {
		values[rank] = f(rank)
	}
	return values
}
