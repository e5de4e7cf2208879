package main

// neon is arm64. Register r is Rr.
type neon struct{ *listing }

// Go's assembler lacks these instructions, so they are written as numbers. Each is the
// form for four float32, with register 0 in every field.
type opcode struct {
	name string
	bits uint32
}

var (
	fadd, fdiv, fcmeq = opcode{"FADD", 0x4e20d400}, opcode{"FDIV", 0x6e20fc00}, opcode{"FCMEQ", 0x4e20e400}
	fcvtl, fcvtl2     = opcode{"FCVTL", 0x0e217800}, opcode{"FCVTL2", 0x4e217800}
	fcvtn, fcvtn2     = opcode{"FCVTN", 0x0e216800}, opcode{"FCVTN2", 0x4e216800}
)

func (m *neon) convert(op opcode, to, from vector) {
	m.emitf("WORD $0x%08x // %s V%d, V%d", op.bits|uint32(from<<5|to), op.name, from, to)
}

func (m *neon) compute(op opcode, e element, to, a, b vector) {
	if e == double {
		op.bits |= 1 << 22
	}
	m.emitf("WORD $0x%08x // %s V%d, V%d, V%d", op.bits|uint32(b<<16|a<<5|to), op.name, b, a, to)
}

func (m *neon) leave()                              { m.emitf("RET") }
func (m *neon) loadArgs()                           { m.emitf("MOVD args+0(FP), R%d", args) }
func (m *neon) loadField(r register, field string)  { m.emitf("MOVD %s(R%d), R%d", field, args, r) }
func (m *neon) set(r register, value string)        { m.emitf("MOVD $%s, R%d", value, r) }
func (m *neon) move(to, from register)              { m.emitf("MOVD R%d, R%d", from, to) }
func (m *neon) add(to, r register)                  { m.emitf("ADD R%d, R%d", r, to) }
func (m *neon) jumpIfZero(r register, label string) { m.emitf("CBZ R%d, %s", r, label) }

func (m *neon) advance(r register, by int) {
	if by < 0 {
		m.emitf("SUB $%d, R%d", -by, r)
	} else {
		m.emitf("ADD $%d, R%d", by, r)
	}
}

func (m *neon) moveIfEqual(to, from, a, b register) {
	m.emitf("CMP R%d, R%d", b, a)
	m.emitf("CSEL EQ, R%d, R%d, R%[2]d", from, to)
}

func (m *neon) jumpIfEqual(r register, value, label string) {
	m.emitf("CMP $%s, R%d", value, r)
	m.emitf("BEQ %s", label)
}

func (m *neon) jumpIfBelow(r register, value int, label string) {
	m.emitf("CMP $%d, R%d", value, r)
	m.emitf("BLT %s", label)
}

func (m *neon) jumpIfLess(a, b register, label string) {
	m.emitf("CMP R%d, R%d", b, a)
	m.emitf("BLT %s", label)
}

func (*neon) vectorWidth() int     { return 16 }
func (m *neon) prefetch(a address) { m.emitf("PRFM %d(R%d), PLDL2KEEP", a.offset, a.base) }

var neonMoves = map[int]string{4: "FMOVS", 8: "FMOVD", 16: "FMOVQ"}

func (m *neon) load(v vector, a address, size int) {
	m.emitf("%s %d(R%d), F%d", neonMoves[size], a.offset, a.base, v)
}

func (m *neon) store(a address, v vector, size int) {
	m.emitf("%s F%d, %d(R%d)", neonMoves[size], v, a.offset, a.base)
}

func (m *neon) broadcast(e element, v vector, r register) {
	if e == double {
		m.emitf("VDUP R%d, V%d.D2", r, v)
	} else {
		m.emitf("VDUP R%d, V%d.S4", r, v)
	}
}

func (m *neon) broadcastFloat(e element, v vector, r register) {
	if e == double {
		m.emitf("SCVTFD R%d, F%d", r, v)
		m.emitf("VDUP V%d.D[0], V%[1]d.D2", v)
	} else {
		m.emitf("SCVTFS R%d, F%d", r, v)
		m.emitf("VDUP V%d.S[0], V%[1]d.S4", v)
	}
}

func (m *neon) loadWide(e element, v vector, a address) {
	m.load(v, a, m.vectorWidth())
	if e == half {
		m.convert(fcvtl2, v+1, v)
		m.convert(fcvtl, v, v)
		return
	}
	m.emitf("VAND V%d.B16, V%d.B16, V%d.B16", highHalves, v, v+1)
	m.emitf("VSHL $16, V%d.S4, V%[1]d.S4", v)
}

func (m *neon) narrow(e element, v vector) {
	if e == half {
		m.convert(fcvtn, v, v)
		m.convert(fcvtn2, v, v+1)
		return
	}
	for _, part := range []vector{v, v + 1} {
		m.emitf("VUSHR $16, V%d.S4, V%d.S4", part, scratch)
		m.emitf("VAND V%d.B16, V%d.B16, V%[2]d.B16", ones, scratch)
		m.emitf("VADD V%d.S4, V%d.S4, V%[2]d.S4", underHalf, part)
		m.emitf("VADD V%d.S4, V%d.S4, V%[2]d.S4", scratch, part)
	}
	m.emitf("VTRN2 V%d.H8, V%d.H8, V%[2]d.H8", v+1, v) // the high half of each lane
}

func (m *neon) addFloats(e element, to, v vector) { m.compute(fadd, e, to, to, v) }
func (m *neon) divide(e element, v vector)        { m.compute(fdiv, e, v, v, divisors) }

func (m *neon) quiet(e element, v vector) {
	m.compute(fcmeq, e, scratch, v, v)
	m.emitf("VBIF V%d.B16, V%d.B16, V%d.B16", scratch, quietNaN, v)
}
