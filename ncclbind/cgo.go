//go:build cgo && linux

package ncclbind

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#include <stdlib.h>
#include "bridge.h"
*/
import "C"

import "unsafe"

// This file gives Go names to what bridge.h and abi.h declare, and no other file uses cgo.
// Each name is also in nocgo.go.

type (
	cInt         = C.int
	cUint        = C.unsigned
	cChar        = C.char
	cFloat       = C.float
	cSize        = C.size_t
	cWord        = C.uintptr_t
	ncclComm     = C.ncclComm_t
	ncclRedOp    = C.ncclRedOp_t
	ncclDataType = C.ncclDataType_t
	ncclUniqueID = C.ncclUniqueId
	ncclConfig   = C.ncclConfig_t
	cuContext    = C.CUcontext
	cuStream     = C.CUstream
	cuEvent      = C.CUevent
	cuDevice     = C.CUdevice
	cuAddress    = C.CUdeviceptr
	cuUUID       = C.CUuuid
	cSymbol      = C.symbol
	cOperation   = C.operation
	cOutcome     = C.outcome
	cRegion      = C.region
)

const (
	ncclSuccess            = C.ncclSuccess
	ncclUnhandledCudaError = C.ncclUnhandledCudaError
	ncclInProgress         = C.ncclInProgress
	ncclSum                = C.ncclSum
	ncclProd               = C.ncclProd
	ncclMax                = C.ncclMax
	ncclMin                = C.ncclMin
	ncclAvg                = C.ncclAvg
	ncclInt8               = C.ncclInt8
	ncclUint8              = C.ncclUint8
	ncclInt32              = C.ncclInt32
	ncclUint32             = C.ncclUint32
	ncclInt64              = C.ncclInt64
	ncclUint64             = C.ncclUint64
	ncclFloat16            = C.ncclFloat16
	ncclFloat32            = C.ncclFloat32
	ncclFloat64            = C.ncclFloat64
	ncclBfloat16           = C.ncclBfloat16
	ncclFloat8e4m3         = C.ncclFloat8e4m3
	ncclFloat8e5m2         = C.ncclFloat8e5m2
	ncclUniqueIDBytes      = C.NCCL_UNIQUE_ID_BYTES
	ncclSplitNoColor       = C.NCCL_SPLIT_NOCOLOR
	cudaSuccess            = C.CUDA_SUCCESS
	cudaErrorStubLibrary   = C.CUDA_ERROR_STUB_LIBRARY
	cudaErrorNoDevice      = C.CUDA_ERROR_NO_DEVICE
	cudaErrorNotReady      = C.CUDA_ERROR_NOT_READY
	cuStreamPerThread      = C.CU_STREAM_PER_THREAD
	cuStreamNonBlocking    = C.CU_STREAM_NON_BLOCKING
	cuStreamNotCaptured    = C.CU_STREAM_CAPTURE_STATUS_NONE
	cuEventDefault         = C.CU_EVENT_DEFAULT
	cuEventDisableTiming   = C.CU_EVENT_DISABLE_TIMING
	cuMemHostAllocPortable = C.CU_MEMHOSTALLOC_PORTABLE
	cuMemoryTypeDevice     = C.CU_MEMORYTYPE_DEVICE
	statusMissing          = C.MISSING
	statusInGroup          = C.IN_GROUP
	oldestNCCL             = C.OLDEST_NCCL
	kindAllReduce          = C.ALL_REDUCE
	kindReduce             = C.REDUCE
	kindReduceScatter      = C.REDUCE_SCATTER
	kindBroadcast          = C.BROADCAST
	kindAllGather          = C.ALL_GATHER
	kindAllToAll           = C.ALL_TO_ALL
	kindSend               = C.SEND
	kindRecv               = C.RECV
)

func goString(text *cChar) string { return C.GoString(text) }

// newCommHandle returns C memory for a handle, which NCCL may write after its call has returned.
func newCommHandle() *ncclComm        { return (*ncclComm)(C.calloc(1, C.sizeof_ncclComm_t)) }
func freeCommHandle(handle *ncclComm) { C.free(unsafe.Pointer(handle)) }

