// Calls into the libraries. The current CUDA context belongs to the OS thread, and a
// goroutine can change thread between any two calls. So each call brings its context
// along, and puts the thread's own back.
#ifndef LOCKSTEP_NCCLBIND_BRIDGE_H
#define LOCKSTEP_NCCLBIND_BRIDGE_H

#include "abi.h"

// A symbol is a function for Go to look up. A list of them ends with a null name.
typedef struct {
	const char *name;
	int needed;
	uintptr_t *address;
} symbol;
const symbol *nccl_symbol(int i);
const symbol *cuda_symbol(int i);

// Statuses of the bridge itself. The libraries' are not negative.
enum {
	MISSING = -1,    // the library lacks the function
	NO_CONTEXT = -2, // the context could not be made current
	IN_GROUP = -3,   // this thread is inside a group that the call cannot be part of
};

// call_F(context, ...) is F(...) in that context, or in the thread's own if it is 0.
#define BRIDGE_LIST(...) __VA_ARGS__
#define BRIDGE_DECLARE(name, needed, parameters, arguments) int call_##name(CUcontext within, BRIDGE_LIST parameters);
NCCL_FUNCTIONS(BRIDGE_DECLARE)
CUDA_FUNCTIONS(BRIDGE_DECLARE)

const char *nccl_error_string(ncclResult_t status);
const char *nccl_last_error(void);

// init_comm starts to make a nonblocking communicator. comm must outlast the init.
int init_comm(CUcontext within, ncclComm_t *comm, int size, ncclUniqueId *id, int rank);

// end_group ends a group that NCCL has left open on this thread. Where none is, it only fails.
void end_group(void);

// An operation is a collective or a message. peer is its root, or the other end.
enum { ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER, ALL_TO_ALL, SEND, RECV };
typedef struct {
	int kind, peer;
	uintptr_t dst, src;
	size_t count;
	ncclDataType_t type;
	ncclRedOp_t op;
	cudaStream_t stream;
} operation;

// launch_group starts n operations as one of NCCL's groups. Those belong to the thread
// too, so none stays open between calls. last is the last operation that NCCL was given.
typedef struct {
	int status, last;
} outcome;
outcome launch_group(CUcontext within, ncclComm_t comm, const operation *operations, int n);

// While Go collects the operations of a group it holds its thread, and marks it with
// the communicator. grouped returns the mark, or 0.
void mark_group(ncclComm_t comm);
ncclComm_t grouped(void);

// comm_state returns a communicator's asynchronous status.
int comm_state(CUcontext within, ncclComm_t comm);

// A region is the allocation that an address lies in. Its kind is 0 if CUDA knows none.
typedef struct {
	int status, device;
	unsigned kind, managed;
	CUdeviceptr start;
	size_t size;
} region;
region find_region(CUcontext within, CUdeviceptr address);

// copy_now copies between host memory and a buffer, after the stream's work. It
// returns when the host memory is no longer in use, as cgo demands.
int copy_now(CUcontext within, void *host, CUdeviceptr buffer, size_t size, int upload, CUstream stream);

#endif
