// Package progress lets code that waits outside MPI keep MPI moving.
//
// MPI advances a transfer only during a call into the library. A rank that
// started one and then waits in shared memory must go on calling, or the peer
// that is blocked on that transfer never arrives.
package progress
