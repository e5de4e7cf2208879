// A stand-in for libcuda and libnccl, for tests on machines with no GPU. It is at
// least as strict as they are:
//
//   - Device addresses fault on the host. The data lies in a shadow.
//   - Work on a stream happens only once that stream has been queried or synchronised.
//   - The current context and NCCL's groups belong to the thread.
//   - A nonblocking communicator puts nothing on a stream until it has been polled.
//     Before version 2.27 it needs a thread to itself, for as long as it lives.
//   - A first message between two ranks is launched only once both have made their call.
//     From 2.22 on, so is a first collective.
//   - Aborted work tells its peers that it has sent its data, and sends zeros.
//   - The first init takes SIGHUP, as a plug-in may. Before 2.22 the first ID does so too.
//   - What they reject it rejects, and what they would hang or corrupt on ends the process.
//
// ../doc.go lists the variables that control it.
#ifndef DOUBLE_H
#define DOUBLE_H

#define _GNU_SOURCE
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../../../ncclbind/abi.h"

#ifndef VERSION
#define VERSION 23203
#endif

// The compiler holds each definition to the prototype that the bindings call.
#define EXPORTED __attribute__((visibility("default")))
#define DECLARE(name, needed, parameters, arguments) EXPORTED int name parameters;
#define DECLARE_OTHER(name, result, parameter) EXPORTED result name(parameter);
NCCL_FUNCTIONS(DECLARE)
NCCL_OTHERS(DECLARE_OTHER)
CUDA_FUNCTIONS(DECLARE)

// process.c

// LOCKED holds the one lock, which guards all state, until the block ends.
#define LOCKED __attribute__((cleanup(unlock), unused)) int held = lock()
int lock(void);
void unlock(int *held);
void nap(void); // lets go of the lock for a moment
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
int setting(const char *name, int otherwise); // LOCKSTEP_TEST_DOUBLE_name
enum { PATH_SIZE = 512 };
char *shared_path(char path[PATH_SIZE], const char *format, ...) __attribute__((format(printf, 2, 3)));
void touch(const char *path);

// Everything that has to be released is an object. Its record is never freed, so
// that a stale handle is recognised.
enum kind { MEMORY, PINNED, STREAM, EVENT, COMM };
typedef struct object {
	struct object *next; // among the live ones
	enum kind kind;
	int device;
} object;
extern object *objects;
void *create(enum kind kind, int device, size_t size);
void *find(enum kind kind, uintptr_t handle); // NULL unless it is live
void destroy(object *o);

// device.c

int current_device(void); // -1 if the thread has no context
int physical_device(int device);
int bus_of(int device);
#define IN_CONTEXT \
	LOCKED; \
	if (current_device() < 0) return CUDA_ERROR_INVALID_CONTEXT

// memory.c

// reach returns where the data is, or NULL unless it all lies in one allocation that
// device can use. A negative device is any.
char *reach(uintptr_t address, size_t size, int device);

// stream.c

// A step is work on a stream. advance reports whether it is complete.
typedef struct step {
	struct step *next;
	bool (*advance)(struct step *);
	double lasts, since; // milliseconds; since is when its turn came
} step;
typedef struct stream stream;
stream *find_stream(CUstream handle, int device);
void enqueue(stream *s, step *work); // and frees it in the end
void drain_device(int device);

// wire.c

enum call { MEET, ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER, ALL_TO_ALL, SEND, RECV };
enum { MAX_RANKS = 64, TOKEN_SIZE = 64 };
typedef struct {
	size_t count;
	int call, type, op, root; // root is a message's receiver
} shape;
typedef struct {
	char token[TOKEN_SIZE];
	int rank, size;
} party;
// A task is one call. A meeting is an all-gather of host memory.
typedef struct task {
	struct task *next;
	shape shape;
	const party *party;
	uintptr_t src, dst;
	unsigned long number; // among the collectives, or among the pair's messages
	int peer, device;
	bool posted, done;
	char *parts[MAX_RANKS];
} task;
size_t source_size(const task *t);
size_t target_size(const task *t);
bool advance_task(task *t);
void abandon_task(task *t);
void free_task(task *t);

// fold.c

size_t type_size(int type);
void fold(char *dst, char *const *parts, int ranks, size_t count, int type, int op);

// comm.c

typedef struct launch launch;
typedef struct comm {
	object object;
	party party;
	bool blocking, aborted, finalized, stalled;
	int state, polls;
	unsigned long collectives, sent[MAX_RANKS], received[MAX_RANKS];
	bool joined, connected[3][MAX_RANKS]; // for collectives, sends and receives
	launch *pending; // not yet on its stream
	launch *running; // a list of those that are
	task *meeting;
	void (*conclude)(struct comm *);
	struct record {
		int size, gpu, bus, color, key;
		char host[64];
	} mine, all[MAX_RANKS];
	ncclComm_t *child;
	const ncclComm_t *handle; // where an init that has not ended put it
	bool housed;              // it has a thread
} comm;
comm *find_comm(ncclComm_t handle);
int fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
int check_ready(comm *c);
int begin_progress(comm *c);
bool holds_work(void); // this thread does, for a communicator that lives

// launch.c

extern _Thread_local int group_depth;
bool connect_pending(comm *c); // reports whether the peers have connected too
void submit_pending(comm *c);
void abandon_launches(comm *c);

#endif
