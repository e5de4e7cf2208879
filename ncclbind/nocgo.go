//go:build !cgo || !linux

package ncclbind

import "unsafe"

// These are the names of cgo.go, so that the rest of the package compiles. No library
// can be loaded in this build, so no value reaches C.

type (
	cInt         = int32
	cUint        = uint32
	cChar        = int8
	cFloat       = float32
	cSize        = uint64
	cWord        = uint64
	ncclComm     = uint64
	ncclRedOp    = int32
	ncclDataType = int32
	ncclUniqueID = [ncclUniqueIDBytes]byte
	ncclConfig   = struct{}
	cuContext    = uint64
	cuStream     = uint64
	cuEvent      = uint64
	cuDevice     = int32
	cuAddress    = uint64
	cuUUID       = struct{ bytes [16]cChar }
	cSymbol      = struct {
		name    *cChar
		needed  cInt
		address *cWord
	}
	cOperation = struct {
		kind, peer cInt
		dst, src   cWord
		count      cSize
		_type      ncclDataType
		op         ncclRedOp
		stream     cuStream
	}
	cOutcome = struct{ status, last cInt }
	cRegion  = struct {
		status, device cInt
		kind, managed  cUint
		start          cuAddress
		size           cSize
	}
)

const ncclUniqueIDBytes = 128

// These only have to differ.
const (
	ncclSuccess = iota
	ncclUnhandledCudaError
	ncclInProgress
	ncclSum
	ncclProd
	ncclMax
	ncclMin
	ncclAvg
	ncclInt8
	ncclUint8
	ncclInt32
	ncclUint32
	ncclInt64
	ncclUint64
	ncclFloat16
	ncclFloat32
	ncclFloat64
	ncclBfloat16
	ncclFloat8e4m3
	ncclFloat8e5m2
	ncclSplitNoColor
	cudaSuccess
	cudaErrorStubLibrary
	cudaErrorNoDevice
	cudaErrorNotReady
	cuStreamPerThread
	cuStreamNonBlocking
	cuStreamNotCaptured
	cuEventDefault
	cuEventDisableTiming
	cuMemHostAllocPortable
	cuMemoryTypeDevice
	statusMissing
	statusInGroup
	oldestNCCL
	kindAllReduce
	kindReduce
	kindReduceScatter
	kindBroadcast
	kindAllGather
	kindAllToAll
	kindSend
	kindRecv
)

var (
	cGrouped       func() ncclComm
	goString       func(*cChar) string
	newCommHandle  func() *ncclComm
	freeCommHandle func(*ncclComm)

	ncclGetVersion            func(cuContext, *cInt) cInt
	cuDriverGetVersion        func(cuContext, *cInt) cInt
	cuDeviceGetCount          func(cuContext, *cInt) cInt
	ncclGetUniqueID           func(cuContext, *ncclUniqueID) cInt
	ncclCommSplit             func(cuContext, ncclComm, cInt, cInt, *ncclComm, *ncclConfig) cInt
	ncclCommFinalize          func(cuContext, ncclComm) cInt
	ncclCommAbort             func(cuContext, ncclComm) cInt
	ncclCommDestroy           func(cuContext, ncclComm) cInt
	cCommState                func(cuContext, ncclComm) cInt
	ncclCommCount             func(cuContext, ncclComm, *cInt) cInt
	ncclCommUserRank          func(cuContext, ncclComm, *cInt) cInt
	cuInit                    func(cuContext, cUint) cInt
	cuGetErrorString          func(cuContext, cInt, **cChar) cInt
	cuDeviceGet               func(cuContext, *cuDevice, cInt) cInt
	cuDeviceGetName           func(cuContext, *cChar, cInt, cuDevice) cInt
	cuDeviceGetPCIBusID       func(cuContext, *cChar, cInt, cuDevice) cInt
	cuDeviceGetUUID           func(cuContext, *cuUUID, cuDevice) cInt
	cuDeviceGetUUIDv2         func(cuContext, *cuUUID, cuDevice) cInt
	cuDevicePrimaryCtxRetain  func(cuContext, *cuContext, cuDevice) cInt
	cuDevicePrimaryCtxRelease func(cuContext, cuDevice) cInt
	cuMemAlloc                func(cuContext, *cuAddress, cSize) cInt
	cuMemFree                 func(cuContext, cuAddress) cInt
	cuMemHostAlloc            func(cuContext, *unsafe.Pointer, cSize, cUint) cInt
	cuMemFreeHost             func(cuContext, unsafe.Pointer) cInt
	cuMemcpyAsync             func(cuContext, cuAddress, cuAddress, cSize, cuStream) cInt
	cuStreamCreate            func(cuContext, *cuStream, cUint) cInt
	cuStreamDestroy           func(cuContext, cuStream) cInt
	cuStreamQuery             func(cuContext, cuStream) cInt
	cuStreamIsCapturing       func(cuContext, cuStream, *cInt) cInt
	cuStreamSynchronize       func(cuContext, cuStream) cInt
	cuStreamWaitEvent         func(cuContext, cuStream, cuEvent, cUint) cInt
	cuEventCreate             func(cuContext, *cuEvent, cUint) cInt
	cuEventDestroy            func(cuContext, cuEvent) cInt
	cuEventQuery              func(cuContext, cuEvent) cInt
	cuEventSynchronize        func(cuContext, cuEvent) cInt
	cuEventRecord             func(cuContext, cuEvent, cuStream) cInt
	cuEventElapsedTime        func(cuContext, *cFloat, cuEvent, cuEvent) cInt
	cNCCLSymbol               func(cInt) *cSymbol
	cCUDASymbol               func(cInt) *cSymbol
	cNCCLErrorString          func(cInt) *cChar
	cNCCLLastError            func() *cChar
	cInitComm                 func(cuContext, *ncclComm, cInt, *ncclUniqueID, cInt) cInt
	cLaunchGroup              func(cuContext, ncclComm, *cOperation, cInt) cOutcome
	cEndGroup                 func()
	cMarkGroup                func(ncclComm)
	cFindRegion               func(cuContext, cuAddress) cRegion
	cCopyNow                  func(cuContext, []byte, cuAddress, cInt, cuStream) cInt
)
