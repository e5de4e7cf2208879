//go:build cgo && linux

#include "bridge.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#if !defined(__linux__) || !(defined(__x86_64__) || defined(__aarch64__)) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "package mpi needs Linux on amd64 or arm64"
#endif

// Every argument of an MPI function is an integer or a pointer. Both platforms
// give each such argument a whole register or stack word, and the caller cleans
// up, so one prototype serves all functions and all sizes of handle.
typedef uintptr_t word;
typedef word any_function(word, word, word, word, word, word, word, word, word, word, word, word, word);
typedef int get_elements_function(const void *, word, int64_t *);

// These are written before the first call that reads them is let in.
static struct lockstep_mpi_binding lib;
static int funneled;
static pthread_t main_thread;

void lockstep_mpi_bind(struct lockstep_mpi_binding binding) { lib = binding; }

static int measure_any(struct lockstep_mpi_status *status) {
	return ((get_elements_function *)lib.get_elements)(status->fields, lib.byte, &status->bytes);
}

static inline int measure(struct lockstep_mpi_status *status) {
	if (lib.size_field < 0) {
		return measure_any(status);
	}
	status->bytes = status->fields[lib.size_field];
	return 0;
}

int lockstep_mpi_measure(struct lockstep_mpi_status *status) { return measure(status); }

void lockstep_mpi_funnel(void) {
	main_thread = pthread_self();
	funneled = 1;
}

static int on_wrong_thread(void) { return funneled && !pthread_equal(main_thread, pthread_self()); }

int lockstep_mpi_call(struct lockstep_mpi_frame *frame, struct lockstep_mpi_status *status, char *p0, char *p1,
                      char *p2, char *p3, char *p4, char *p5, char *p6, char *p7, char *p8) {
	if (!frame->any_thread && on_wrong_thread()) {
		return LOCKSTEP_MPI_WRONG_THREAD;
	}
	char *const pointers[LOCKSTEP_MPI_POINTERS] = {p0, p1, p2, p3, p4, p5, p6, p7, p8};
	word *w = frame->words;
	for (unsigned rest = frame->is_pointer, next = 0; rest; rest &= rest - 1) {
		w[__builtin_ctz(rest)] = (word)pointers[next++];
	}
	w[0] = ((any_function *)frame->function)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11],
	                                         w[12]);
	int code = (int)w[0];
	if (status && code == 0) {
		code = measure_any(status);
	}
	return code;
}

// A direct call marks its thread as inside and then reads shut; Finalize sets shut
// and then reads the marks. Each side needs a fence in between, and membarrier
// lets Finalize pay for both. Marks are never freed.
struct mark {
	_Alignas(64) atomic_int inside;
	struct mark *next;
};
static struct mark *_Atomic marks;
static _Thread_local struct mark *own_mark;
static atomic_int shut;

__attribute__((noinline, cold)) static void add_mark(void) {
	struct mark *m = own_mark = aligned_alloc(_Alignof(struct mark), sizeof *m);
	if (!m) {
		abort(); // as the Go runtime does when memory runs out
	}
	atomic_init(&m->inside, 0);
	m->next = atomic_load(&marks);
	while (!atomic_compare_exchange_weak(&marks, &m->next, m)) {
	}
}

static inline int enter(void) {
	if (!own_mark) {
		add_mark();
	}
	atomic_store_explicit(&own_mark->inside, 1, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (atomic_load_explicit(&shut, memory_order_relaxed)) {
		return LOCKSTEP_MPI_SHUT;
	}
	return on_wrong_thread() ? LOCKSTEP_MPI_WRONG_THREAD : 0;
}

static inline int leave(int code) {
	atomic_store_explicit(&own_mark->inside, 0, memory_order_release); // after the library's work
	return code;
}

int lockstep_mpi_busy(void) {
	for (struct mark *m = atomic_load(&marks); m; m = m->next) {
		if (atomic_load(&m->inside)) {
			return 1;
		}
	}
	return 0;
}

int lockstep_mpi_shut(void) {
	enum { MEMBARRIER_CMD_GLOBAL = 1 };
	atomic_store(&shut, 1);
	if (syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0) != 0) {
		usleep(1000); // far longer than a store waits in a CPU's buffer
	}
	int idle = !lockstep_mpi_busy();
	atomic_store(&shut, idle);
	return idle;
}

void lockstep_mpi_send(char *data, word comm, int bytes, int dest, int tag, int *result) {
	int code = enter();
	if (code == 0) {
		code = ((lockstep_mpi_six *)lib.send)((word)data, bytes, lib.byte, dest, tag, comm);
	}
	*result = leave(code);
}

void lockstep_mpi_recv(char *buf, word comm, int *bytes, int source, int tag, int *result) {
	struct lockstep_mpi_status status;
	int code = enter();
	if (code == 0) {
		code = ((lockstep_mpi_seven *)lib.recv)((word)buf, *bytes, lib.byte, source, tag, comm, (word)&status);
	}
	*result = leave(code ? code : measure(&status));
	*bytes = *result ? 0 : status.bytes;
}

void lockstep_mpi_allreduce(char *src, char *dst, word type, word op, word comm, int count, int *result) {
	int code = enter();
	if (code == 0) {
		code = ((lockstep_mpi_six *)lib.allreduce)(src == dst ? lib.in_place : (word)src, (word)dst, count, type, op, comm);
	}
	*result = leave(code);
}
