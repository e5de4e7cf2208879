#include "double.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/random.h>

static char last_error[256];

int fail(int status, const char *format, ...) {
	va_list args;
	va_start(args, format);
	vsnprintf(last_error, sizeof last_error, format, args);
	va_end(args);
	return status;
}

const char *ncclGetLastError(ncclComm_t unused) {
	(void)unused;
	return last_error;
}

const char *ncclGetErrorString(ncclResult_t status) {
	static const char *const texts[] = {"no error", "cuda error", "system error", "internal error", "invalid argument", "invalid usage", "remote error"};
	return status >= 0 && status < ncclInProgress ? texts[status] : "unknown";
}

int ncclGetVersion(int *version) {
	*version = VERSION;
	return ncclSuccess;
}

// Every byte of an ID follows from its first eight, so that damage shows.
static ncclUniqueId id_from(uint64_t seed) {
	ncclUniqueId id;
	for (size_t i = 0; i < sizeof id; i += sizeof seed, seed = seed * 6364136223846793005u + 1) memcpy(id.internal + i, &seed, sizeof seed);
	return id;
}

static void load_plugin(void) {
	static bool loaded;
	if (!loaded) signal(SIGHUP, SIG_IGN);
	loaded = true;
}

int ncclGetUniqueId(ncclUniqueId *id) {
	LOCKED;
	if (VERSION < 22200) load_plugin();
	uint64_t seed;
	if (getrandom(&seed, sizeof seed, 0) != sizeof seed) return ncclSystemError;
	*id = id_from(seed);
	return ncclSuccess;
}

comm *find_comm(ncclComm_t handle) {
	comm *c = find(COMM, handle);
	if (!c) die("a communicator is used after its end");
	if (current_device() != c->object.device) die("a communicator is used without its device's context");
	return c;
}

int check_ready(comm *c) {
	if (c->state == ncclInProgress) return fail(ncclInvalidArgument, "the communicator is used before its previous call has succeeded");
	return c->finalized ? fail(ncclInvalidArgument, "the communicator was finalized") : c->state;
}

static pthread_key_t tenant; // the communicator whose work is in the thread's variables

static void end_thread(void *c) {
	LOCKED;
	if (find(COMM, (uintptr_t)c)) die("a thread ends with a communicator's work in its variables");
}

__attribute__((constructor)) static void make_tenant(void) { pthread_key_create(&tenant, end_thread); }

static comm *tenant_here(void) { return find(COMM, (uintptr_t)pthread_getspecific(tenant)); }
bool holds_work(void) { return tenant_here(); }

static void check_thread(comm *c) {
	comm *here = tenant_here();
	if (VERSION >= 22700 || here == c) return;
	if (here) die("a call is made on a thread that holds another communicator's work");
	if (c->housed) die("a call is made away from the thread that holds its communicator's work");
	if ((c->housed = !c->blocking)) pthread_setspecific(tenant, c);
}

static int poll_comm(comm *c) {
	if (VERSION < 21800 && c->handle && *c->handle != (ncclComm_t)c) die("an init reads its handle again, from memory that was freed");
	if (c->state == ncclSuccess && setting("BREAK", 0)) c->state = fail(ncclRemoteError, "the double broke a connection");
	if (c->state != ncclInProgress || c->polls++ < 2) return c->state;
	if (c->meeting && (c->stalled || !advance_task(c->meeting))) return c->state;
	if (!connect_pending(c)) return c->state;
	c->state = ncclSuccess;
	if (c->meeting) {
		free_task(c->meeting);
		c->meeting = NULL;
		if (c->conclude) c->conclude(c);
	}
	submit_pending(c);
	return c->state;
}

// begin_progress returns what the call that gave c something to do has to return.
int begin_progress(comm *c) {
	check_thread(c);
	c->state = ncclInProgress;
	c->polls = 0;
	while (c->blocking && poll_comm(c) == ncclInProgress)
		if (c->polls > 2) nap();
	return c->state;
}

static int meet(comm *c, void (*conclude)(comm *)) {
	if (group_depth) die("inside a group, making or ending a communicator would wait for the group's end");
	c->conclude = conclude;
	c->meeting = malloc(sizeof(task));
	*c->meeting = (task){.shape = {.count = sizeof c->mine, .call = MEET}, .party = &c->party, .src = (uintptr_t)&c->mine,
	                     .dst = (uintptr_t)c->all, .number = c->collectives++};
	return begin_progress(c);
}

int ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *state) {
	LOCKED;
	*state = poll_comm(find_comm(handle));
	return ncclSuccess;
}

static void conclude_init(comm *c) {
	c->handle = NULL;
	c->joined = true;
	for (int a = 0; a < c->party.size; a++)
		for (int b = 0; b < a; b++) {
			if (c->all[a].size != c->all[b].size) die("ranks %d and %d disagree about the size", b, a);
			bool one_gpu = VERSION < 23000 ? c->all[a].bus == c->all[b].bus : c->all[a].gpu == c->all[b].gpu;
			if (one_gpu && !strcmp(c->all[a].host, c->all[b].host))
				c->state = fail(ncclInvalidUsage, "ranks %d and %d are on one GPU", b, a);
		}
}

