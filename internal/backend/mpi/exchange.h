#include <stdint.h>

// No MPI header is involved: as in package mpi, a word serves for a handle of any ABI, and
// one of 32 bits is its low half.
typedef uintptr_t word;
typedef int start_function(word data, int count, word type, int peer, int tag, word comm, word *request);
typedef int test_function(word *request, int *complete, void *status);
typedef int contents_function(word type, int ints, int addresses, int types, int *, word *, word *);

struct lockstep_message {
	uintptr_t data, request; // data is pinned
	int bytes, peer, send;
};

struct lockstep_exchange {
	uintptr_t isend, irecv, test, byte, comm;
	int tag, count, started, done; // the last three count messages
};

// Starts the messages that are not yet started, and then tests them in order.
static int lockstep_exchange_advance(struct lockstep_exchange *e, struct lockstep_message *messages) {
	static char empty; // a library may refuse a null buffer
	// The answers of peers that are in step come within a few tests of the start.
	int misses = e->started < e->count ? 8 : 1;
	for (; e->started < e->count; e->started++) {
		struct lockstep_message *m = &messages[e->started];
		start_function *start = (start_function *)(m->send ? e->isend : e->irecv);
		int code = start(m->bytes ? m->data : (word)&empty, m->bytes, e->byte, m->peer, e->tag, e->comm, &m->request);
		if (code) {
			return code;
		}
	}
	while (e->done < e->count && misses > 0) {
		int64_t status[4]; // room for that of every ABI
		int complete = 0;
		int code = ((test_function *)e->test)(&messages[e->done].request, &complete, status);
		if (code) {
			return code;
		}
		e->done += complete != 0;
		misses -= complete == 0;
	}
	return 0;
}

static int lockstep_exchange_element(word get_contents, word vector, word *element) {
	int ints[2];
	word stride;
	return ((contents_function *)get_contents)(vector, 2, 1, 1, ints, &stride, element);
}

static int lockstep_exchange_describe(word error_string, int code, char *text, int *length) {
	return ((int (*)(int, char *, int *))error_string)(code, text, length);
}
