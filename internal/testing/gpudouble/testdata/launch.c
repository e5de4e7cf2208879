#include "double.h"

// A launch is the tasks of one group, which advance together.
struct launch {
	step step;
	comm *comm;
	stream *stream;
	task *tasks;
	launch *earlier; // among the running ones
};

_Thread_local int group_depth;
static _Thread_local int group_status;
static _Thread_local launch *open_launch;

static bool advance_launch(step *s) {
	launch *l = (launch *)s;
	if (!l->comm->aborted) {
		if (setting("STALL", 0) == 2) abandon_launches(l->comm);
		if (setting("STALL", 0) || setting("BREAK", 0)) return false;
		bool done = true;
		for (task *t = l->tasks; t; t = t->next) done &= advance_task(t);
		if (!done) return false;
	}
	for (task *t = l->tasks, *next; t; t = next) {
		next = t->next;
		free_task(t);
	}
	launch **link = &l->comm->running;
	while (*link != l) link = &(*link)->earlier;
	*link = l->earlier;
	return true;
}

// connect_to reports whether the peer has posted its end of a connection.
static bool connect_to(comm *c, int kind, int peer) {
	char path[PATH_SIZE];
	const int opposite[] = {0, 2, 1}, me = c->party.rank;
	if (c->connected[kind][peer] || peer == me) return true;
	touch(shared_path(path, "%s.end-%d.%d-%d", c->party.token, kind, me, peer));
	return c->connected[kind][peer] = !access(shared_path(path, "%s.end-%d.%d-%d", c->party.token, opposite[kind], peer, me), F_OK);
}

bool connect_pending(comm *c) {
	bool all = true;
	for (task *t = c->pending ? c->pending->tasks : NULL; t; t = t->next) {
		if (t->shape.call >= SEND) all &= connect_to(c, 1 + t->shape.call - SEND, t->peer);
		else if (VERSION >= 22200)
			for (int peer = 0; peer < c->party.size; peer++) all &= connect_to(c, 0, peer);
	}
	return all;
}

void submit_pending(comm *c) {
	if (!c->pending) return;
	enqueue(c->pending->stream, &c->pending->step);
	c->pending->earlier = c->running;
	c->running = c->pending;
	c->pending = NULL;
}

void abandon_launches(comm *c) {
	for (launch *l = c->running; l; l = l->earlier)
		for (task *t = l->tasks; t; t = t->next) abandon_task(t);
}

// A message to oneself needs its other half in the same group.
static bool is_paired(const launch *l) {
	int balance = 0;
	for (task *t = l->tasks; t; t = t->next)
		if (t->shape.call >= SEND && t->peer == t->party->rank) balance += t->shape.call == SEND ? 1 : -1;
	return balance == 0;
}

// The size of a file tells tests how many launches this process has made.
static void count_launch(void) {
	char path[PATH_SIZE];
	FILE *f = fopen(shared_path(path, "launches-%d", getpid()), "a");
	if (!f || fputc('.', f) == EOF || fclose(f)) die("cannot write %s", path);
}

static int end_group(void) {
	if (!group_depth) return fail(ncclInvalidUsage, "ncclGroupEnd: not in a group");
	if (--group_depth) return ncclSuccess;
	launch *l = open_launch;
	int status = group_status;
	open_launch = NULL;
	group_status = ncclSuccess;
	if (!l && VERSION >= 21900 && VERSION < 22600 && status == ncclSuccess && holds_work()) die("an empty group launches the thread's previous one again");
	if (!l) return status;
	comm *c = find_comm((ncclComm_t)l->comm);
	if (status == ncclSuccess && !is_paired(l)) status = fail(ncclInvalidUsage, "a message to oneself lacks its other half");
	if (status != ncclSuccess) return c->state = status;
	l->step.lasts = setting("LAUNCH_MS", 0);
	c->pending = l;
	count_launch();
	return begin_progress(c);
}

ncclResult_t ncclGroupStart(void) {
	group_depth++;
	return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
	LOCKED;
	return end_group();
}

