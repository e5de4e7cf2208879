// Times an MPI library's collectives on floats, by the method of cmd/mpibench/timing.go.
//
//   collectives SECONDS NAME:BYTES...
//
// It prints "ready RANKS", and then for each argument "time NAME:BYTES MEAN MEDIAN P99" in
// microseconds. A wrong result aborts the job.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PERIOD = 251, WARMUP = 5, MAX_LAPS = 1 << 16, MIN_CALLS = 3, MAX_GROWTH = 30, PAGE = 4096 };
static const double LAP_SECONDS = 10e-6, SLOW_CALL = 1.5;

static int rank, ranks, root, count;
static float *dst, *src;

static void fail(const char *why, const char *what) {
	fprintf(stderr, "collectives: %s: %s\n", what, why);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

#define WORLD MPI_COMM_WORLD
static void allreduce(void) { MPI_Allreduce(MPI_IN_PLACE, dst, count, MPI_FLOAT, MPI_SUM, WORLD); }
static void separate(void) { MPI_Allreduce(src, dst, count, MPI_FLOAT, MPI_SUM, WORLD); }
static void scan(void) { MPI_Scan(MPI_IN_PLACE, dst, count, MPI_FLOAT, MPI_SUM, WORLD); }
static void scan_separate(void) { MPI_Scan(src, dst, count, MPI_FLOAT, MPI_SUM, WORLD); }
static void allgather(void) { MPI_Allgather(src, count, MPI_FLOAT, dst, count, MPI_FLOAT, WORLD); }
static void reducescatter(void) { MPI_Reduce_scatter_block(src, dst, count, MPI_FLOAT, MPI_SUM, WORLD); }
static void alltoall(void) { MPI_Alltoall(src, count, MPI_FLOAT, dst, count, MPI_FLOAT, WORLD); }
static void barrier(void) { MPI_Barrier(WORLD); }
static void copy(void) { memcpy(dst, src, (size_t)count * sizeof(float)); }
static void broadcast(void) {
	if (++root == ranks) root = 0;
	MPI_Bcast(dst, count, MPI_FLOAT, root, WORLD);
}
// A round trip between ranks 0 and 1, of which half is reported.
static void latency(void) {
	if (rank == 0) MPI_Send(src, count, MPI_FLOAT, 1, 0, WORLD);
	if (rank <= 1) MPI_Recv(dst, count, MPI_FLOAT, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
	if (rank == 1) MPI_Send(src, count, MPI_FLOAT, 0, 0, WORLD);
}

// Where block b of dst comes from: the sum of all ranks' inputs, the sum up to this rank's, or the input
// of rank b, of the root, of this rank, or of the other one of ranks 0 and 1.
enum origin { SUM, PREFIX, RANK_B, ROOT, SELF, PARTNER };

// A buffer's length is in blocks of count elements. Without a src, the call is in place.
enum { PER_RANK = -1 };
static const struct benchmark {
	const char *name;
	void (*call)(void);
	int dst, src;
	enum origin origin;
} benchmarks[] = {
	{"allreduce", allreduce, 1, 0, SUM},
	{"allreduce/separate", separate, 1, 1, SUM},
	{"scan", scan, 1, 0, PREFIX},
	{"scan/separate", scan_separate, 1, 1, PREFIX},
	{"broadcast", broadcast, 1, 0, ROOT},
	{"allgather", allgather, PER_RANK, 1, RANK_B},
	{"reducescatter", reducescatter, 1, PER_RANK, SUM},
	{"alltoall", alltoall, PER_RANK, PER_RANK, RANK_B},
	{"barrier", barrier, 0, 0, SELF},
	{"latency", latency, 1, 1, PARTNER},
	{"tagged", latency, 1, 1, PARTNER},
	{"copy", copy, 1, 1, SELF},
};

static long blocks(int length) { return length == PER_RANK ? ranks : length; }

// choose reads NAME:BYTES, and sets count.
static const struct benchmark *choose(const char *word) {
	size_t length = strcspn(word, ":");
	for (size_t i = 0; word[length] && i < sizeof benchmarks / sizeof *benchmarks; i++) {
		const struct benchmark *b = &benchmarks[i];
		if (strlen(b->name) != length || strncmp(b->name, word, length)) continue;
		long n = atol(word + length + 1) / (long)sizeof(float) / (b->dst == PER_RANK || b->src == PER_RANK ? ranks : 1);
		if (n > 0x7fffffff) fail("MPI cannot count so far", word);
		count = n < 1 ? 1 : (int)n;
		return b;
	}
	fail("there is no such benchmark", word);
	return NULL;
}

static float value(int of_rank, long i) { return (float)(1 + (of_rank + 1) * (i % PERIOD + 1) % PERIOD); }
static size_t bytes_up_to_a_period(long n) { return (size_t)(n < PERIOD ? n : PERIOD) * sizeof(float); }

static void verify(const struct benchmark *b) {
	float pattern[PERIOD], *in = b->src ? src : dst;
	for (int i = 0; i < PERIOD; i++) pattern[i] = value(rank, i);
	if (b->src) memset(dst, 0, (size_t)(blocks(b->dst) * count) * sizeof(float));
	long length = blocks(b->src ? b->src : b->dst) * count;
	for (long i = 0; i < length; i += PERIOD) memcpy(in + i, pattern, bytes_up_to_a_period(length - i));
	b->call();
	if (b->origin == PARTNER && rank > 1) return;

	long first = b->src == PER_RANK ? (long)rank * count : 0;
	for (int block = 0; block < blocks(b->dst); block++) {
		int from = b->origin == RANK_B ? block : b->origin == ROOT ? root : b->origin == PARTNER ? 1 - rank : rank;
		memset(pattern, 0, sizeof pattern);
		for (int r = 0; r < ranks; r++)
			for (int i = 0; i < PERIOD && (b->origin == SUM || r == from || (b->origin == PREFIX && r < rank)); i++) pattern[i] += value(r, first + i);
		for (long i = 0; i < count; i += PERIOD)
			if (memcmp(dst + (long)block * count + i, pattern, bytes_up_to_a_period(count - i))) fail("a result is wrong", b->name);
	}
}

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static double laps[MAX_LAPS];

static double batch(const struct benchmark *b, long calls, long lap) {
	memset(laps, 0, (size_t)((calls + lap - 1) / lap) * sizeof *laps);
	MPI_Barrier(WORLD);
	double start = now(), previous = start;
	for (long done = 0, i = 0; done < calls; done += lap) {
		long n = calls - done < lap ? calls - done : lap;
		for (long k = 0; k < n; k++) b->call();
		double t = now();
		laps[i++] = (t - previous) / (double)n;
		previous = t;
	}
	if (b->call == copy) { // or ranks that share a CPU would each count only their own turn
		MPI_Barrier(WORLD);
		previous = now();
	}
	double mean = (previous - start + 1e-9) / (double)calls;
	MPI_Allreduce(MPI_IN_PLACE, &mean, 1, MPI_DOUBLE, MPI_MAX, WORLD);
	return mean;
}

static int ascending(const void *a, const void *b) {
	double x = *(const double *)a, y = *(const double *)b;
	return (x > y) - (x < y);
}

static void measure(const char *word, double budget) {
	const struct benchmark *b = choose(word);
	verify(b);
	long calls = 1, lap;
	double mean = batch(b, 1, 1);
	for (int i = 0; i < WARMUP && mean < SLOW_CALL * budget; i++) b->call();
	do {
		calls = budget / mean < (double)(MAX_GROWTH * calls) ? (long)(budget / mean) : MAX_GROWTH * calls;
		if (calls < MIN_CALLS) calls = MIN_CALLS;
		lap = (long)(LAP_SECONDS / mean) + 1;
		if (lap <= calls / MAX_LAPS) lap = calls / MAX_LAPS + 1;
		mean = batch(b, calls, lap);
	} while (mean * (double)calls < budget / 2);
	size_t n = (size_t)((calls + lap - 1) / lap);
	qsort(laps, n, sizeof *laps, ascending);
	double figures[] = {laps[(n * 50 + 99) / 100 - 1], laps[(n * 99 + 99) / 100 - 1]};
	MPI_Allreduce(MPI_IN_PLACE, figures, 2, MPI_DOUBLE, MPI_MAX, WORLD);
	double micro = b->call == latency ? 1e6 / 2 : 1e6;
	if (rank == 0) printf("time %s %.5f %.5f %.5f\n", word, micro * mean, micro * figures[0], micro * figures[1]);
	fflush(stdout);
}

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	if (argc < 3 || atof(argv[1]) <= 0) fail("collectives SECONDS NAME:BYTES...", "usage");
	size_t room = 0;
	for (int i = 2; i < argc; i++) {
		const struct benchmark *b = choose(argv[i]);
		size_t size = (size_t)(blocks(b->src == PER_RANK ? b->src : b->dst) * count) * sizeof(float);
		if (size > room) room = size;
	}
	room = (room / PAGE + 1) * PAGE;
	if (!(dst = aligned_alloc(PAGE, room)) || !(src = aligned_alloc(PAGE, room))) fail("out of memory", "buffers");
	if (rank == 0) printf("ready %d\n", ranks);
	fflush(stdout);
	for (int i = 2; i < argc; i++) measure(argv[i], atof(argv[1]));
	MPI_Finalize();
	return 0;
}
