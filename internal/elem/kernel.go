package elem

import "github.com/lockstep/lockstep/internal/elem/floatsum"

var (
	// kernels are those that this CPU can run, widest first, and best is the first
	// of them, or nil.
	kernels, best = findKernels()
	// hasShortSum reports whether this CPU can run floatsum.SumShort.
	hasShortSum = floatsum.Supported() != nil
)

// UsePortableKernel makes all folds run in Go, whose accesses the race detector sees, until
// restore is called. It is for tests. No fold may be running at either time.
func UsePortableKernel() (restore func()) {
	vector, short := best, hasShortSum
	best, hasShortSum = nil, false
	return func() { best, hasShortSum = vector, short }
}
