// Particles lets particles drift around a ring of length 1. Each rank owns a stretch of it, and
// after every step the particles that have left migrate to their new owners. Rank 0 writes a line
// for each particle. The file is the same for any number of ranks.
//
//	distrun -n 4 particles -count 100000 -steps 100 -o particles.txt
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/lockstep/lockstep/dist"
)

var (
	count  = flag.Int("count", 100_000, "particles")
	steps  = flag.Int("steps", 100, "time steps")
	output = flag.String("o", "particles.txt", "file to write")
)

type particle struct {
	id                 int
	position, velocity float64
}

func newParticle(id int) particle {
	random := rand.New(rand.NewPCG(uint64(id), 0))
	return particle{id, random.Float64(), 0.6*random.Float64() - 0.3}
}

func (p *particle) move() {
	p.position += p.velocity
	p.position -= math.Floor(p.position)
}

func (p *particle) owner(ranks int) int { return min(int(p.position*float64(ranks)), ranks-1) }

func main() {
	flag.Parse()
	dist.Main(run)
}

func run(ctx context.Context, world *dist.Group) (err error) {
	if *count < world.Size() || *steps < 0 {
		return fmt.Errorf("-count must be at least the %d ranks, and -steps 0 or more", world.Size())
	}
	var mine []particle
	for id := world.Rank(); id < *count; id += world.Size() {
		mine = append(mine, newParticle(id))
	}
	for step := 0; ; step++ {
		if mine, err = migrate(ctx, world, mine); err != nil {
			return err
		}
		if step == *steps {
			return write(ctx, world, mine)
		}
		for i := range mine {
			mine[i].move()
		}
	}
}

// The directions, which are the tags. With two ranks, both lead to the same neighbour.
const (
	left = iota
	right
)

// migrate passes particles from neighbour to neighbour until all have reached their owners.
func migrate(ctx context.Context, world *dist.Group, mine []particle) ([]particle, error) {
	rank, ranks := world.Rank(), world.Size()
	neighbours := [2]int{(rank + ranks - 1) % ranks, (rank + 1) % ranks}
	for {
		var leaving [2][]particle
		mine = slices.DeleteFunc(mine, func(p particle) bool {
			switch distance := (p.owner(ranks) - rank + ranks) % ranks; {
			case distance == 0:
				return false
			case 2*distance < ranks:
				leaving[right] = append(leaving[right], p)
			default:
				leaving[left] = append(leaving[left], p)
			}
			return true
		})
		most, err := dist.AllReduceScalar(ctx, world, max(len(leaving[left]), len(leaving[right])), dist.Max)
		if err != nil || most == 0 {
			return mine, err
		}
		for direction, dest := range neighbours {
			arrived, err := shift(ctx, world, leaving[direction], dest, neighbours[1-direction], direction, most)
			if err != nil {
				return nil, err
			}
			mine = append(mine, arrived...)
		}
	}
}

// shift sends particles to dest, and returns those from source, of which there are at most most.
func shift(ctx context.Context, world *dist.Group, leaving []particle, dest, source, tag, most int) ([]particle, error) {
	room := make([]particle, most)
	recv, err := world.StartRecv(ctx, dist.Records(room), source, tag)
	if err != nil {
		return nil, err
	}
	send, err := world.StartSend(ctx, dist.Records(leaving), dest, tag)
	if err != nil {
		return nil, err
	}
	err = errors.Join(recv.Wait(ctx), send.Wait(ctx))
	_, n := recv.Received()
	return room[:n], err
}

func write(ctx context.Context, world *dist.Group, mine []particle) error {
	counts := make([]int, world.Size())
	if err := world.Gather(ctx, dist.Slice(counts), dist.Slice([]int{len(mine)}), 0); err != nil {
		return err
	}
	if world.Rank() != 0 {
		return world.GatherV(ctx, dist.Buffer{}, nil, dist.Records(mine), 0)
	}
	all := make([]particle, *count)
	if err := world.GatherV(ctx, dist.Records(all), counts, dist.Records(mine), 0); err != nil {
		return err
	}
	slices.SortFunc(all, func(a, b particle) int { return cmp.Compare(a.id, b.id) })
	var file []byte
	for _, p := range all {
		file = fmt.Appendln(file, p.id, p.position)
	}
	fmt.Printf("writing %s; the ranks hold %v\n", *output, counts)
	return os.WriteFile(*output, file, 0o666)
}
