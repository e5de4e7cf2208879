package elem

import "github.com/lockstep/lockstep/internal/elem/smallsum"

// kernels are those that this CPU can run, widest first, and best is the first
// of them, or nil.
var kernels, best = findKernels()

// UsePortableKernel makes all folds run in Go, whose accesses the race detector sees, until
// restore is called. It is for tests. No fold may be running at either time.
func UsePortableKernel() (restore func()) {
	vector, small := best, smallsum.Available
	best, smallsum.Available = nil, false
	return func() { best, smallsum.Available = vector, small }
}
