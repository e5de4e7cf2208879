// Package mpigate counts the calls that are inside the MPI library, so that none starts
// before Init or after Finalize, and the library is never unloaded under one. Package mpi
// opens and closes the gate. The MPI backend's own C code passes it too.
package mpigate
