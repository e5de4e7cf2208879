// Package ncclbind is NCCL in Go, with the little of the CUDA driver API that it
// needs: devices, streams, events and memory. Most programs want package dist, and
// use this one only for their device memory.
//
// Both libraries are opened at first use, so building needs neither: libnccl.so.2
// (2.14 or later) and libcuda.so.1, or the files that LOCKSTEP_NCCL_LIBRARY and
// LOCKSTEP_CUDA_LIBRARY name. [Version] and [NewUniqueID] need no GPU.
//
// Any goroutine may make any call. Each call makes its device's primary context
// current, the one that the CUDA runtime uses, and then restores the thread's own.
//
// Buffers come in the order of copy: destination, then source. A collective
// returns once its work is on the stream, and [Comm.Wait] waits for the result.
//
// This package has run against the real NCCL without a GPU, and against a test
// double. It has not run on a GPU.
package ncclbind
