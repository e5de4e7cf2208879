// A C program's use of MPI, for the Go code in guest to attach to.
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

static MPI_Comm own;

uintptr_t host_start(void) {
	MPI_Init(NULL, NULL);
	MPI_Comm_dup(MPI_COMM_WORLD, &own);
	return (uintptr_t)own;
}

int host_count_ranks(uintptr_t comm) {
	int n = 1;
	MPI_Allreduce(MPI_IN_PLACE, &n, 1, MPI_INT, MPI_SUM, (MPI_Comm)comm);
	return n;
}

// host_stop returns whether errors on the world are fatal, as they were at first.
int host_stop(void) {
	MPI_Errhandler handler;
	MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
	int fatal = handler == MPI_ERRORS_ARE_FATAL;
	MPI_Comm_free(&own);
	MPI_Finalize();
	return fatal;
}
