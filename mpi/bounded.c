//go:build cgo && linux

// Open MPI 4 and 5 copy the whole of a long message into a contiguous buffer that
// is too short, and only then report the truncation. In Go that overwrites the heap
// or a stack. They do keep within a datatype that has a gap.
//
// So a short receive goes through such a datatype, on the C stack. A longer one
// probes first, and leaves a message that does not fit to the same datatype. guard.go has the same for Irecv.
#include "bridge.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef uintptr_t word;
enum { SHORT = LOCKSTEP_MPI_SHORT, GAPPED_COUNT = LOCKSTEP_MPI_GAPPED_COUNT, BOUNCE = LOCKSTEP_MPI_BOUNCE };

static struct lockstep_mpi_bounds lib; // written before the first call is let in

void lockstep_mpi_set_bounds(struct lockstep_mpi_bounds bounds) { lib = bounds; }

// Open MPI makes and destroys a mutex and a condition for every wait, which costs more
// than the gap does. So a message that comes within some microseconds is only tested for.
static int finish(word *request, struct lockstep_mpi_status *status) {
	enum { TESTS = 128 };
	for (int i = 0, done = 0; i < TESTS; i++) {
		int code = ((int (*)(word *, int *, void *))lib.test)(request, &done, status);
		if (code || done) {
			return code;
		}
	}
	return ((int (*)(word *, void *))lib.wait)(request, status);
}

static int recv_short(char *buf, int room, int source, int tag, word comm, struct lockstep_mpi_status *status) {
	char bounce[BOUNCE];
	word request = 0;
	int code = ((lockstep_mpi_seven *)lib.irecv)((word)bounce, GAPPED_COUNT, lib.gapped, source, tag, comm, (word)&request);
	if (code || (code = finish(&request, status)) || (code = lockstep_mpi_measure(status))) {
		return code;
	}
	if (status->bytes > room) {
		return lib.truncated;
	}
	memcpy(buf, bounce, status->bytes);
	return 0;
}

int lockstep_mpi_bounded_recv(char *buf, int count, word type, int source, int tag, word comm,
                              struct lockstep_mpi_status *status) {
	int64_t size = 1;
	word message = 0;
	int code = 0;
	if (type != lib.byte) {
		code = ((int (*)(word, int64_t *))lib.type_size)(type, &size);
	} else if (count <= SHORT) {
		return recv_short(buf, count, source, tag, comm, status);
	}
	if (code || (code = ((lockstep_mpi_five *)lib.mprobe)(source, tag, comm, (word)&message, (word)status)) ||
	    (code = ((int (*)(void *, word, int64_t *))lib.get_elements)(status, lib.byte, &status->bytes))) {
		return code;
	}
	lockstep_mpi_five *mrecv = (lockstep_mpi_five *)lib.mrecv;
	if (status->bytes <= size * count) {
		return mrecv((word)buf, count, type, (word)&message, (word)status);
	}
	char bounce[BOUNCE];
	code = mrecv((word)bounce, GAPPED_COUNT, lib.gapped, (word)&message, (word)status);
	return code ? code : lib.truncated;
}

int lockstep_mpi_bounded_sendrecv(char *src, int src_count, word src_type, int dest, int send_tag, char *dst,
                                  int dst_count, word dst_type, int source, int recv_tag, word comm,
                                  struct lockstep_mpi_status *status) {
	word request = 0;
	int code = ((lockstep_mpi_seven *)lib.isend)((word)src, src_count, src_type, dest, send_tag, comm, (word)&request);
	if (code) {
		return code;
	}
	code = lockstep_mpi_bounded_recv(dst, dst_count, dst_type, source, recv_tag, comm, status);
	struct lockstep_mpi_status unused;
	int sent = finish(&request, &unused);
	return code ? code : sent;
}

int lockstep_mpi_bounded_replace(char *buf, int count, word type, int dest, int send_tag, int source, int recv_tag,
                                 word comm, struct lockstep_mpi_status *status) {
	int64_t size = 1;
	int code = type == lib.byte ? 0 : ((int (*)(word, int64_t *))lib.type_size)(type, &size);
	if (code) {
		return code;
	}
	size *= count;
	char *copy = size <= INT_MAX ? malloc(size) : NULL;
	if (!copy) {
		typedef int replace(char *, int, word, int, int, int, int, word, void *);
		return ((replace *)lib.replace)(buf, count, type, dest, send_tag, source, recv_tag, comm, status);
	}
	if (type == lib.byte) {
		memcpy(copy, buf, size);
	} else {
		int position = 0;
		code = ((int (*)(char *, int, word, char *, int, int *, word))lib.pack)(buf, count, type, copy, size, &position, comm);
	}
	if (!code) {
		code = lockstep_mpi_bounded_sendrecv(copy, size, lib.byte, dest, send_tag, buf, count, type, source, recv_tag, comm,
		                                     status);
	}
	free(copy);
	return code;
}
