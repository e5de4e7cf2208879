// The part of the ABI of NCCL and of the CUDA driver that Lockstep uses, so that
// building needs neither's headers. With LOCKSTEP_VENDOR_HEADERS the types and
// constants come from those headers instead, which is how the tests check this file.
#ifndef LOCKSTEP_NCCLBIND_ABI_H
#define LOCKSTEP_NCCLBIND_ABI_H

#include <stddef.h>
#include <stdint.h>

// Each constant, as X(name, value).
#define ABI_CONSTANTS(X) \
	X(ncclSuccess, 0) \
	X(ncclUnhandledCudaError, 1) \
	X(ncclSystemError, 2) \
	X(ncclInternalError, 3) \
	X(ncclInvalidArgument, 4) \
	X(ncclInvalidUsage, 5) \
	X(ncclRemoteError, 6) \
	X(ncclInProgress, 7) \
	X(ncclSum, 0) \
	X(ncclProd, 1) \
	X(ncclMax, 2) \
	X(ncclMin, 3) \
	X(ncclAvg, 4) \
	X(ncclInt8, 0) \
	X(ncclUint8, 1) \
	X(ncclInt32, 2) \
	X(ncclUint32, 3) \
	X(ncclInt64, 4) \
	X(ncclUint64, 5) \
	X(ncclFloat16, 6) \
	X(ncclFloat32, 7) \
	X(ncclFloat64, 8) \
	X(ncclBfloat16, 9) \
	X(ncclFloat8e4m3, 10) \
	X(ncclFloat8e5m2, 11) \
	X(NCCL_UNIQUE_ID_BYTES, 128) \
	X(NCCL_SPLIT_NOCOLOR, -1) \
	X(CUDA_SUCCESS, 0) \
	X(CUDA_ERROR_INVALID_VALUE, 1) \
	X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
	X(CUDA_ERROR_NOT_INITIALIZED, 3) \
	X(CUDA_ERROR_STUB_LIBRARY, 34) \
	X(CUDA_ERROR_NO_DEVICE, 100) \
	X(CUDA_ERROR_INVALID_DEVICE, 101) \
	X(CUDA_ERROR_INVALID_CONTEXT, 201) \
	X(CUDA_ERROR_INVALID_HANDLE, 400) \
	X(CUDA_ERROR_NOT_READY, 600) \
	X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
	X(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
	X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1) \
	X(CU_STREAM_LEGACY, 1) \
	X(CU_STREAM_PER_THREAD, 2) \
	X(CU_STREAM_NON_BLOCKING, 1) \
	X(CU_EVENT_DEFAULT, 0) \
	X(CU_EVENT_DISABLE_TIMING, 2) \
	X(CU_MEMHOSTALLOC_PORTABLE, 1) \
	X(CU_MEMORYTYPE_HOST, 1) \
	X(CU_MEMORYTYPE_DEVICE, 2) \
	X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2) \
	X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8) \
	X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9) \
	X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11) \
	X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)

#define CONFIG_MAGIC 0xcafebeefu
// The oldest NCCL that will do, and the version of our ncclConfig_t. A later NCCL
// reads as many bytes as the size says, and keeps its defaults for the rest.
#define OLDEST_NCCL 21400

#ifdef LOCKSTEP_VENDOR_HEADERS
#include <cuda.h>
#include <nccl.h>
typedef const void *device_source;
typedef void *device_target;
#else
#define ABI_ENUMERATOR(name, value) name = value,
enum { ABI_CONSTANTS(ABI_ENUMERATOR) };

