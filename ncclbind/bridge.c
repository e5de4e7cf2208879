//go:build cgo && linux

#include "bridge.h"

#define ADDRESS(name, ...) static uintptr_t at_##name;
NCCL_FUNCTIONS(ADDRESS)
NCCL_OTHERS(ADDRESS)
CUDA_FUNCTIONS(ADDRESS)

#define SYMBOL(name, needed, ...) {#name, needed, &at_##name},
#define OTHER_SYMBOL(name, ...) {#name, 1, &at_##name},
static const symbol nccl_symbols[] = {NCCL_FUNCTIONS(SYMBOL) NCCL_OTHERS(OTHER_SYMBOL){0}};
static const symbol cuda_symbols[] = {CUDA_FUNCTIONS(SYMBOL){0}};

const symbol *nccl_symbol(int i) { return &nccl_symbols[i]; }
const symbol *cuda_symbol(int i) { return &cuda_symbols[i]; }

static int enter(CUcontext context) { return !context || call_cuCtxPushCurrent_v2(0, context) == CUDA_SUCCESS; }

static int leave(CUcontext context, int status) {
	if (context) call_cuCtxPopCurrent_v2(0, &context);
	return status;
}

#define DEFINE(name, needed, parameters, arguments) \
	int call_##name(CUcontext within, BRIDGE_LIST parameters) { \
		if (!at_##name) return MISSING; \
		if (!enter(within)) return NO_CONTEXT; \
		return leave(within, ((int(*) parameters)at_##name)arguments); \
	}
NCCL_FUNCTIONS(DEFINE)
CUDA_FUNCTIONS(DEFINE)

#define OTHER(name, result, parameter) \
	static result (*name(void))(parameter) { return (result(*)(parameter))at_##name; }
NCCL_OTHERS(OTHER)

const char *nccl_error_string(ncclResult_t status) { return ncclGetErrorString()(status); }
const char *nccl_last_error(void) { return ncclGetLastError()(0); }

static _Thread_local ncclComm_t group_of;

ncclComm_t grouped(void) { return group_of; }

void mark_group(ncclComm_t comm) { group_of = comm; }

static int start(ncclComm_t comm, const operation *o) {
	switch (o->kind) {
	case ALL_REDUCE: return call_ncclAllReduce(0, o->src, o->dst, o->count, o->type, o->op, comm, o->stream);
	case REDUCE: return call_ncclReduce(0, o->src, o->dst, o->count, o->type, o->op, o->peer, comm, o->stream);
	case REDUCE_SCATTER: return call_ncclReduceScatter(0, o->src, o->dst, o->count, o->type, o->op, comm, o->stream);
	case BROADCAST: return call_ncclBroadcast(0, o->src, o->dst, o->count, o->type, o->peer, comm, o->stream);
	case ALL_GATHER: return call_ncclAllGather(0, o->src, o->dst, o->count, o->type, comm, o->stream);
	case ALL_TO_ALL: return call_ncclAlltoAll(0, o->src, o->dst, o->count, o->type, comm, o->stream);
	case SEND: return call_ncclSend(0, o->src, o->count, o->type, o->peer, comm, o->stream);
	default: return call_ncclRecv(0, o->dst, o->count, o->type, o->peer, comm, o->stream);
	}
}

static int failed(int status) { return status != ncclSuccess && status != ncclInProgress; }

outcome launch_group(CUcontext within, ncclComm_t comm, const operation *operations, int n) {
	if (!enter(within)) return (outcome){NO_CONTEXT, 0};
	outcome o = {ncclGroupStart()(), 0};
	if (!failed(o.status)) {
		for (int i = 0; i < n && !failed(o.status); i++) o = (outcome){start(comm, &operations[i]), i};
		int ended = ncclGroupEnd()();
		if (!failed(o.status)) o.status = ended;
	}
	leave(within, 0);
	return o;
}

int init_comm(CUcontext within, ncclComm_t *comm, int size, ncclUniqueId *id, int rank) {
	ncclConfig_t config = NONBLOCKING_CONFIG;
	return call_ncclCommInitRankConfig(within, comm, size, *id, rank, &config);
}

void end_group(void) { ncclGroupEnd()(); }

int comm_state(CUcontext within, ncclComm_t comm) {
	ncclResult_t state = ncclSuccess;
	int status = call_ncclCommGetAsyncError(within, comm, &state);
	return status != ncclSuccess ? status : state;
}

region find_region(CUcontext within, CUdeviceptr address) {
	region r = {0};
	CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
	                               CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
	void *values[] = {&r.kind, &r.managed, &r.device, &r.start, &r.size};
	r.status = call_cuPointerGetAttributes(within, sizeof which / sizeof *which, which, values, address);
	return r;
}

int copy_now(CUcontext within, void *host, CUdeviceptr buffer, size_t size, int upload, CUstream stream) {
	CUdeviceptr here = (uintptr_t)host; // host and device share one address space
	int status = call_cuMemcpyAsync(within, upload ? buffer : here, upload ? here : buffer, size, stream);
	return status != CUDA_SUCCESS ? status : call_cuStreamSynchronize(within, stream);
}
