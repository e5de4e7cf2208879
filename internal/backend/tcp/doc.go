// Package tcp is the backend on plain TCP, through which ranks meet where there is
// no MPI. It also carries host data where nothing better is needed or at hand: within
// a machine whose ranks cannot share memory, and beside NCCL.
//
// A rank opens one connection to each peer that it sends to, for all of its groups.
// Goroutines do the reading and writing, so a waiting rank can sleep.
package tcp
