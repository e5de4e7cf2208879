#include "bridge.h"

#include <pthread.h>
#include <signal.h>

#if !defined(__linux__) || !(defined(__x86_64__) || defined(__aarch64__)) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "package mpi needs Linux on amd64 or arm64"
#endif

// Every argument of an MPI function is an integer or a pointer. Both platforms
// give each such argument a whole register or stack word, and the caller cleans
// up, so one prototype serves all functions and all sizes of handle.
typedef uintptr_t word;
typedef int any_function(word, word, word, word, word, word, word, word, word, word, word, word, word);
typedef int get_elements_function(const void *, word, int64_t *);

// These are written before the first call that reads them is let in.
static get_elements_function *get_elements;
static word byte_type;
static int funneled;
static pthread_t main_thread;

void lockstep_mpi_bind(uintptr_t function, uintptr_t type) {
	get_elements = (get_elements_function *)function;
	byte_type = type;
}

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
	int code = ((any_function *)frame->function)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10],
	                                             w[11], w[12]);
	if (status && code == 0) {
		code = get_elements(status->fields, byte_type, &status->bytes);
	}
	return code;
}

typedef int six_words(word, word, word, word, word, word);
typedef int seven_words(word, word, word, word, word, word, word);

int lockstep_mpi_send(word function, char *data, int bytes, int dest, int tag, word comm) {
	if (on_wrong_thread()) {
		return LOCKSTEP_MPI_WRONG_THREAD;
	}
	return ((six_words *)function)((word)data, bytes, byte_type, dest, tag, comm);
}

int lockstep_mpi_recv(word function, char *buf, int bytes, int source, int tag, word comm,
                      struct lockstep_mpi_status *status) {
	if (on_wrong_thread()) {
		return LOCKSTEP_MPI_WRONG_THREAD;
	}
	int code = ((seven_words *)function)((word)buf, bytes, byte_type, source, tag, comm, (word)status->fields);
	return code ? code : get_elements(status->fields, byte_type, &status->bytes);
}

int lockstep_mpi_allreduce(word function, char *src, char *dst, int count, word type, word op, word comm,
                           word in_place) {
	if (on_wrong_thread()) {
		return LOCKSTEP_MPI_WRONG_THREAD;
	}
	return ((six_words *)function)(src == dst ? in_place : (word)src, (word)dst, count, type, op, comm);
}

static struct sigaction saved[NSIG];

void lockstep_mpi_save_signals(void) {
	for (int s = 1; s < NSIG; s++) {
		sigaction(s, NULL, &saved[s]);
	}
}

void lockstep_mpi_restore_signals(void) {
	for (int s = 1; s < NSIG; s++) {
		struct sigaction now;
		// Setting an unchanged action could discard a pending signal.
		if (sigaction(s, NULL, &now) == 0 &&
		    (now.sa_handler != saved[s].sa_handler || now.sa_flags != saved[s].sa_flags)) {
			sigaction(s, &saved[s], NULL);
		}
	}
}
