// Prints what abi.h says of the ABI. With LOCKSTEP_VENDOR_HEADERS it prints what the real
// headers say, and compiles only if they declare each function as abi.h does.
#include <stdio.h>

#include "../abi.h"

#ifdef LOCKSTEP_VENDOR_HEADERS
#define SAME(name, type) _Static_assert(__builtin_types_compatible_p(__typeof__(&name), type), #name);
#define NCCL_PROTOTYPE(name, needed, parameters, arguments) SAME(name, ncclResult_t(*) parameters)
#define CUDA_PROTOTYPE(name, needed, parameters, arguments) SAME(name, CUresult(*) parameters)
#define OTHER_PROTOTYPE(name, result, parameter) SAME(name, result (*)(parameter))
NCCL_FUNCTIONS(NCCL_PROTOTYPE)
CUDA_FUNCTIONS(CUDA_PROTOTYPE)
NCCL_OTHERS(OTHER_PROTOTYPE)
_Static_assert(OLDEST_NCCL == NCCL_VERSION(2, 14, 0), "the version's code");
static const ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
#else
static const ncclConfig_t config = NONBLOCKING_CONFIG;
#endif

#define PRINT(name, ...) printf("%s = %lld\n", #name, (long long)(intptr_t)(name));
#define TYPE(type) PRINT(sizeof(type)) PRINT(_Alignof(type))
#define FIELD(field) PRINT(offsetof(ncclConfig_t, field)) PRINT(sizeof config.field)
// The second name is the first after any renaming by a header.
#define TEXT(name) #name
#define SYMBOL(name, ...) printf("symbol %s %s\n", #name, TEXT(name));

int main(void) {
	ABI_CONSTANTS(PRINT)
	TYPE(ncclResult_t) TYPE(ncclRedOp_t) TYPE(ncclDataType_t) TYPE(ncclComm_t) TYPE(ncclUniqueId) TYPE(cudaStream_t)
	TYPE(CUresult) TYPE(CUdevice) TYPE(CUpointer_attribute) TYPE(CUcontext) TYPE(CUstream) TYPE(CUevent) TYPE(CUdeviceptr)
	TYPE(CUuuid) TYPE(CUstreamCaptureStatus) TYPE(device_source) TYPE(device_target)
	FIELD(size) FIELD(magic) FIELD(version) FIELD(blocking) FIELD(cgaClusterSize)
	PRINT(config.magic) PRINT(config.cgaClusterSize)
	NCCL_FUNCTIONS(SYMBOL) NCCL_OTHERS(SYMBOL) CUDA_FUNCTIONS(SYMBOL)
	return 0;
}
