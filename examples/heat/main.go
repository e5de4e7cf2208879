// Heat solves the heat equation on a plate whose top edge is held at 1 and whose
// other edges are held at 0. Each rank owns a tile, swaps its border with its four
// neighbours at every step, and writes its part of one shared file: the plate as
// float64, row by row. The file is the same for any number of ranks.
//
//	mpirun -np 4 heat -rows 200 -columns 300 -steps 1000 -o heat.bin
package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"os"

	"github.com/lockstep/lockstep/mpi"
)

var (
	rows    = flag.Int("rows", 200, "rows of the plate")
	columns = flag.Int("columns", 300, "columns of the plate")
	steps   = flag.Int("steps", 1000, "time steps")
	output  = flag.String("o", "heat.bin", "file to write")
)

func main() {
	flag.Parse()
	mpi.Main(run)
}

func run(world *mpi.Comm) error {
	if *steps < 0 {
		return fmt.Errorf("-steps is %d; it must be 0 or more", *steps)
	}
	t, err := newTile(world, *rows, *columns)
	if err != nil {
		return err
	}
	change := []float64{0}
	for range *steps {
		if err := t.swapHalos(); err != nil {
			return err
		}
		change[0] = t.step()
	}
	if err := errors.Join(mpi.Allreduce(world, change, change, mpi.Max), t.write(*output)); err != nil {
		return err
	}
	if world.Rank() == 0 {
		fmt.Printf("wrote %s; the last step changed no cell by more than %.3g\n", *output, change[0])
	}
	return nil
}

// A tile is one rank's part of the plate, with a halo of one cell all round.
type tile struct {
	grid               *mpi.Cart
	plate, size, start []int // rows, then columns
	width              int   // of a row with its halo
	now, next          []float64
	edges              [2]*mpi.Datatype[float64] // a row and a column
}

func newTile(world *mpi.Comm, rows, columns int) (*tile, error) {
	dims, err := mpi.DimsCreate(world.Size(), []int{0, 0})
	if err != nil {
		return nil, err
	}
	if rows < dims[0] || columns < dims[1] {
		return nil, fmt.Errorf("a plate of %d×%d is too small for %d×%d ranks; raise -rows and -columns", rows, columns, dims[0], dims[1])
	}
	t := &tile{plate: []int{rows, columns}}
	if t.grid, err = world.CartCreate(dims, nil, true); err != nil {
		return nil, err
	}
	coords, err := t.grid.Coords(t.grid.Rank())
	if err != nil {
		return nil, err
	}
	for d, n := range t.plate {
		start, end := n*coords[d]/dims[d], n*(coords[d]+1)/dims[d]
		t.start, t.size = append(t.start, start), append(t.size, end-start)
	}
	t.width = t.size[1] + 2
	t.now, t.next = make([]float64, (t.size[0]+2)*t.width), make([]float64, (t.size[0]+2)*t.width)
	if coords[0] == 0 {
		for j := range t.width {
			t.now[j], t.next[j] = 1, 1
		}
	}
	if t.edges[0], err = mpi.Vector[float64](1, t.size[1], t.width); err != nil {
		return nil, err
	}
	t.edges[1], err = mpi.Vector[float64](t.size[0], 1, t.width)
	return t, err
}

// swapHalos leaves alone a halo at the plate's edge, where the neighbour is ProcNull.
func (t *tile) swapHalos() error {
	for d, stride := range []int{t.width, 1} {
		lower, upper, err := t.grid.Shift(d, 1)
		if err != nil {
			return err
		}
		first := t.width + 1
		last := first + (t.size[d]-1)*stride
		if _, err := t.edges[d].Sendrecv(t.grid.Comm, t.now[first-stride:], lower, 0, t.now[last:], upper, 0); err != nil {
			return err
		}
		if _, err := t.edges[d].Sendrecv(t.grid.Comm, t.now[last+stride:], upper, 0, t.now[first:], lower, 0); err != nil {
			return err
		}
	}
	return nil
}

// step advances time, and returns the largest change.
func (t *tile) step() (largest float64) {
	const rate = 0.2 // stable up to 0.25
	for i := 1; i <= t.size[0]; i++ {
		for at := i*t.width + 1; at <= i*t.width+t.size[1]; at++ {
			change := rate * (t.now[at-t.width] + t.now[at+t.width] + t.now[at-1] + t.now[at+1] - 4*t.now[at])
			t.next[at] = t.now[at] + change
			largest = max(largest, math.Abs(change))
		}
	}
	t.now, t.next = t.next, t.now
	return largest
}

func (t *tile) write(name string) error {
	var cells []float64
	for i := 1; i <= t.size[0]; i++ {
		cells = append(cells, t.now[i*t.width+1:][:t.size[1]]...)
	}
	part, err := mpi.Subarray[float64](t.plate, t.size, t.start)
	if err != nil {
		return err
	}
	file, err := mpi.OpenFile(t.grid.Comm, name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, nil)
	if err != nil {
		return err
	}
	if err := mpi.SetView(file, 0, part); err != nil {
		return err
	}
	if err := mpi.WriteAtAll(file, cells, 0); err != nil {
		return err
	}
	return errors.Join(file.Close(), part.Free())
}
