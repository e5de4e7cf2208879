package main

import "fmt"

// ahead is how many bytes early a refill asks for the caller's memory. A prefetch never
// faults, so it may pass the end.
const ahead = 1024

// A loop writes the code for one type of element.
type loop struct {
	machine
	element element
}

type field struct {
	register register
	name     string
}

func writeFunctions(m machine, isa string) {
	rows := []field{{dst, "Dst"}, {dst2, "Dst2"}, {data, "Data"}, {stride, "Stride"}, {count, "Count"}, {ownIndex, "OwnIndex"}}
	pair := []field{{shared, "Shared"}, {buffer, "Buffer"}, {out, "Out"}, {in, "In"}}
	writeFunction(m, "sum"+isa, "Rows", rows, loop.sum)
	writeFunction(m, "pair"+isa, "Pair", pair, loop.pair)
}

// writeFunction writes a function that loads the fields of its argument, and runs body
// for the type that they name.
func writeFunction(m machine, name, argument string, fields []field, body func(loop)) {
	m.function(name)
	m.loadArgs()
	common := []field{{row, "Type"}, {divisor, "Divisor"}, {left, "Size"}, {own, "Own"}}
	for _, f := range append(common, fields...) {
		m.loadField(f.register, argument+"_"+f.name)
	}
	for _, e := range elements[1:] {
		m.jumpIfEqual(row, "const_"+e.name, e.name)
	}
	for _, e := range elements {
		m.label(e.name)
		l := loop{m, e}
		l.setConstants()
		body(l)
		m.leave()
	}
}

func (l loop) setConstants() {
	fill := func(v vector, bits string) {
		l.set(row, bits)
		l.broadcast(l.element, v, row)
	}
	if l.element == double {
		fill(quietNaN, "0x7ff8000000000000")
	} else {
		fill(quietNaN, "0x7fc00000")
	}
	if l.element == brain {
		fill(highHalves, "0xffff0000")
		fill(underHalf, "0x7fff")
		fill(ones, "1")
	}
	ready := l.element.name + "_ready"
	l.jumpIfZero(divisor, ready)
	l.broadcastFloat(l.element, divisors, divisor)
	l.label(ready)
}

func (l loop) sum() {
	l.pass(4, l.vectorWidth())
	l.pass(1, l.vectorWidth())
	if l.element.parts() == 1 {
		l.pass(1, l.element.size)
	}
}

// pass sums n pieces of size bytes at a time, for as long as they fit. It reads them from
// all rows before it writes any, so that a destination may be a row.
func (l loop) pass(n, size int) {
	name := fmt.Sprintf("%s_%dx%d_", l.element.name, n, size)
	accumulator := func(piece int) vector { return vector(piece * l.element.parts()) }
	findRow := func() {
		l.move(row, nextRow)
		l.moveIfEqual(row, own, index, ownIndex)
	}
	storeTo := func(r register) {
		for piece := range n {
			l.store(address{r, piece * size}, accumulator(piece), size)
		}
		l.advance(r, n*size)
	}

	l.label(name + "again")
	l.jumpIfBelow(left, n*size, name+"done")
	l.set(index, "0")
	l.move(nextRow, data)
	findRow()
	for piece := range n {
		l.read(accumulator(piece), address{row, piece * size}, size)
	}
	l.jump(name + "more")

	l.label(name + "row")
	l.add(nextRow, stride)
	findRow()
	for piece := range n {
		l.accumulate(accumulator(piece), address{row, piece * size}, size)
	}
	l.label(name + "more")
	l.advance(index, 1)
	l.jumpIfLess(index, count, name+"row")

	l.finish(n, name)
	storeTo(dst)
	l.jumpIfZero(dst2, name+"stored")
	storeTo(dst2)
	l.label(name + "stored")
	l.advance(data, n*size)
	l.advance(own, n*size)
	l.advance(left, -n*size)
	l.jump(name + "again")
	l.label(name + "done")
}

func (l loop) pair() {
	plain, done := l.element.name+"_plain_", l.element.name+"_done"
	l.jumpIfZero(left, done)
	l.jumpIfZero(buffer, plain+"again")
	l.pairPass(l.element.name+"_refill_", done, true)
	l.pairPass(plain, done, false)
	l.label(done)
}

// pairPass sums a vector at a time. A refill is in the same pass, so that the waits for
// another core's cache and for main memory overlap.
func (l loop) pairPass(name, done string, refill bool) {
	width, pointers := l.vectorWidth(), []register{own, shared}
	l.label(name + "again")
	if refill {
		l.prefetch(address{own, ahead})
		l.prefetch(address{in, ahead})
	}
	l.read(0, address{base: own}, width)
	l.accumulate(0, address{base: shared}, width)
	l.finish(1, name)
	l.store(address{base: own}, 0, width)
	l.store(address{base: shared}, 0, width)
	if refill {
		l.load(operand, address{base: buffer}, width)
		l.load(operand+1, address{base: in}, width)
		l.store(address{base: buffer}, operand+1, width)
		l.store(address{base: out}, operand, width)
		pointers = append(pointers, buffer, out, in)
	}
	for _, r := range pointers {
		l.advance(r, width)
	}
	l.advance(left, -width)
	l.jumpIfZero(left, done)
	l.jump(name + "again")
}

// read loads size bytes into the accumulators that start at v.
func (l loop) read(v vector, a address, size int) {
	if l.element.parts() == 1 {
		l.load(v, a, size)
	} else {
		l.loadWide(l.element, v, a)
	}
}

// accumulate adds size bytes to the accumulators that start at v.
func (l loop) accumulate(v vector, a address, size int) {
	l.read(operand, a, size)
	for part := range vector(l.element.parts()) {
		l.addFloats(l.element, v+part, operand+part)
	}
}

// finish turns the sums of n pieces into what is stored, each in its first accumulator.
func (l loop) finish(n int, name string) {
	accumulators := vector(n * l.element.parts())
	l.jumpIfZero(divisor, name+"divided")
	for v := range accumulators {
		l.divide(l.element, v)
	}
	l.label(name + "divided")
	for v := range accumulators {
		l.quiet(l.element, v)
	}
	for v := vector(0); l.element.parts() == 2 && v < accumulators; v += 2 {
		l.narrow(l.element, v)
	}
}
