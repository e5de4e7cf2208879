package mpigate

// BackendName is the name of the MPI backend's communicator. Package mpi does not check calls
// on it, nor on those made from it: the backend's C code passes the checks by, and after a
// failure it leaves requests behind on purpose.
const BackendName = "lockstep/dist"
