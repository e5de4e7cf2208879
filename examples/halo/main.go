// Halo carries a dye across a grid that is periodic in both dimensions. Each rank owns a tile,
// and swaps its border with its four neighbours at every step. Rank 0 writes the grid as float64,
// row by row. The file is the same for any number of ranks.
//
//	distrun -n 4 halo -rows 200 -columns 300 -steps 1000 -o halo.bin
//
// Along a dimension of two ranks both neighbours are one rank, and along a dimension of one they
// are the rank itself. So a border's tag is the direction in which it travels.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/lockstep/lockstep/dist"
)

var (
	rows    = flag.Int("rows", 200, "rows of the grid")
	columns = flag.Int("columns", 300, "columns of the grid")
	steps   = flag.Int("steps", 1000, "time steps")
	output  = flag.String("o", "halo.bin", "file to write")
)

func main() {
	flag.Parse()
	dist.Main(run)
}

func run(ctx context.Context, world *dist.Group) error {
	grid := newGrid(world.Size())
	if *rows < grid.down || *columns < grid.across || *steps < 0 {
		return fmt.Errorf("%d ranks need -rows of %d or more, -columns of %d or more, and -steps of 0 or more", world.Size(), grid.down, grid.across)
	}
	t := newTile(grid, world.Rank())
	for range *steps {
		if err := t.swapHalos(ctx, world); err != nil {
			return err
		}
		t.step()
	}
	return t.write(ctx, world, *output)
}

// A grid is how the ranks are arranged.
type grid struct{ down, across int }

func newGrid(ranks int) grid {
	g := grid{1, ranks}
	for down := 2; down*down <= ranks; down++ {
		if ranks%down == 0 {
			g = grid{down, ranks / down}
		}
	}
	return g
}

// neighbour returns the rank that is so many tiles down and across.
func (g grid) neighbour(rank, down, across int) int {
	return (rank/g.across+down+g.down)%g.down*g.across + (rank+across+g.across)%g.across
}

// bounds returns a rank's first row and column, and how many it has.
func (g grid) bounds(rank int) (top, left, height, width int) {
	i, j := rank/g.across, rank%g.across
	top, left = i**rows/g.down, j**columns/g.across
	return top, left, (i+1)**rows/g.down - top, (j+1)**columns/g.across - left
}

// The directions. Each is the opposite of its neighbour in the pair.
const (
	north = iota
	south
	west
	east
)

type tile struct {
	grid
	height, width int
	cells, next   []float64    // row by row
	borders       [4][]float64 // by direction: copies of the outermost cells
	halos         [4][]float64 // and the cells beyond them
	neighbours    [4]int
}

func newTile(g grid, rank int) *tile {
	top, left, height, width := g.bounds(rank)
	t := &tile{grid: g, height: height, width: width, cells: make([]float64, height*width), next: make([]float64, height*width)}
	t.neighbours = [4]int{g.neighbour(rank, -1, 0), g.neighbour(rank, 1, 0), g.neighbour(rank, 0, -1), g.neighbour(rank, 0, 1)}
	for direction, length := range [4]int{width, width, height, height} {
		t.borders[direction], t.halos[direction] = make([]float64, length), make([]float64, length)
	}
	for k := range t.cells {
		i, j := top+k/width, left+k%width
		t.cells[k] = float64((i*i + 3*j) % 17)
	}
	return t
}

func (t *tile) swapHalos(ctx context.Context, world *dist.Group) error {
	copy(t.borders[north], t.cells)
	copy(t.borders[south], t.cells[(t.height-1)*t.width:])
	for i := range t.height {
		t.borders[west][i], t.borders[east][i] = t.cells[i*t.width], t.cells[(i+1)*t.width-1]
	}
	var works []*dist.Work
	for direction, neighbour := range t.neighbours {
		opposite := direction ^ 1 // what comes from the north travels south
		recv, err := world.StartRecv(ctx, dist.Slice(t.halos[direction]), neighbour, opposite)
		if err != nil {
			return err
		}
		send, err := world.StartSend(ctx, dist.Slice(t.borders[direction]), neighbour, direction)
		if err != nil {
			return err
		}
		works = append(works, recv, send)
	}
	var err error
	for _, w := range works {
		err = errors.Join(err, w.Wait(ctx))
	}
	return err
}

// at returns a cell of the tile or of its halos.
func (t *tile) at(i, j int) float64 {
	switch {
	case i < 0:
		return t.halos[north][j]
	case i == t.height:
		return t.halos[south][j]
	case j < 0:
		return t.halos[west][i]
	case j == t.width:
		return t.halos[east][i]
	}
	return t.cells[i*t.width+j]
}

// step weighs each neighbour differently, as a wind would.
func (t *tile) step() {
	for i := range t.height {
		for j := range t.width {
			t.next[i*t.width+j] = 0.3*t.at(i, j) + 0.25*t.at(i-1, j) + 0.1*t.at(i+1, j) + 0.2*t.at(i, j-1) + 0.15*t.at(i, j+1)
		}
	}
	t.cells, t.next = t.next, t.cells
}

func (t *tile) write(ctx context.Context, world *dist.Group, path string) error {
	if world.Rank() != 0 {
		return world.GatherV(ctx, dist.Buffer{}, nil, dist.Slice(t.cells), 0)
	}
	tiles, counts := make([]float64, *rows**columns), make([]int, world.Size())
	for rank := range counts {
		_, _, height, width := t.bounds(rank)
		counts[rank] = height * width
	}
	if err := world.GatherV(ctx, dist.Slice(tiles), counts, dist.Slice(t.cells), 0); err != nil {
		return err
	}
	whole := make([]float64, len(tiles))
	for rank := range counts {
		top, left, height, width := t.bounds(rank)
		for i := top; i < top+height; i++ {
			tiles = tiles[copy(whole[i**columns+left:][:width], tiles):]
		}
	}
	file, err := binary.Append(nil, binary.NativeEndian, whole)
	if err != nil {
		return err
	}
	fmt.Printf("writing %s, from %d×%d tiles\n", path, t.down, t.across)
	return os.WriteFile(path, file, 0o666)
}
