// Package gpu is dist's side on the GPU: which GPU a rank takes, the making and ending
// of communicators, collectives on device memory, and the copies that stage such memory
// for the host.
//
// It is no backend.Backend. Those move host bytes through buffers of ours, while NCCL
// works on the caller's memory and does its own arithmetic. That is safe because its
// work, unlike theirs, can be aborted. Every group also has a host engine, which
// compares the members' calls before NCCL sees them, and carries the unique ID.
package gpu
