package floatsum

// Supported returns NEON, which every arm64 has.
func Supported() []ISA { return []ISA{{"neon", 16}} }

// Sum adds the rows.
func (*ISA) Sum(r *Rows) { sumNEON(r) }

// SumPair adds the pair.
func (*ISA) SumPair(p *Pair) { pairNEON(p) }

// SumShort is Sum.
func SumShort(r *Rows) { sumNEON(r) }

//go:noescape
func sumNEON(args *Rows)

//go:noescape
func pairNEON(args *Pair)
