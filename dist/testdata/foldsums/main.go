// Foldsums prints checksums of float reductions whose results depend on the order of the
// fold. It needs nine ranks on five hosts, in blocks of 3, 1, 2, 1 and 2.
//
// It uses only the released API. released.txt is its output when it is built in a checkout
// of commit a880132 and run under Open MPI's mpirun. Do not replace that file by the output
// of a later version.
package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"unsafe"

	"github.com/x448/float16"

	"github.com/lockstep/lockstep/dist"
)

// The order of a group's members places them as a launcher would.
var placements = []struct {
	name    string
	members []int
}{
	{"block", []int{0, 1, 2, 3, 4, 5, 6, 7, 8}},
	{"interleaved", []int{4, 0, 7, 3, 1, 6, 5, 8, 2}},
	{"one-a-host", []int{0, 3, 4, 6, 7}},
}

// sizes are in bytes, and lie between those at which the algorithm changes. 0 is one element.
var sizes = []int{0, 56, 4008, 30_008, 200_008, 1_400_008, 4_300_008}

func main() {
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		dist.PrintOnce("backend", world.Backend(), "on", dist.NumNodes(), "nodes")
		for _, p := range placements {
			g, err := world.NewGroup(ctx, p.members)
			if err == nil && g.Rank() >= 0 {
				err = errors.Join(
					printSums(ctx, g, p.name+" float32", func(x float64) float32 { return float32(x) }),
					printSums(ctx, g, p.name+" float64", func(x float64) float64 { return x }),
					printSums(ctx, g, p.name+" bfloat16", func(x float64) dist.BFloat16 { return dist.ToBFloat16(float32(x)) }),
					printSums(ctx, g, p.name+" float16", func(x float64) float16.Float16 { return float16.Fromfloat32(float32(x)) }),
				)
			}
			if err = errors.Join(err, world.Barrier(ctx)); err != nil {
				return err
			}
		}
		return nil
	})
}

// printSums has world rank 0 print a line for each size and operation.
func printSums[T dist.Element](ctx context.Context, g *dist.Group, label string, convert func(float64) T) error {
	width := int(unsafe.Sizeof(*new(T)))
	random := rand.NewPCG(1, uint64(g.Rank()))
	for _, size := range sizes {
		count := max(size/width, 1)
		operands := make([]T, count+g.Size()) // ReduceScatter rounds the count up
		for i := range operands {
			// All 53 bits are random, and the magnitudes differ, so nearly every sum is rounded.
			bits := random.Uint64()
			operands[i] = convert(float64(int64(bits)) / float64(uint64(1)<<(56+bits%8)))
		}
		for _, op := range []dist.Op{dist.Sum, dist.Avg} {
			own, err := reduceInEveryWay(ctx, g, operands, count, op)
			if err != nil {
				return err
			}
			all, err := dist.AllGatherLists(ctx, g, [][]uint32{own})
			if err != nil {
				return err
			}
			line := fmt.Sprintf("sums: %s×%d %v:", label, count, op)
			for i, call := range calls {
				var byRank []uint32
				for _, sums := range all {
					byRank = append(byRank, sums[i])
				}
				line += fmt.Sprintf(" %s %08x", call, checksum(byRank))
			}
			dist.PrintOnce(line)
		}
	}
	return nil
}

var calls = []string{"AllReduce", "Reduce", "ReduceScatter", "AllReduceMany", "Buckets"}

// reduceInEveryWay returns the checksum of this rank's result of each of calls.
func reduceInEveryWay[T dist.Element](ctx context.Context, g *dist.Group, operands []T, count int, op dist.Op) (sums []uint32, err error) {
	buf := make([]T, count)
	whole := dist.Slice(buf)
	pieces := []dist.Buffer{whole.Sub(count/3, count), whole.Sub(0, count/50), whole.Sub(count/50, count/3)}
	buckets, err := dist.NewBuckets(g, pieces, op, 1<<20)
	if err != nil {
		return nil, err
	}
	share := (count + g.Size() - 1) / g.Size()
	for _, call := range calls {
		copy(buf, operands)
		switch call {
		case "AllReduce":
			err = g.AllReduce(ctx, whole, op)
		case "Reduce":
			err = g.Reduce(ctx, whole, op, count%g.Size())
		case "ReduceScatter":
			err = g.ReduceScatter(ctx, whole.Sub(0, share), dist.Slice(operands[:share*g.Size()]), op)
		case "AllReduceMany":
			err = g.AllReduceMany(ctx, pieces, op)
		case "Buckets":
			err = buckets.Wait(ctx)
		}
		if err != nil {
			return nil, err
		}
		sums = append(sums, checksum(buf))
	}
	return sums, nil
}

func checksum[T dist.Element](values []T) uint32 {
	// Elements hold no pointers, and encoding them would take longer than the calls do.
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), len(values)*int(unsafe.Sizeof(values[0])))
	return crc32.ChecksumIEEE(bytes)
}
