// Package mpi is the Message Passing Interface for Go.
//
// It needs no MPI header or library to build. [Init] opens the library that
// belongs to the launcher, so one binary runs under Open MPI, MPICH and any
// library with the standard ABI of MPI 5, or alone as a world of one rank.
//
// # Buffers
//
// Buffers are slices, in the order of copy: destination, then source. Counts come
// from their lengths, and empty and nil slices are fine. The same slice as both
// means in place. An element is any type without pointers, structs included;
// [SendValue] and its kin carry other values.
//
// # Goroutines
//
// Any goroutines may call at once, unless [WithThreadLevel] says otherwise. A
// blocking call keeps its thread, and as a rule its CPU, busy.
//
// # Errors
//
// Arguments are checked before the library sees them, on each rank by itself. A
// rank whose collective call fails has left the others waiting, so it should end
// the job, as [Main] does.
//
// With LOCKSTEP_MPI_CHECK=1 on all ranks, calls also find ranks that disagree, messages
// of another type, buffers that overlap, requests and messages that are left, and
// deadlocks. Each report has ranks and source lines.
package mpi
