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
	uintptr_t isend, irecv, test, cancel, test_cancelled, byte, comm;
	int tag, count, started, done; // the last three count messages
	int withdrawing;               // the receives have been cancelled
	int64_t unreceived;            // over all exchanges: sends that were started, less messages received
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
		e->unreceived += m->send;
	}
	while (e->done < e->count && misses > 0) {
		int64_t status[4]; // room for that of every ABI
		struct lockstep_message *m = &messages[e->done];
		int complete = 0, withdrawn = 0;
		int code = ((test_function *)e->test)(&m->request, &complete, status);
		if (!code && complete && e->withdrawing && !m->send) {
			code = ((int (*)(void *, int *))e->test_cancelled)(status, &withdrawn);
		}
		if (code) {
			return code;
		}
		e->unreceived -= complete && !m->send && !withdrawn;
		e->done += complete != 0;
		misses -= complete == 0;
	}
	return 0;
}

// Cancels the unfinished receives. Each still has to be tested until it is complete.
static int lockstep_exchange_withdraw(struct lockstep_exchange *e, struct lockstep_message *messages) {
	int code = 0;
	e->withdrawing = 1;
	for (int i = e->done; i < e->started && !code; i++) {
		if (!messages[i].send) {
			code = ((int (*)(word *))e->cancel)(&messages[i].request);
		}
	}
	return code;
}

static int lockstep_exchange_element(word get_contents, word vector, word *element) {
	int ints[2];
	word stride;
	return ((contents_function *)get_contents)(vector, 2, 1, 1, ints, &stride, element);
}

static int lockstep_exchange_describe(word error_string, int code, char *text, int *length) {
	return ((int (*)(int, char *, int *))error_string)(code, text, length);
}
