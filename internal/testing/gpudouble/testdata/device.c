#include "double.h"

enum { MAX_DEVICES = 64, MAX_DEPTH = 8, FIRST_CONTEXT = 0x100 };

static bool initialized;
static int count, physical[MAX_DEVICES], retained[MAX_DEVICES];
static _Thread_local int stack[MAX_DEPTH], depth;

int current_device(void) { return depth && retained[stack[depth - 1]] ? stack[depth - 1] : -1; }
int physical_device(int device) { return physical[device]; }
int bus_of(int device) { return setting("SLICES", 0) ? 0 : physical[device]; }

#define VALID(device) \
	LOCKED; \
	if (!initialized) return CUDA_ERROR_NOT_INITIALIZED; \
	if (device < 0 || device >= count) return CUDA_ERROR_INVALID_DEVICE

int cuInit(unsigned flags) {
	LOCKED;
	if (flags) return CUDA_ERROR_INVALID_VALUE;
	if (initialized) return CUDA_SUCCESS;
	int gpus = setting("GPUS", 1);
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");
	for (count = 0; count < gpus && count < MAX_DEVICES; count++) {
		physical[count] = count;
		if (!visible) continue;
		char *end;
		physical[count] = (int)strtol(visible, &end, 10);
		if (end == visible || physical[count] < 0 || physical[count] >= gpus) break;
		visible = end + (*end == ',');
	}
	initialized = count > 0;
	return initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

int cuGetErrorString(CUresult status, const char **text) {
	*text = status == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "the double refuses";
	return CUDA_SUCCESS;
}

int cuDriverGetVersion(int *version) {
	*version = 12090;
	return CUDA_SUCCESS;
}

int cuDeviceGetCount(int *n) {
	VALID(0);
	*n = count;
	return CUDA_SUCCESS;
}

int cuDeviceGet(CUdevice *device, int index) {
	VALID(index);
	*device = index;
	return CUDA_SUCCESS;
}

int cuDeviceGetName(char *name, int room, CUdevice device) {
	VALID(device);
	snprintf(name, (size_t)room, "Test Double");
	return CUDA_SUCCESS;
}

int cuDeviceGetPCIBusId(char *id, int room, CUdevice device) {
	VALID(device);
	snprintf(id, (size_t)room, "0000:%02x:00.0", bus_of(device));
	return CUDA_SUCCESS;
}

int cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
	VALID(device);
	char host[256] = "";
	gethostname(host, sizeof host - 1);
	uint64_t hash = 0;
	for (char *c = host; *c; c++) hash = hash * 131 + (unsigned char)*c;
	*uuid = (CUuuid){{0}};
	memcpy(uuid->bytes, &hash, sizeof hash);
	uuid->bytes[15] = (char)physical[device];
	return CUDA_SUCCESS;
}

#if VERSION >= 21800
int cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return cuDeviceGetUuid(uuid, device); }
#endif

// A file stands for each open context, so that one that is never released shows.
static char *witness(char path[PATH_SIZE], int device) { return shared_path(path, "context-%d-of-process-%d", device, getpid()); }

int cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
	VALID(device);
	char path[PATH_SIZE];
	if (!retained[device]++) touch(witness(path, device));
	*context = FIRST_CONTEXT + (CUcontext)device;
	return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(CUdevice device) {
	VALID(device);
	if (!retained[device]) return CUDA_ERROR_INVALID_CONTEXT;
	if (--retained[device]) return CUDA_SUCCESS;
	static const char *const names[] = {"device memory", "pinned memory", "a stream", "an event", "a communicator"};
	for (object *o = objects; o; o = o->next)
		if (o->device == device) die("leak: %s outlives its context", names[o->kind]);
	char path[PATH_SIZE];
	unlink(witness(path, device));
	return CUDA_SUCCESS;
}

int cuCtxPushCurrent_v2(CUcontext context) {
	LOCKED;
	CUcontext device = context - FIRST_CONTEXT;
	if (device >= (CUcontext)count || !retained[device]) return CUDA_ERROR_INVALID_CONTEXT;
	if (depth == MAX_DEPTH) die("contexts are pushed and not popped");
	stack[depth++] = (int)device;
	return CUDA_SUCCESS;
}

int cuCtxPopCurrent_v2(CUcontext *context) {
	if (!depth) die("a context is popped on a thread that has none");
	*context = FIRST_CONTEXT + (CUcontext)stack[--depth];
	return CUDA_SUCCESS;
}
