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

int start_group(ncclComm_t comm) {
	if (group_of) return IN_GROUP;
	int status = ncclGroupStart()();
	if (status == ncclSuccess) group_of = comm;
	return status;
}

int end_group(CUcontext within) {
	int entered = enter(within); // the group has to end even without its context
	int status = ncclGroupEnd()();
	group_of = 0;
	return entered ? leave(within, status) : NO_CONTEXT;
}

int init_comm(CUcontext within, ncclComm_t *comm, int size, ncclUniqueId *id, int rank) {
	if (group_of) return IN_GROUP;
	ncclConfig_t config = NONBLOCKING_CONFIG;
	int status = call_ncclCommInitRankConfig(within, comm, size, *id, rank, &config);
	// NCCL 2.29 and 2.32 return from inside a group of their own when they cannot get
	// the device, and would then put off this thread's later calls for ever. Where no
	// group is open, ending one only fails.
	if (status == ncclUnhandledCudaError && !*comm) ncclGroupEnd()();
	return status;
}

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
