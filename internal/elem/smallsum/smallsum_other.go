//go:build !amd64

package smallsum

// Float32 must not be called here, where Available is false.
func Float32(*Args) { panic("smallsum: not available") }

// Float64 must not be called here, where Available is false.
func Float64(*Args) { panic("smallsum: not available") }
