package smallsum

// Float32 sums rows of float32.
//
//go:noescape
func Float32(a *Args)

// Float64 sums rows of float64.
//
//go:noescape
func Float64(a *Args)
