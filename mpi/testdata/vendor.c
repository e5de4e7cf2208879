// MPICH, made to behave as the manuals of Cray MPICH and of MVAPICH2 say that those do.
// VERSION is the text that it reports. With -DGTL it is Cray's GPU library instead.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#ifndef VERSION
#define VERSION ""
#endif

#ifdef GTL
int gtl_is_loaded;
#else
static int is(const char *name, const char *value) {
	return getenv(name) && strcmp(getenv(name), value) == 0;
}

int MPI_Get_library_version(char *text, int *length) {
	*length = (int)strlen(strcpy(text, VERSION));
	return MPI_SUCCESS;
}

int PMPI_Init_thread(int *argc, char ***argv, int wanted, int *granted) {
	if (is("MPICH_GPU_SUPPORT_ENABLED", "1") && !dlsym(RTLD_DEFAULT, "gtl_is_loaded"))
		abort();
	if (strstr(VERSION, "MVAPICH2") && !is("MV2_ENABLE_AFFINITY", "0"))
		wanted = MPI_THREAD_SINGLE;
	int (*real)(int *, char ***, int, int *) = dlsym(RTLD_NEXT, "PMPI_Init_thread");
	return real(argc, argv, wanted, granted);
}

int MPI_Init_thread(int *argc, char ***argv, int wanted, int *granted) {
	return PMPI_Init_thread(argc, argv, wanted, granted);
}
#endif
