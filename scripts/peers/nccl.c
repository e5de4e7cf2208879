// Times a C loop on NCCL: all-reduces of floats in place. As in nccl-tests, they are queued
// back to back, with one wait for the stream at the end.
//
//   nccl ID-FILE WARMUP CALLS BYTES...
//
// Rank 0 prints the bytes and the microseconds of one call, for each size. The ranks
// come from RANK, LOCAL_RANK and WORLD_SIZE, and meet through a file that must not exist
// yet. The communicator is NCCL's default, a blocking one. The libraries are found as
// ncclbind finds them, so building needs no header of theirs.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "../../ncclbind/abi.h"

#define POINTER(name, needed, parameters, arguments) static int(*name) parameters;
NCCL_FUNCTIONS(POINTER)
CUDA_FUNCTIONS(POINTER)

static void fail(const char *what, const char *why) {
	fprintf(stderr, "nccl: %s: %s\n", what, why);
	exit(1);
}

static void check(int status, const char *call) {
	char why[32];
	if (status && snprintf(why, sizeof why, "status %d", status)) fail(call, why);
}
#define CHECK(call) check(call, #call)

static const char *variable(const char *name, const char *otherwise) {
	const char *value = getenv(name);
	return value && *value ? value : otherwise;
}

static void load(void) {
	void *library;
#define OPEN(name, otherwise) \
	if (!(library = dlopen(variable(name, otherwise), RTLD_NOW))) fail("dlopen", dlerror());
#define FIND(name, needed, ...) \
	if (!(*(void **)&name = dlsym(library, #name)) && needed) fail("dlsym", #name);
	OPEN("LOCKSTEP_CUDA_LIBRARY", "libcuda.so.1")
	CUDA_FUNCTIONS(FIND)
	OPEN("LOCKSTEP_NCCL_LIBRARY", "libnccl.so.2")
	NCCL_FUNCTIONS(FIND)
}

static ncclUniqueId share_id(const char *path, int rank) {
	ncclUniqueId id;
	if (rank == 0) {
		CHECK(ncclGetUniqueId(&id));
		FILE *f = fopen(path, "wx");
		if (!f || !fwrite(&id, sizeof id, 1, f) || fclose(f)) fail(path, "cannot be made");
	}
	for (int tries = 0; tries < 6000; tries++, usleep(10000)) {
		FILE *f = fopen(path, "r");
		size_t whole = f ? fread(&id, sizeof id, 1, f) : 0;
		if (f) fclose(f);
		if (whole) return id;
	}
	fail(path, "rank 0 has not written it");
	return id;
}

static ncclComm_t comm;
static CUstream stream;

// run returns the seconds that the calls took.
static double run(CUdeviceptr buffer, size_t count, int calls) {
	struct timespec start, end;
	clock_gettime(CLOCK_MONOTONIC, &start);
	while (calls-- > 0) CHECK(ncclAllReduce(buffer, buffer, count, ncclFloat32, ncclSum, comm, stream));
	CHECK(cuStreamSynchronize(stream));
	clock_gettime(CLOCK_MONOTONIC, &end);
	return (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
}

static double time_size(size_t count, int size, int warmup, int calls) {
	size_t bytes = count * sizeof(float);
	float *host = malloc(bytes);
	if (!host) fail("malloc", "out of memory");
	for (size_t i = 0; i < count; i++) host[i] = (float)(i % 251);
	CUdeviceptr buffer;
	CHECK(cuMemAlloc_v2(&buffer, bytes));
	CHECK(cuMemcpyAsync(buffer, (uintptr_t)host, bytes, stream));
	run(buffer, count, 1);
	CHECK(cuMemcpyAsync((uintptr_t)host, buffer, bytes, stream));
	CHECK(cuStreamSynchronize(stream));
	for (size_t i = 0; i < count; i++)
		if (host[i] != (float)(i % 251 * (size_t)size)) fail("ncclAllReduce", "a result is wrong");
	free(host);

	run(buffer, count, warmup + 1); // it also lines the ranks up
	double seconds = run(buffer, count, calls);
	CHECK(cuMemFree_v2(buffer));
	return seconds / calls;
}

int main(int argc, char **argv) {
	if (argc < 5 || atoi(argv[3]) < 1) fail("usage", "nccl ID-FILE WARMUP CALLS BYTES...");
	int rank = atoi(variable("RANK", "0")), size = atoi(variable("WORLD_SIZE", "1")), gpus;
	load();
	CUdevice device;
	CUcontext context;
	CHECK(cuInit(0));
	CHECK(cuDeviceGetCount(&gpus));
	CHECK(cuDeviceGet(&device, atoi(variable("LOCAL_RANK", "0")) % gpus));
	CHECK(cuDevicePrimaryCtxRetain(&context, device));
	CHECK(cuCtxPushCurrent_v2(context));
	CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	CHECK(ncclCommInitRankConfig(&comm, size, share_id(argv[1], rank), rank, NULL));

	for (int i = 4; i < argc; i++) {
		long bytes = atol(argv[i]);
		if (bytes < (long)sizeof(float)) fail(argv[i], "a size must be at least 4 bytes");
		double seconds = time_size((size_t)bytes / sizeof(float), size, atoi(argv[2]), atoi(argv[3]));
		if (rank == 0) printf("%ld %.3f\n", bytes, 1e6 * seconds);
	}

	CHECK(ncclCommFinalize(comm));
	CHECK(ncclCommDestroy(comm));
	CHECK(cuStreamDestroy_v2(stream));
	CHECK(cuDevicePrimaryCtxRelease_v2(device));
	return 0;
}
