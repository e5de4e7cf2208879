package mpi

// AllreduceFunc is an [Allreduce] with an operation written in Go, on any type
// without pointers. Each element of the result is f(f(x0, x1), x2) and so on, in
// rank order, so f need be neither commutative nor associative. It runs on the
// calling goroutine, and must not make collective calls on c.
//
// It stands for MPI_Allreduce with MPI_Op_create.
func AllreduceFunc[T any](c *Comm, dst, src []T, f func(a, b T) T) error {
	return reduceFunc(c, "AllreduceFunc", reachAll, dst, src, f, 0)
}

// IallreduceFunc starts an [AllreduceFunc]. Each rank holds a copy of every rank's
// src until the wait or test that completes the request, which runs f.
func IallreduceFunc[T any](c *Comm, dst, src []T, f func(a, b T) T) (*Request, error) {
	return ireduceFunc(c, "IallreduceFunc", reachAll, dst, src, f, 0)
}

// ReduceFunc is a [Reduce] with an operation as in [AllreduceFunc].
func ReduceFunc[T any](c *Comm, dst, src []T, f func(a, b T) T, root int) error {
	return reduceFunc(c, "ReduceFunc", reachRoot, dst, src, f, root)
}

// IreduceFunc starts a [ReduceFunc].
func IreduceFunc[T any](c *Comm, dst, src []T, f func(a, b T) T, root int) (*Request, error) {
	return ireduceFunc(c, "IreduceFunc", reachRoot, dst, src, f, root)
}

// ScanFunc is a [Scan] with an operation as in [AllreduceFunc].
func ScanFunc[T any](c *Comm, dst, src []T, f func(a, b T) T) error {
	return reduceFunc(c, "ScanFunc", reachInclusive, dst, src, f, 0)
}

// IscanFunc starts a [ScanFunc].
func IscanFunc[T any](c *Comm, dst, src []T, f func(a, b T) T) (*Request, error) {
	return ireduceFunc(c, "IscanFunc", reachInclusive, dst, src, f, 0)
}

// ExscanFunc is an [Exscan] with an operation as in [AllreduceFunc].
func ExscanFunc[T any](c *Comm, dst, src []T, f func(a, b T) T) error {
	return reduceFunc(c, "ExscanFunc", reachExclusive, dst, src, f, 0)
}

// IexscanFunc starts an [ExscanFunc].
func IexscanFunc[T any](c *Comm, dst, src []T, f func(a, b T) T) (*Request, error) {
	return ireduceFunc(c, "IexscanFunc", reachExclusive, dst, src, f, 0)
}

func reduceFunc[T any](c *Comm, name string, how reach, dst, src []T, f func(a, b T) T, root int) error {
	k := begin[T](c, name)
	defer k.reserve().release()
	k.needsFunc(f != nil)
	by := reducer{custom: func(acc, next []byte) { combine(acc, next, f) }}
	k.reduce(how, memory(dst), memory(src), &by, root)
	return k.end()
}

func ireduceFunc[T any](c *Comm, name string, how reach, dst, src []T, f func(a, b T) T, root int) (*Request, error) {
	k := beginStarted(c, name, dst, src)
	defer k.reserve().release()
	k.needsFunc(f != nil)
	by := reducer{custom: func(acc, next []byte) { combine(acc, next, f) }}
	k.startReduce(how, memory(dst), memory(src), by, root)
	return k.endStarted()
}

func (k *call) needsFunc(given bool) {
	if !given {
		k.failf("the function is nil")
	}
}

// combine folds next into acc. Both are rows of scratch memory, and so aligned.
func combine[T any](acc, next []byte, f func(a, b T) T) {
	a := elements[T](acc)
	for i, b := range elements[T](next) {
		a[i] = f(a[i], b)
	}
}