int ncclCommInitRankConfig(ncclComm_t *handle, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
	LOCKED;
	static int inits, early_failures;
	if (current_device() < 0) die("with no context NCCL would take device 0 without a word");
	load_plugin();
	if (early_failures < setting("FAIL_EARLY", 0)) {
		early_failures++;
		if (VERSION >= 22900) group_depth++; // NCCL forgets to end its own group
		return fail(ncclUnhandledCudaError, "the double cannot get the device");
	}
	*handle = 0;
	if (config && (config->magic != CONFIG_MAGIC || config->size < sizeof *config || config->version < OLDEST_NCCL || (unsigned)config->blocking > 1))
		return fail(ncclInvalidArgument, "the configuration is not initialized");
	if (rank < 0 || rank >= size || size > MAX_RANKS) return fail(ncclInvalidArgument, "invalid rank %d of %d", rank, size);
	uint64_t seed;
	memcpy(&seed, id.internal, sizeof seed);
	if (memcmp(id_from(seed).internal, id.internal, sizeof id)) die("the ID is damaged");
	char path[PATH_SIZE];
	if (close(open(shared_path(path, "joined-%016lx-%d", (unsigned long)seed, rank), O_CREAT | O_EXCL | O_WRONLY, 0600))) die("an ID is used twice");

	comm *c = create(COMM, current_device(), sizeof *c);
	*handle = (ncclComm_t)c;
	touch(shared_path(path, "comm-%p", (void *)c)); // tells tests the handle
	const char *blocking = getenv("NCCL_COMM_BLOCKING"), *host = getenv("NCCL_HOSTID");
	c->blocking = !config || config->blocking || (blocking && atoi(blocking) == 1);
	c->party = (party){.rank = rank, .size = size};
	snprintf(c->party.token, TOKEN_SIZE, "%016lx", (unsigned long)seed);
	c->mine = (struct record){.size = size, .gpu = physical_device(c->object.device), .bus = bus_of(c->object.device)};
	if (host) snprintf(c->mine.host, sizeof c->mine.host, "%s", host);
	else gethostname(c->mine.host, sizeof c->mine.host - 1);
	if (inits++ < setting("FAIL_INITS", 0)) {
		c->state = fail(ncclSystemError, "the double failed init %d", inits);
		return c->blocking ? c->state : ncclInProgress;
	}
	c->handle = handle;
	c->stalled = setting("STALL_INIT", 0);
	return meet(c, conclude_init);
}

#if VERSION >= 21800
static void conclude_split(comm *c) {
	if (c->mine.color == NCCL_SPLIT_NOCOLOR) return;
	comm *child = create(COMM, c->object.device, sizeof *c);
	child->blocking = c->blocking;
	child->mine = c->mine;
	snprintf(child->party.token, TOKEN_SIZE, "%.32s+%u+%d", c->party.token, (unsigned)c->collectives, c->mine.color);
	for (int r = 0; r < c->party.size; r++) {
		if (c->all[r].color != c->mine.color) continue;
		child->party.size++;
		child->party.rank += c->all[r].key < c->mine.key || (c->all[r].key == c->mine.key && r < c->party.rank);
	}
	*c->child = (ncclComm_t)child; // long after the call, as in NCCL
}

int ncclCommSplit(ncclComm_t handle, int color, int key, ncclComm_t *child, ncclConfig_t *config) {
	LOCKED;
	comm *c = find_comm(handle);
	if (config || color < NCCL_SPLIT_NOCOLOR) die("a split with a configuration or a negative color is not modelled");
	int status = check_ready(c);
	if (status != ncclSuccess) return status;
	*(c->child = child) = 0;
	c->mine.color = color;
	c->mine.key = key;
	status = meet(c, conclude_split);
	return status == ncclInProgress ? ncclSuccess : status; // NCCL too says no more than that
}
#endif

int ncclCommCount(ncclComm_t handle, int *size) {
	LOCKED;
	*size = find_comm(handle)->party.size;
	return check_ready(find_comm(handle));
}

int ncclCommUserRank(ncclComm_t handle, int *rank) {
	LOCKED;
	*rank = find_comm(handle)->party.rank;
	return check_ready(find_comm(handle));
}

static char *departure(char path[PATH_SIZE], const comm *c, int rank) { return shared_path(path, "%s.left-%d", c->party.token, rank); }

// It waits for all ranks, as NCCL's may.
int ncclCommFinalize(ncclComm_t handle) {
	LOCKED;
	comm *c = find_comm(handle);
	int status = check_ready(c);
	if (status != ncclSuccess) return status;
	c->finalized = true;
	char path[PATH_SIZE];
	touch(departure(path, c, c->party.rank));
	return meet(c, NULL);
}

int ncclCommDestroy(ncclComm_t handle) {
	LOCKED;
	comm *c = find_comm(handle);
	if (c->state != ncclSuccess || !c->finalized) die("a communicator is destroyed before it is finalized, which may block");
	check_thread(c);
	destroy(&c->object);
	if (!setting("FAIL_DESTROY", 0)) return ncclSuccess;
	group_depth++; // NCCL forgets to end its own group
	return fail(ncclRemoteError, "the double cannot destroy the communicator");
}

int ncclCommAbort(ncclComm_t handle) {
	LOCKED;
	comm *c = find_comm(handle);
	if (group_depth) die("inside a group, an abort would wait for the group's end");
	check_thread(c);
	if (setting("CONNECTED", 0) && !connect_pending(c)) die("an abort finds NCCL connecting, and no kernel");
	c->aborted = true;
	abandon_launches(c);
	submit_pending(c);
	if (c->meeting) free_task(c->meeting);
	// NCCL joins its proxy thread, which can stay while peers are connected.
	char path[PATH_SIZE];
	touch(departure(path, c, c->party.rank));
	for (int peer = 0; peer < c->party.size && c->joined && setting("ABORT_WAITS", 0); peer++)
		while (access(departure(path, c, peer), F_OK)) nap();
	destroy(&c->object);
	return ncclSuccess;
}