// Overlap is defined only where the call is in place.
static void check_overlap(const task *t) {
	size_t src = source_size(t), dst = target_size(t), rank = (size_t)t->party->rank;
	if (!src || !dst || t->src >= t->dst + dst || t->dst >= t->src + src) return;
	int call = t->shape.call;
	if (call == ALL_TO_ALL || t->src + (call == REDUCE_SCATTER ? rank * dst : 0) != t->dst + (call == ALL_GATHER ? rank * src : 0))
		die("buffers overlap, and not in place");
}

static int append(comm *c, task t, cudaStream_t handle) {
	int status = check_ready(c), call = t.shape.call;
	if (status != ncclSuccess) return status;
	if (t.peer < 0 || t.peer >= c->party.size) return fail(ncclInvalidArgument, "invalid root %d", t.peer);
	if (t.shape.type < 0 || t.shape.type > ncclFloat8e5m2) return fail(ncclInvalidArgument, "invalid type %d", t.shape.type);
	if (t.shape.op < 0 || t.shape.op > ncclAvg) return fail(ncclInvalidArgument, "invalid operation %d", t.shape.op);
	if (call <= REDUCE_SCATTER && t.shape.type >= ncclFloat8e4m3) return fail(ncclInvalidArgument, "type %d needs a later GPU", t.shape.type);
	stream *s = find_stream(handle, c->object.device);
	if (!s) return fail(ncclUnhandledCudaError, "invalid stream");
	t.party = &c->party;
	t.device = c->object.device;
	t.shape.root = call == RECV ? c->party.rank : t.peer;
	t.number = call == SEND ? c->sent[t.peer]++ : call == RECV ? c->received[t.peer]++ : c->collectives++;
	check_overlap(&t);

	if (!open_launch) *(open_launch = malloc(sizeof(launch))) = (launch){{.advance = advance_launch}, c, s, NULL, NULL};
	if (open_launch->comm != c || open_launch->stream != s) die("a group of several communicators or streams is not modelled");
	t.next = open_launch->tasks;
	open_launch->tasks = memcpy(malloc(sizeof t), &t, sizeof t);
	return ncclSuccess;
}

static int start(enum call call, uintptr_t src, uintptr_t dst, size_t n, int type, int op, int peer, ncclComm_t handle, cudaStream_t stream) {
	LOCKED;
	group_depth++;
	int status = append(find_comm(handle), (task){.shape = {n, (int)call, type, op, 0}, .src = src, .dst = dst, .peer = peer}, stream);
	if (status != ncclSuccess) group_status = status;
	int ended = end_group();
	return status != ncclSuccess ? status : ended;
}

int ncclAllReduce(device_source src, device_target dst, size_t n, ncclDataType_t type, ncclRedOp_t op, ncclComm_t c, cudaStream_t s) {
	return start(ALL_REDUCE, src, dst, n, type, op, 0, c, s);
}

int ncclReduce(device_source src, device_target dst, size_t n, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t c, cudaStream_t s) {
	return start(REDUCE, src, dst, n, type, op, root, c, s);
}

int ncclReduceScatter(device_source src, device_target dst, size_t n, ncclDataType_t type, ncclRedOp_t op, ncclComm_t c, cudaStream_t s) {
	return start(REDUCE_SCATTER, src, dst, n, type, op, 0, c, s);
}

int ncclBroadcast(device_source src, device_target dst, size_t n, ncclDataType_t type, int root, ncclComm_t c, cudaStream_t s) {
	return start(BROADCAST, src, dst, n, type, 0, root, c, s);
}

int ncclAllGather(device_source src, device_target dst, size_t n, ncclDataType_t type, ncclComm_t c, cudaStream_t s) {
	return start(ALL_GATHER, src, dst, n, type, 0, 0, c, s);
}

#if VERSION >= 22800
int ncclAlltoAll(device_source src, device_target dst, size_t n, ncclDataType_t type, ncclComm_t c, cudaStream_t s) {
	return start(ALL_TO_ALL, src, dst, n, type, 0, 0, c, s);
}
#endif

int ncclSend(device_source src, size_t n, ncclDataType_t type, int peer, ncclComm_t c, cudaStream_t s) {
	return start(SEND, src, 0, n, type, 0, peer, c, s);
}

int ncclRecv(device_target dst, size_t n, ncclDataType_t type, int peer, ncclComm_t c, cudaStream_t s) {
	return start(RECV, 0, dst, n, type, 0, peer, c, s);
}