typedef int ncclResult_t, ncclRedOp_t, ncclDataType_t, CUresult, CUdevice, CUpointer_attribute, CUstreamCaptureStatus;
// These are pointers in C. They travel in the same registers as integers, and as
// integers Go's collector never sees them: some are 1, or point to no host memory.
typedef uintptr_t ncclComm_t, cudaStream_t, CUcontext, CUstream, CUevent, device_source, device_target;
typedef unsigned long long CUdeviceptr;
typedef struct {
	char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;
typedef struct {
	char bytes[16];
} CUuuid;
typedef struct {
	size_t size;
	unsigned magic, version;
	int blocking;
	// It lies where 2.14 has padding. A later NCCL copies it, and then resets it
	// because of the version. It holds NCCL's "undefined" all the same.
	int cgaClusterSize;
} ncclConfig_t;
#endif

#define NONBLOCKING_CONFIG \
	{.size = sizeof(ncclConfig_t), .magic = CONFIG_MAGIC, .version = OLDEST_NCCL, .blocking = 0, .cgaClusterSize = INT32_MIN}

// Each function that returns a status, as X(symbol, needed, (parameters), (arguments)).
// One that is not needed came after the oldest library that will do.
#define NCCL_FUNCTIONS(X) \
	X(ncclGetVersion, 1, (int *version), (version)) \
	X(ncclGetUniqueId, 1, (ncclUniqueId * id), (id)) \
	X(ncclCommInitRankConfig, 1, (ncclComm_t * comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config), (comm, size, id, rank, config)) \
	X(ncclCommSplit, 0, (ncclComm_t comm, int color, int key, ncclComm_t *child, ncclConfig_t *config), (comm, color, key, child, config)) \
	X(ncclCommFinalize, 1, (ncclComm_t comm), (comm)) \
	X(ncclCommDestroy, 1, (ncclComm_t comm), (comm)) \
	X(ncclCommAbort, 1, (ncclComm_t comm), (comm)) \
	X(ncclCommGetAsyncError, 1, (ncclComm_t comm, ncclResult_t * state), (comm, state)) \
	X(ncclCommCount, 1, (ncclComm_t comm, int *size), (comm, size)) \
	X(ncclCommUserRank, 1, (ncclComm_t comm, int *rank), (comm, rank)) \
	X(ncclAllReduce, 1, (device_source src, device_target dst, size_t n, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream), (src, dst, n, type, op, comm, stream)) \
	X(ncclReduce, 1, (device_source src, device_target dst, size_t n, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream), (src, dst, n, type, op, root, comm, stream)) \
	X(ncclReduceScatter, 1, (device_source src, device_target dst, size_t n, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream), (src, dst, n, type, op, comm, stream)) \
	X(ncclBroadcast, 1, (device_source src, device_target dst, size_t n, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream), (src, dst, n, type, root, comm, stream)) \
	X(ncclAllGather, 1, (device_source src, device_target dst, size_t n, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream), (src, dst, n, type, comm, stream)) \
	X(ncclAlltoAll, 0, (device_source src, device_target dst, size_t n, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream), (src, dst, n, type, comm, stream)) \
	X(ncclSend, 1, (device_source src, size_t n, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream), (src, n, type, peer, comm, stream)) \
	X(ncclRecv, 1, (device_target dst, size_t n, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream), (dst, n, type, peer, comm, stream))

// Those that take nothing or return a text, as X(symbol, result, parameter type).
#define NCCL_OTHERS(X) \
	X(ncclGroupStart, ncclResult_t, void) \
	X(ncclGroupEnd, ncclResult_t, void) \
	X(ncclGetErrorString, const char *, ncclResult_t) \
	X(ncclGetLastError, const char *, ncclComm_t)

// Where cuda.h renames a function, the symbol is the new name: the old one is still
// in the driver, with 32-bit sizes.
#define CUDA_FUNCTIONS(X) \
	X(cuInit, 1, (unsigned flags), (flags)) \
	X(cuGetErrorString, 1, (CUresult status, const char **text), (status, text)) \
	X(cuDriverGetVersion, 1, (int *version), (version)) \
	X(cuDeviceGetCount, 1, (int *count), (count)) \
	X(cuDeviceGet, 1, (CUdevice * device, int index), (device, index)) \
	X(cuDeviceGetName, 1, (char *name, int room, CUdevice device), (name, room, device)) \
	X(cuDeviceGetUuid, 1, (CUuuid * uuid, CUdevice device), (uuid, device)) \
	X(cuDeviceGetUuid_v2, 0, (CUuuid * uuid, CUdevice device), (uuid, device)) \
	X(cuDeviceGetPCIBusId, 1, (char *id, int room, CUdevice device), (id, room, device)) \
	X(cuDevicePrimaryCtxRetain, 1, (CUcontext * context, CUdevice device), (context, device)) \
	X(cuDevicePrimaryCtxRelease_v2, 1, (CUdevice device), (device)) \
	X(cuCtxPushCurrent_v2, 1, (CUcontext context), (context)) \
	X(cuCtxPopCurrent_v2, 1, (CUcontext * context), (context)) \
	X(cuMemAlloc_v2, 1, (CUdeviceptr * address, size_t size), (address, size)) \
	X(cuMemFree_v2, 1, (CUdeviceptr address), (address)) \
	X(cuMemHostAlloc, 1, (void **memory, size_t size, unsigned flags), (memory, size, flags)) \
	X(cuMemFreeHost, 1, (void *memory), (memory)) \
	X(cuPointerGetAttributes, 1, (unsigned n, CUpointer_attribute *which, void **values, CUdeviceptr address), (n, which, values, address)) \
	X(cuMemcpyAsync, 1, (CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream), (dst, src, size, stream)) \
	X(cuStreamCreate, 1, (CUstream * stream, unsigned flags), (stream, flags)) \
	X(cuStreamDestroy_v2, 1, (CUstream stream), (stream)) \
	X(cuStreamQuery, 1, (CUstream stream), (stream)) \
	X(cuStreamIsCapturing, 1, (CUstream stream, CUstreamCaptureStatus * status), (stream, status)) \
	X(cuStreamSynchronize, 1, (CUstream stream), (stream)) \
	X(cuStreamWaitEvent, 1, (CUstream stream, CUevent event, unsigned flags), (stream, event, flags)) \
	X(cuEventCreate, 1, (CUevent * event, unsigned flags), (event, flags)) \
	X(cuEventDestroy_v2, 1, (CUevent event), (event)) \
	X(cuEventRecord, 1, (CUevent event, CUstream stream), (event, stream)) \
	X(cuEventQuery, 1, (CUevent event), (event)) \
	X(cuEventSynchronize, 1, (CUevent event), (event)) \
	X(cuEventElapsedTime, 1, (float *milliseconds, CUevent start, CUevent end), (milliseconds, start, end))

#endif
