//go:build cgo && linux

#include "bridge.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define FUNCTIONS(X) \
	X(const char *, get_version_string, void) \
	X(const char *, status_string, int) \
	X(int, lib_config_read, const char *, const char *, void **) \
	X(void, lib_config_release, void *) \
	X(int, init_version, unsigned, unsigned, const struct abi_lib_params *, void *, void **) \
	X(int, context_config_read, void *, const char *, void **) \
	X(int, context_config_modify, void *, const char *, const char *, const char *) \
	X(void, context_config_release, void *) \
	X(int, context_create, void *, const struct abi_context_params *, void *, void **) \
	X(int, context_progress, void *) \
	X(int, team_create_post, void **, uint32_t, const struct abi_team_params *, void **) \
	X(int, team_create_test, void *) \
	X(int, team_destroy, void *) \
	X(int, collective_init, struct abi_coll_args *, struct abi_coll_req **, void *) \
	X(int, collective_post, struct abi_coll_req *) \
	X(int, collective_finalize, struct abi_coll_req *)

#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
FUNCTIONS(DECLARE)

#define LIST(result, name, ...) {"ucc_" #name, &name},
static const struct {
	const char *name;
	void *variable;
} functions[] = {FUNCTIONS(LIST){NULL, NULL}};

static void *context;
static uint64_t failures;
static char last_failure[256] = "progress failed";
static char complaint[256];
static bool ucx_complained;
// Whether this thread is in a call of ours. Another user of UCX may log on any thread.
static _Thread_local bool listening;

const char *lockstep_ucc_function(int i) { return functions[i].name; }

void lockstep_ucc_bind(int i, uintptr_t address) { memcpy(functions[i].variable, &address, sizeof address); }

const char *lockstep_ucc_version(void) { return get_version_string(); }

const char *lockstep_ucc_status_text(int status) { return status_string(status); }

// When a transfer fails, UCC 1.8 logs that and sets the collective's status, but then
// counts the transfer as finished and overwrites the status with success. The log is
// the only sign that data is missing.
static int hear(const char *file, unsigned line, const char *function, int level, const void *component,
                const char *format, va_list arguments) {
	(void)line, (void)function, (void)component;
	enum { ERROR_LEVEL = 1, KEEP_QUIET = 0, PRINT = 1 };
	if (!listening || level != ERROR_LEVEL) {
		return PRINT;
	}
	if (strncmp(format, "failure in ", strlen("failure in ")) == 0) {
		failures++;
		vsnprintf(last_failure, sizeof last_failure, format, arguments);
		return KEEP_QUIET;
	}
	ucx_complained |= strstr(file, "tl_ucp") != NULL;
	if (!complaint[0]) { // the first is nearest the cause
		vsnprintf(complaint, sizeof complaint, format, arguments);
	}
	return PRINT;
}

void lockstep_ucc_hear_log(uintptr_t push_handler) { ((void (*)(__typeof__(hear) *))push_handler)(hear); }

const char *lockstep_ucc_take_complaint(void) {
	static char taken[sizeof complaint];
	memcpy(taken, complaint, sizeof taken);
	complaint[0] = 0;
	return taken;
}

uint64_t lockstep_ucc_failures(void) { return failures; }

const char *lockstep_ucc_last_failure(void) { return last_failure; }

#define HEARD(call) (listening = true, heard(call))

static int heard(int status) {
	listening = false;
	return status;
}

static int open_library(void **library) {
	void *config;
	int status = lib_config_read(NULL, NULL, &config);
	if (status == ABI_OK) {
		// Goroutines change threads.
		struct abi_lib_params params = {.mask = ABI_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = ABI_THREAD_MULTIPLE};
		status = init_version(1, 2, &params, config, library);
		lib_config_release(config);
	}
	return status;
}

static int open_context(uintptr_t host_hash, uint64_t alias) {
	void *library, *config;
	int status = open_library(&library);
	if (status == ABI_OK && (status = context_config_read(library, NULL, &config)) == ABI_OK) {
		if (host_hash) {
			*(uint64_t *)host_hash = alias;
		}
		// By default an idle context ignores 999 of 1000 calls for progress.
		context_config_modify(config, NULL, "THROTTLE_PROGRESS", "0");
		status = context_create(library, &(struct abi_context_params){0}, config, &context);
		context_config_release(config);
	}
	return status;
}

int lockstep_ucc_open(uintptr_t host_hash, uint64_t alias) {
	ucx_complained = false;
	int status = HEARD(open_context(host_hash, alias));
	// Without UCX there is still a context, but it can serve only teams of one.
	return status == ABI_OK && ucx_complained ? ABI_ERR_NO_RESOURCE : status;
}

void lockstep_ucc_progress(void) { failures += HEARD(context_progress(context)) < 0; }

static int ask(void *src, void *dst, size_t size, void *exchange, void **request) {
	*(struct lockstep_ucc_exchange *)exchange = (struct lockstep_ucc_exchange){src, dst, size, true};
	*request = exchange;
	return ABI_OK;
}

static int is_answered(void *exchange) {
	return ((struct lockstep_ucc_exchange *)exchange)->wanted ? ABI_INPROGRESS : ABI_OK;
}

static int forget(void *exchange) {
	(void)exchange;
	return ABI_OK;
}

int lockstep_ucc_team_start(int rank, int size, int id, struct lockstep_ucc_exchange *exchange, void **team) {
	struct abi_team_params params = {
	    .mask = ABI_TEAM_PARAM_FIELD_OOB | ABI_TEAM_PARAM_FIELD_ID,
	    .oob = {ask, is_answered, forget, exchange, size, rank},
	    .id = id,
	};
	return HEARD(team_create_post(&context, 1, &params, team));
}

int lockstep_ucc_team_test(void *team) {
	lockstep_ucc_progress();
	return HEARD(team_create_test(team));
}

int lockstep_ucc_team_destroy(void *team) { return HEARD(team_destroy(team)); }

static struct lockstep_ucc_result state(struct abi_coll_req *request) {
	int status = request->status;
	if (status == ABI_OK) {
		status = HEARD(collective_finalize(request));
		request = NULL;
	}
	return (struct lockstep_ucc_result){status, request, failures};
}

static struct lockstep_ucc_result start(void *team, int tag, struct abi_coll_args *args) {
	args->mask |= ABI_COLL_ARGS_FIELD_TAG;
	args->tag = tag;
	struct abi_coll_req *request;
	int status = HEARD(collective_init(args, &request, team));
	if (status != ABI_OK || (status = HEARD(collective_post(request))) < 0) {
		return (struct lockstep_ucc_result){status, NULL, failures};
	}
	return state(request);
}

static struct abi_coll_buffer_info bytes(void *data, size_t size) {
	return (struct abi_coll_buffer_info){data, size, ABI_DT_UINT8, ABI_MEMORY_TYPE_HOST};
}

struct lockstep_ucc_result lockstep_ucc_message(void *team, int tag, void *data, size_t size, int from, int to) {
	struct abi_coll_args args = {
	    .mask = ABI_COLL_ARGS_FIELD_ACTIVE_SET,
	    .coll_type = ABI_COLL_TYPE_BCAST,
	    .src.info = bytes(data, size),
	    .root = from,
	    .active_set = {from, to - from, 2},
	};
	return start(team, tag, &args);
}

struct lockstep_ucc_result lockstep_ucc_poll(struct abi_coll_req *request) {
	if (request->status == ABI_INPROGRESS) {
		lockstep_ucc_progress();
	}
	return state(request);
}
