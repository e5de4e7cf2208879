// Package shm is the transport of a group whose members all share memory.
//
// The protocol is atomics on a mapped segment, so goroutines can play ranks. Each
// counter in the segment has one writer and only rises. Go's atomics are
// sequentially consistent: the data written before a counter is stored is visible
// to whoever loads that value.
//
// transport.go has the round that all else builds on, and tuning.go every threshold.
// The package offers algorithms, and the engine's select.go picks among them.
package shm