func ncclGetVersion(in cuContext, version *cInt) cInt     { return C.call_ncclGetVersion(in, version) }
func ncclGetUniqueID(in cuContext, id *ncclUniqueID) cInt { return C.call_ncclGetUniqueId(in, id) }
func ncclCommSplit(in cuContext, comm ncclComm, color, key cInt, child *ncclComm, config *ncclConfig) cInt {
	return C.call_ncclCommSplit(in, comm, color, key, child, config)
}
func ncclCommFinalize(in cuContext, comm ncclComm) cInt { return C.call_ncclCommFinalize(in, comm) }
func ncclCommDestroy(in cuContext, comm ncclComm) cInt  { return C.call_ncclCommDestroy(in, comm) }
func ncclCommAbort(in cuContext, comm ncclComm) cInt    { return C.call_ncclCommAbort(in, comm) }
func ncclCommCount(in cuContext, comm ncclComm, size *cInt) cInt {
	return C.call_ncclCommCount(in, comm, size)
}
func ncclCommUserRank(in cuContext, comm ncclComm, rank *cInt) cInt {
	return C.call_ncclCommUserRank(in, comm, rank)
}
func cuInit(in cuContext, flags cUint) cInt { return C.call_cuInit(in, flags) }
func cuGetErrorString(in cuContext, status cInt, text **cChar) cInt {
	return C.call_cuGetErrorString(in, status, text)
}
func cuDriverGetVersion(in cuContext, version *cInt) cInt {
	return C.call_cuDriverGetVersion(in, version)
}
func cuDeviceGetCount(in cuContext, count *cInt) cInt { return C.call_cuDeviceGetCount(in, count) }
func cuDeviceGet(in cuContext, device *cuDevice, index cInt) cInt {
	return C.call_cuDeviceGet(in, device, index)
}
func cuDeviceGetName(in cuContext, name *cChar, room cInt, device cuDevice) cInt {
	return C.call_cuDeviceGetName(in, name, room, device)
}
func cuDeviceGetUUID(in cuContext, uuid *cuUUID, device cuDevice) cInt {
	return C.call_cuDeviceGetUuid(in, uuid, device)
}
func cuDeviceGetUUIDv2(in cuContext, uuid *cuUUID, device cuDevice) cInt {
	return C.call_cuDeviceGetUuid_v2(in, uuid, device)
}
func cuDeviceGetPCIBusID(in cuContext, id *cChar, room cInt, device cuDevice) cInt {
	return C.call_cuDeviceGetPCIBusId(in, id, room, device)
}
func cuDevicePrimaryCtxRetain(in cuContext, context *cuContext, device cuDevice) cInt {
	return C.call_cuDevicePrimaryCtxRetain(in, context, device)
}
func cuDevicePrimaryCtxRelease(in cuContext, device cuDevice) cInt {
	return C.call_cuDevicePrimaryCtxRelease_v2(in, device)
}
func cuMemAlloc(in cuContext, address *cuAddress, size cSize) cInt {
	return C.call_cuMemAlloc_v2(in, address, size)
}
func cuMemFree(in cuContext, address cuAddress) cInt { return C.call_cuMemFree_v2(in, address) }
func cuMemHostAlloc(in cuContext, memory *unsafe.Pointer, size cSize, flags cUint) cInt {
	return C.call_cuMemHostAlloc(in, memory, size, flags)
}
func cuMemFreeHost(in cuContext, memory unsafe.Pointer) cInt { return C.call_cuMemFreeHost(in, memory) }
func cuMemcpyAsync(in cuContext, dst, src cuAddress, size cSize, stream cuStream) cInt {
	return C.call_cuMemcpyAsync(in, dst, src, size, stream)
}
func cuStreamCreate(in cuContext, stream *cuStream, flags cUint) cInt {
	return C.call_cuStreamCreate(in, stream, flags)
}
func cuStreamDestroy(in cuContext, stream cuStream) cInt {
	return C.call_cuStreamDestroy_v2(in, stream)
}
func cuStreamQuery(in cuContext, stream cuStream) cInt { return C.call_cuStreamQuery(in, stream) }
func cuStreamIsCapturing(in cuContext, stream cuStream, status *cInt) cInt {
	return C.call_cuStreamIsCapturing(in, stream, status)
}
func cuStreamSynchronize(in cuContext, stream cuStream) cInt {
	return C.call_cuStreamSynchronize(in, stream)
}
func cuStreamWaitEvent(in cuContext, stream cuStream, event cuEvent, flags cUint) cInt {
	return C.call_cuStreamWaitEvent(in, stream, event, flags)
}
func cuEventCreate(in cuContext, event *cuEvent, flags cUint) cInt {
	return C.call_cuEventCreate(in, event, flags)
}
func cuEventDestroy(in cuContext, event cuEvent) cInt { return C.call_cuEventDestroy_v2(in, event) }
func cuEventRecord(in cuContext, event cuEvent, stream cuStream) cInt {
	return C.call_cuEventRecord(in, event, stream)
}
func cuEventQuery(in cuContext, event cuEvent) cInt { return C.call_cuEventQuery(in, event) }
func cuEventSynchronize(in cuContext, event cuEvent) cInt {
	return C.call_cuEventSynchronize(in, event)
}
func cuEventElapsedTime(in cuContext, milliseconds *cFloat, start, end cuEvent) cInt {
	return C.call_cuEventElapsedTime(in, milliseconds, start, end)
}
func cNCCLSymbol(i cInt) *cSymbol         { return C.nccl_symbol(i) }
func cCUDASymbol(i cInt) *cSymbol         { return C.cuda_symbol(i) }
func cNCCLErrorString(status cInt) *cChar { return C.nccl_error_string(status) }
func cNCCLLastError() *cChar              { return C.nccl_last_error() }
func cInitComm(in cuContext, comm *ncclComm, size cInt, id *ncclUniqueID, rank cInt) cInt {
	return C.init_comm(in, comm, size, id, rank)
}
func cEndGroup() { C.end_group() }
func cLaunchGroup(in cuContext, comm ncclComm, operations *cOperation, n cInt) cOutcome {
	return C.launch_group(in, comm, operations, n)
}
func cMarkGroup(comm ncclComm)                            { C.mark_group(comm) }
func cGrouped() ncclComm                                  { return C.grouped() }
func cCommState(in cuContext, comm ncclComm) cInt         { return C.comm_state(in, comm) }
func cFindRegion(in cuContext, address cuAddress) cRegion { return C.find_region(in, address) }

// cCopyNow takes a slice so that cgo looks for Go pointers only there, and not in all of its allocation.
func cCopyNow(in cuContext, host []byte, buffer cuAddress, upload cInt, stream cuStream) cInt {
	return C.copy_now(in, unsafe.Pointer(&host[0]), buffer, cSize(len(host)), upload, stream)
}
