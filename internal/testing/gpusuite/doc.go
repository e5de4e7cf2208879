// Package gpusuite holds the tests of ncclbind, and of dist on NCCL, that need a GPU for
// each rank. They run in whatever job they are started in, on real GPUs or on the
// double, and are skipped where there is neither.
//
// scripts/test-gpu starts them on GPUs, and the tests of internal/gpu on the
// double. Package conformance checks dist's results.
package gpusuite
