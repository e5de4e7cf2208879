// Package mpi has the API of github.com/btracey/mpi, over a real MPI library. A
// program moves over by changing the import path, and is then started with mpirun
// or srun, and not with lists of addresses.
//
// All calls block, and any goroutines may make them at once.
package mpi
