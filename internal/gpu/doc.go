// Package gpu is dist's side on the GPU: which GPU a rank takes, the making and ending
// of communicators, collectives on device memory, and the copies that stage such memory
// for the host.
//
// NCCL does not implement backend.Backend: it does its own arithmetic, on the caller's device
// memory. That is safe because its work can be aborted. Every group also has a host engine, which
// compares the members' calls before NCCL sees them, and carries the unique ID.
package gpu
