package floatsum

import "golang.org/x/sys/cpu"

var avx512, avx2 = ISA{"avx512", 64}, ISA{"avx2", 32}

// Supported returns the instruction sets that this CPU has, widest first.
func Supported() []ISA {
	const f16c = 1 << 29 // which package cpu does not report
	switch {
	case !cpu.X86.HasAVX2 || features()&f16c == 0:
		return nil
	case cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ:
		return []ISA{avx512, avx2}
	}
	return []ISA{avx2}
}

// Sum adds the rows.
func (isa *ISA) Sum(r *Rows) {
	if isa.Width == avx512.Width {
		sumAVX512(r)
	} else {
		sumAVX2(r)
	}
}

// SumPair adds the pair.
func (isa *ISA) SumPair(p *Pair) {
	if isa.Width == avx512.Width {
		pairAVX512(p)
	} else {
		pairAVX2(p)
	}
}

// SumShort is Sum on the narrowest of the supported sets, which leaves the fewest
// elements to be added one by one.
func SumShort(r *Rows) { sumAVX2(r) }

//go:noescape
func sumAVX512(args *Rows)

//go:noescape
func sumAVX2(args *Rows)

//go:noescape
func pairAVX512(args *Pair)

//go:noescape
func pairAVX2(args *Pair)

// features returns ECX of CPUID's leaf 1.
func features() uint32
