// Package store lets the ranks of a job find each other without MPI.
//
// A store is a table of keys that all ranks can reach: a [Server] that speaks the
// protocol of PyTorch's TCPStore, PyTorch's own, or a file. [Join] waits there for
// all ranks, and gives each rank a [Session] in which to publish its address.
package store
