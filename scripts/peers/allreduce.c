// Times MPI_Allreduce of floats, by the method of cmd/mpibench/timing.go.
//
//   allreduce BYTES...
//
// For each size it prints the bytes, and the microseconds of one call on the slowest
// rank: in place, and with separate buffers. A wrong result aborts the job.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { WARMUP = 5, PERIOD = 251 };
static const double TRIAL_SECONDS = 0.02, TIMED_SECONDS = 0.2;

static int rank, ranks;

static void fail(const char *why) {
	fprintf(stderr, "allreduce: %s\n", why);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static float value(int of_rank, int i) { return (float)(1 + (of_rank + 1) * (i % PERIOD + 1) % PERIOD); }

// A null src means in place.
static void run(float *dst, const float *src, int count, long calls) {
	while (calls-- > 0) MPI_Allreduce(src ? src : MPI_IN_PLACE, dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void verify(float *dst, float *src, int count) {
	float want[PERIOD] = {0};
	for (int i = 0; i < PERIOD; i++)
		for (int r = 0; r < ranks; r++) want[i] += value(r, i);
	for (int i = 0; i < count; i++) (src ? src : dst)[i] = value(rank, i);
	run(dst, src, count, 1);
	for (int i = 0; i < count; i++)
		if (dst[i] != want[i % PERIOD]) fail("a result is wrong");
}

static double batch(float *dst, const float *src, int count, long calls) {
	MPI_Barrier(MPI_COMM_WORLD);
	double seconds = -MPI_Wtime();
	run(dst, src, count, calls);
	seconds += MPI_Wtime();
	MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return seconds;
}

static double time_call(float *dst, float *src, int count) {
	verify(dst, src, count);
	run(dst, src, count, WARMUP);
	long calls = 1;
	double seconds;
	while ((seconds = batch(dst, src, count, calls)) < TRIAL_SECONDS) calls *= 2;
	calls = (long)((double)calls * TIMED_SECONDS / seconds);
	if (calls < 5) calls = 5;
	return batch(dst, src, count, calls) / (double)calls;
}

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int i = 1; i < argc; i++) {
		long bytes = atol(argv[i]);
		int count = (int)(bytes / (long)sizeof(float));
		if (count < 1) fail("a size must be at least 4 bytes");
		size_t room = ((size_t)bytes + 4095) / 4096 * 4096;
		float *dst = aligned_alloc(4096, room), *src = aligned_alloc(4096, room);
		if (!dst || !src) fail("out of memory");
		double in_place = time_call(dst, NULL, count), separate = time_call(dst, src, count);
		if (rank == 0) printf("%ld %.3f %.3f\n", bytes, 1e6 * in_place, 1e6 * separate);
		free(dst);
		free(src);
	}
	MPI_Finalize();
	return 0;
}
