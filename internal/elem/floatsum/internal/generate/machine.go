package main

// An element is one of floatsum's types.
type element struct {
	name string
	size int
}

var (
	single, double = element{"Float32", 4}, element{"Float64", 8}
	half, brain    = element{"Half", 2}, element{"Brain", 2}
	elements       = []element{single, double, half, brain} // the commonest first
)

// parts is how many accumulators a stored vector widens to. The parts of bfloat16 are
// the even and the odd elements, which takes no shuffle.
func (e element) parts() int {
	if e.size == 2 {
		return 2
	}
	return 1
}

// A register is a general register, by its role.
type register int

// args is needed only until the others are loaded.
const (
	args register = iota
	left          // bytes
	divisor
	own
	dst
	dst2
	data
	stride
	count
	ownIndex
	index
	nextRow // where row index would be if it were not the own one
	row
)

// A pair's loops use the registers of the rows for these.
const shared, buffer, out, in = dst, dst2, data, stride

// A vector is a vector register. The accumulators come first.
type vector int

const (
	operand vector = 8 + iota // and the next, for its second part
	_
	scratch
	quietNaN
	divisors
	highHalves // 0xffff0000
	underHalf  // 0x7fff
	ones
)

// An address is a register and an offset.
type address struct {
	base   register
	offset int
}

// A machine emits the instructions of one instruction set. Destinations come first.
type machine interface {
	function(name string)
	label(name string)
	leave()

	loadArgs()
	loadField(r register, field string)
	set(r register, value string)
	move(to, from register)
	moveIfEqual(to, from, a, b register)
	add(to, r register)
	advance(r register, by int)
	jump(label string)
	jumpIfZero(r register, label string)
	jumpIfEqual(r register, value, label string)
	jumpIfBelow(r register, value int, label string)
	jumpIfLess(a, b register, label string)

	vectorWidth() int
	prefetch(a address)
	// load and store move a whole vector, or the first element. load clears the rest.
	load(v vector, a address, size int)
	store(a address, v vector, size int)
	// broadcast fills the lanes of e's accumulators with the bits in r.
	broadcast(e element, v vector, r register)
	// broadcastFloat fills them with the integer in r, as a float.
	broadcastFloat(e element, v vector, r register)
	// loadWide loads a vector of 16-bit floats into v and v+1.
	loadWide(e element, v vector, a address)
	// narrow rounds v and v+1 to nearest even, into v.
	narrow(e element, v vector)
	addFloats(e element, to, v vector)
	divide(e element, v vector)
	// quiet replaces each NaN in v with quietNaN.
	quiet(e element, v vector)
}
