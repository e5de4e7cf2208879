// Package signals protects the Go runtime's signal handlers from C libraries.
//
// UCX, which MPI and UCC may load, takes SIGSEGV and SIGHUP when it is loaded, and
// MPICH's handler for SIGUSR1 crashes on a goroutine's stack.
package signals
