package main

import "fmt"

// x86 is AVX2 with F16C if width is 32, and AVX-512 F and DQ if it is 64.
type x86 struct {
	*listing
	width int
}

var x86Registers = [...]string{
	args: "AX", left: "CX", divisor: "R12", own: "DX", dst: "DI", dst2: "R13", data: "SI",
	stride: "R8", count: "R9", ownIndex: "R10", index: "AX", nextRow: "R11", row: "BX",
}

func (*x86) r(r register) string   { return x86Registers[r] }
func (m *x86) v(v vector) string   { return sized(v, m.width) }
func (m *x86) at(a address) string { return fmt.Sprintf("%d(%s)", a.offset, m.r(a.base)) }

// sized names the part of v that holds size bytes.
func sized(v vector, size int) string {
	switch size {
	case 64:
		return fmt.Sprint("Z", v)
	case 32:
		return fmt.Sprint("Y", v)
	}
	return fmt.Sprint("X", v)
}

// precision is the last letter of the instructions on e's accumulators.
func precision(e element) string {
	if e == double {
		return "D"
	}
	return "S"
}

func (m *x86) leave() {
	m.emitf("VZEROUPPER")
	m.emitf("RET")
}

func (m *x86) loadArgs() { m.emitf("MOVQ args+0(FP), %s", m.r(args)) }

func (m *x86) loadField(r register, field string) {
	m.emitf("MOVQ %s(%s), %s", field, m.r(args), m.r(r))
}

func (m *x86) set(r register, value string) { m.emitf("MOVQ $%s, %s", value, m.r(r)) }
func (m *x86) move(to, from register)       { m.emitf("MOVQ %s, %s", m.r(from), m.r(to)) }
func (m *x86) add(to, r register)           { m.emitf("ADDQ %s, %s", m.r(r), m.r(to)) }
func (m *x86) advance(r register, by int)   { m.emitf("ADDQ $%d, %s", by, m.r(r)) }

func (m *x86) moveIfEqual(to, from, a, b register) {
	m.emitf("CMPQ %s, %s", m.r(a), m.r(b))
	m.emitf("CMOVQEQ %s, %s", m.r(from), m.r(to))
}

func (m *x86) jumpIfZero(r register, label string) {
	m.emitf("TESTQ %s, %[1]s", m.r(r))
	m.emitf("JEQ %s", label)
}

func (m *x86) jumpIfEqual(r register, value, label string) {
	m.emitf("CMPQ %s, $%s", m.r(r), value)
	m.emitf("JEQ %s", label)
}

func (m *x86) jumpIfBelow(r register, value int, label string) {
	m.emitf("CMPQ %s, $%d", m.r(r), value)
	m.emitf("JLT %s", label)
}

func (m *x86) jumpIfLess(a, b register, label string) {
	m.emitf("CMPQ %s, %s", m.r(a), m.r(b))
	m.emitf("JLT %s", label)
}

func (m *x86) vectorWidth() int   { return m.width }
func (m *x86) prefetch(a address) { m.emitf("PREFETCHT1 %s", m.at(a)) }

var x86Moves = map[int]string{4: "VMOVSS", 8: "VMOVSD", 32: "VMOVUPS", 64: "VMOVUPS"}

func (m *x86) load(v vector, a address, size int) {
	m.emitf("%s %s, %s", x86Moves[size], m.at(a), sized(v, size))
}

func (m *x86) store(a address, v vector, size int) {
	m.emitf("%s %s, %s", x86Moves[size], sized(v, size), m.at(a))
}

func (m *x86) broadcast(e element, v vector, r register) {
	m.emitf("VMOVQ %s, X%d", m.r(r), v)
	m.emitf("VBROADCASTS%s X%d, %s", precision(e), v, m.v(v))
}

func (m *x86) broadcastFloat(e element, v vector, r register) {
	m.emitf("VCVTSI2S%sQ %s, X%d, X%[3]d", precision(e), m.r(r), v)
	m.emitf("VBROADCASTS%s X%d, %s", precision(e), v, m.v(v))
}

func (m *x86) loadWide(e element, v vector, a address) {
	if e == half {
		m.emitf("VCVTPH2PS %s, %s", m.at(a), m.v(v))
		m.emitf("VCVTPH2PS %s, %s", m.at(address{a.base, a.offset + m.width/2}), m.v(v+1))
		return
	}
	m.load(v, a, m.width)
	m.emitf("VANDPS %s, %s, %s", m.v(highHalves), m.v(v), m.v(v+1))
	m.emitf("VPSLLD $16, %s, %[1]s", m.v(v))
}

func (m *x86) narrow(e element, v vector) {
	if e == half {
		insert := map[int]string{32: "VINSERTF128", 64: "VINSERTF64X4"}[m.width]
		m.emitf("VCVTPS2PH $0, %s, %s", m.v(v), sized(v, m.width/2))
		m.emitf("VCVTPS2PH $0, %s, %s", m.v(v+1), sized(v+1, m.width/2))
		m.emitf("%s $1, %s, %s, %[3]s", insert, sized(v+1, m.width/2), m.v(v))
		return
	}
	for _, part := range []vector{v, v + 1} {
		m.emitf("VPSRLD $16, %s, %s", m.v(part), m.v(scratch))
		m.emitf("VANDPS %s, %s, %[2]s", m.v(ones), m.v(scratch))
		m.emitf("VPADDD %s, %s, %[2]s", m.v(underHalf), m.v(part))
		m.emitf("VPADDD %s, %s, %[2]s", m.v(scratch), m.v(part))
	}
	m.emitf("VPSRLD $16, %s, %[1]s", m.v(v))
	m.emitf("VANDPS %s, %s, %[2]s", m.v(highHalves), m.v(v+1))
	m.emitf("VORPS %s, %s, %[2]s", m.v(v+1), m.v(v))
}

func (m *x86) addFloats(e element, to, v vector) {
	m.emitf("VADDP%s %s, %s, %[3]s", precision(e), m.v(v), m.v(to))
}

func (m *x86) divide(e element, v vector) {
	m.emitf("VDIVP%s %s, %s, %[3]s", precision(e), m.v(divisors), m.v(v))
}

func (m *x86) quiet(e element, v vector) {
	const unordered = 3
	if m.width == 64 {
		m.emitf("VCMPP%s $%d, %s, %[3]s, K1", precision(e), unordered, m.v(v))
		m.emitf("VMOVAP%s %s, K1, %s", precision(e), m.v(quietNaN), m.v(v))
		return
	}
	m.emitf("VCMPP%s $%d, %s, %[3]s, %s", precision(e), unordered, m.v(v), m.v(scratch))
	m.emitf("VBLENDVP%s %s, %s, %s, %[4]s", precision(e), m.v(scratch), m.v(quietNaN), m.v(v))
}
