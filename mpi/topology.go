package mpi

import (
	"math"
	"slices"
)

// A Cart is a communicator whose ranks form a grid, in row-major order. Pass its
// Comm to calls that take one.
type Cart struct {
	*Comm
	dims     []int
	periodic []bool
	sides    []int // the lower and upper neighbour along each dimension
	private  *Comm // for the neighbour collectives
}

var (
	mpiCartCreate = declare("MPI_Cart_create")
	mpiCartSub    = declare("MPI_Cart_sub")
)

// DimsCreate returns dims with each 0 replaced, so that their product is ranks and
// the new ones are as equal as can be, largest first.
//
// It stands for MPI_Dims_create, which Open MPI balances less well (12×6 for 72),
// and in which MPICH crashes on some large primes.
func DimsCreate(ranks int, dims []int) ([]int, error) {
	k := beginLocal[byte]("DimsCreate")
	_, fixed := k.grid(dims, 0, ranks)
	if ranks < 1 || ranks > math.MaxInt32 || ranks%fixed != 0 || fixed != ranks && !slices.Contains(dims, 0) {
		k.failf("no grid of %d ranks fits %v", ranks, dims)
	}
	if k.failed() {
		return nil, k.end()
	}
	filled := append([]int{}, dims...)
	factorize(filled, ranks/fixed, divisors(ranks/fixed))
	return filled, nil
}

