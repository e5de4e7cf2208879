//go:build !amd64 && !arm64

package floatsum

const unsupported = "floatsum: no assembly for this architecture"

// Supported returns nothing, so no other function may be called.
func Supported() []ISA { return nil }

// Sum panics.
func (*ISA) Sum(*Rows) { panic(unsupported) }

// SumPair panics.
func (*ISA) SumPair(*Pair) { panic(unsupported) }

// SumShort panics.
func SumShort(*Rows) { panic(unsupported) }
