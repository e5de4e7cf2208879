//go:build !cgo || !linux

package elem

type kernel struct{ name string }

func findKernels() (all []*kernel, first *kernel) { return nil, nil }

func (*kernel) fold(Reduction, []byte, []byte, *Rows) int  { return 0 }
func (*kernel) pair(Reduction, []byte, []byte, Refill) int { return 0 }
func (*kernel) pairs(Reduction, []run, int)                {}

type run struct{}

func setRun(*run, int, []byte, []byte, []byte, []byte, []byte) {}
