// Package conformance holds the tests that every backend of dist has to pass, at
// any number of ranks and in any placement. They compare each call with a plain
// serial loop.
//
// They run in whatever job they are started in:
//
//	go test -exec 'mpirun -np 4' ./internal/testing/conformance
//
// With LOCKSTEP_TEST_DEVICE=1 they make their calls on device memory.
//
// The tests of dist start them at each size, under each launcher.
package conformance