// divisors returns those of n in rising order.
func divisors(n int) (all []int) {
	for d := 1; d*d <= n; d++ {
		if n%d == 0 {
			all = append(all, d, n/d)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// factorize replaces the zeros in dims by falling choices whose product is n, each
// as small as can be. It reports whether there are any.
func factorize(dims []int, n int, choices []int) bool {
	at := slices.Index(dims, 0)
	if at < 0 {
		return n == 1
	}
	for i, d := range choices {
		if n%d == 0 && (d > 1 || n == 1) && factorize(dims[at+1:], n/d, choices[:i+1]) {
			dims[at] = d
			return true
		}
	}
	return false
}

// grid checks dims, and returns them with the product of those that are not 0.
func (k *call) grid(dims []int, least, ranks int) (raw []int32, product int) {
	product = 1
	for _, n := range dims {
		if n < least || n > ranks/product {
			k.failf("a grid of %v does not fit %d ranks; DimsCreate finds one that does", slices.Clone(dims), ranks)
			return nil, 1
		}
		raw, product = append(raw, int32(n)), product*max(n, 1)
	}
	return raw, product
}

func truths(list []bool) (raw []int32) {
	for _, b := range list {
		raw = append(raw, truth(b))
	}
	return raw
}

// CartCreate arranges the ranks in a grid with the given dimensions. Those that
// are periodic wrap around; nil means none. With reorder the library may renumber
// the ranks. Ranks beyond the grid get nil; a grid of no dimensions has one rank.
// It is collective.
//
// It is MPI_Cart_create.
func (c *Comm) CartCreate(dims []int, periodic []bool, reorder bool) (*Cart, error) {
	k := begin[byte](c, "CartCreate")
	defer k.reserve().release()
	k.needsIntra()
	if periodic == nil {
		periodic = make([]bool, len(dims))
	}
	k.noteGrid(dims)
	raw, _ := k.grid(dims, 1, k.comm.size)
	if len(periodic) != len(dims) {
		k.failf("dims has %d entries and periodic %d; they need the same number", len(dims), len(periodic))
	}
	h := k.create(mpiCartCreate, k.on(), word(len(raw)), in(raw), in(truths(periodic)), word(truth(reorder)))
	return k.endCart(h, slices.Clone(dims), slices.Clone(periodic))
}

func (k *call) endCart(h handle, dims []int, periodic []bool) (*Cart, error) {
	c, err := k.endComm(h)
	if c == nil {
		return nil, err
	}
	cart := &Cart{Comm: c, dims: dims, periodic: periodic}
	for dim := range dims {
		lower, upper, err := cart.Shift(dim, 1)
		if err != nil {
			return nil, err
		}
		cart.sides = append(cart.sides, lower, upper)
	}
	if cart.private, err = c.Dup(); err != nil {
		return nil, err
	}
	return cart, nil
}

func (c *Cart) comm() *Comm {
	if c == nil {
		return nil
	}
	return c.Comm
}

// Rank is [Comm.Rank], and like it gives [Undefined] for nil.
func (c *Cart) Rank() int { return c.comm().Rank() }

// Size is [Comm.Size], and like it gives 0 for nil.
func (c *Cart) Size() int { return c.comm().Size() }

// Free is [Comm.Free], and like it does nothing for nil.
func (c *Cart) Free() error {
	if err := c.comm().Free(); err != nil || c == nil {
		return err
	}
	return c.private.Free()
}

// Dims returns the number of ranks along each dimension.
func (c *Cart) Dims() []int {
	if c == nil {
		return nil
	}
	return slices.Clone(c.dims)
}

// Periodic returns whether each dimension wraps around.
func (c *Cart) Periodic() []bool {
	if c == nil {
		return nil
	}
	return slices.Clone(c.periodic)
}

// Coords returns where a rank lies in the grid.
//
// It stands for MPI_Cart_coords.
func (c *Cart) Coords(rank int) ([]int, error) {
	k := begin[byte](c.comm(), "Coords")
	k.rank("rank", rank)
	if k.failed() {
		return nil, k.end()
	}
	coords := make([]int, len(c.dims))
	for i, n := range slices.Backward(c.dims) {
		coords[i], rank = rank%n, rank/n
	}
	return coords, nil
}

// RankAt returns the rank at coords, or [ProcNull] beyond an edge that does not wrap.
//
// It stands for MPI_Cart_rank.
func (c *Cart) RankAt(coords []int) (int, error) {
	k := begin[byte](c.comm(), "RankAt")
	if !k.failed() && len(coords) != len(c.dims) {
		k.failf("there are %d coordinates for %d dimensions", len(coords), len(c.dims))
	}
	if k.failed() {
		return ProcNull, k.end()
	}
	return c.rankAt(coords), nil
}

func (c *Cart) rankAt(coords []int) (rank int) {
	for i, n := range c.dims {
		x := (coords[i]%n + n) % n
		if x != coords[i] && !c.periodic[i] {
			return ProcNull
		}
		rank = rank*n + x
	}
	return rank
}

// Shift returns the ranks to receive from and send to when all data moves by steps
// along dimension dim. Beyond an edge that does not wrap, that is [ProcNull].
//
// It stands for MPI_Cart_shift.
func (c *Cart) Shift(dim, steps int) (source, dest int, err error) {
	k := begin[byte](c.comm(), "Shift")
	if !k.failed() && (dim < 0 || dim >= len(c.dims)) {
		k.failf("the grid has dimensions 0 to %d, not %d", len(c.dims)-1, dim)
	}
	if k.failed() {
		return ProcNull, ProcNull, k.end()
	}
	coords, err := c.Coords(c.rank)
	if err != nil {
		return ProcNull, ProcNull, err
	}
	here := coords[dim]
	coords[dim] = here - steps
	source = c.rankAt(coords)
	coords[dim] = here + steps
	return source, c.rankAt(coords), nil
}

// Sub cuts the grid into slices that have only the dimensions to keep, and returns
// this rank's. With none kept, each rank is alone in a grid of no dimensions. It is collective.
//
// It is MPI_Cart_sub.
func (c *Cart) Sub(keep []bool) (*Cart, error) {
	k := begin[byte](c.comm(), "Sub")
	defer k.reserve().release()
	if !k.failed() && len(keep) != len(c.dims) {
		k.failf("keep needs an entry for each of the %d dimensions", len(c.dims))
	}
	if !slices.Contains(keep, true) {
		// MPICH would give all ranks but the first MPI_COMM_NULL.
		alone := k.create(mpiCommSplit, k.on(), word(k.comm.rank), word(0))
		h := k.create(mpiCartCreate, word(alone), word(0), in([]int32{}), in([]int32{}), word(0))
		k.do(mpiCommFree, ref(&alone))
		return k.endCart(h, nil, nil)
	}
	h := k.create(mpiCartSub, k.on(), in(truths(keep)))
	if k.failed() {
		return nil, k.end()
	}
	var dims []int
	var periodic []bool
	for i, kept := range keep {
		if kept {
			dims, periodic = append(dims, c.dims[i]), append(periodic, c.periodic[i])
		}
	}
	return k.endCart(h, dims, periodic)
}
