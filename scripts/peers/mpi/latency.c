// Times ping-pong and all-reduce between two ranks, for scripts/compare-mpi. The Go
// and Python programs beside it do the same, step for step.
//
//   latency multiple|serialized|funneled BYTES:ITERATIONS...
//
// Each line of output is a test, a size, and the median over BATCHES batches of the
// microseconds for one message or one all-reduce.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCHES = 9, PAGE = 4096 };

static int rank, count;
static float *src, *dst;

static void pingpong(int iterations) {
	for (int i = 0; i < iterations; i += 2) {
		if (rank == 0) MPI_Send(src, count, MPI_FLOAT, 1, 0, MPI_COMM_WORLD);
		MPI_Recv(dst, count, MPI_FLOAT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		if (rank == 1) MPI_Send(src, count, MPI_FLOAT, 0, 0, MPI_COMM_WORLD);
	}
}

static void allreduce(int iterations) {
	for (int i = 0; i < iterations; i++) MPI_Allreduce(src, dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static int ascending(const void *a, const void *b) {
	double x = *(const double *)a, y = *(const double *)b;
	return (x > y) - (x < y);
}

static void measure(const char *name, void (*run)(int), int iterations, float want) {
	double times[BATCHES];
	run(iterations);
	for (int b = 0; b < BATCHES; b++) {
		MPI_Barrier(MPI_COMM_WORLD);
		double start = MPI_Wtime();
		run(iterations);
		times[b] = (MPI_Wtime() - start) / iterations * 1e6;
	}
	if (dst[0] != want || dst[count - 1] != want) {
		fprintf(stderr, "%s gave a wrong result\n", name);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
	qsort(times, BATCHES, sizeof *times, ascending);
	if (rank == 0) printf("%s %d %.4f\n", name, 4 * count, times[BATCHES / 2]);
}

int main(int argc, char **argv) {
	if (argc < 2) return 2;
	int granted, level = !strcmp(argv[1], "multiple")     ? MPI_THREAD_MULTIPLE
	                     : !strcmp(argv[1], "serialized") ? MPI_THREAD_SERIALIZED
	                                                      : MPI_THREAD_FUNNELED;
	MPI_Init_thread(NULL, NULL, level, &granted);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int a = 2; a < argc; a++) {
		int bytes, iterations;
		if (sscanf(argv[a], "%d:%d", &bytes, &iterations) != 2) MPI_Abort(MPI_COMM_WORLD, 2);
		count = bytes / 4;
		src = aligned_alloc(PAGE, (bytes + PAGE - 1) / PAGE * PAGE);
		dst = aligned_alloc(PAGE, (bytes + PAGE - 1) / PAGE * PAGE);
		for (int i = 0; i < count; i++) src[i] = rank + 1, dst[i] = 0;
		measure("pingpong", pingpong, iterations, 2 - rank);
		measure("allreduce", allreduce, iterations, 3);
		free(src);
		free(dst);
	}
	return MPI_Finalize();
}
