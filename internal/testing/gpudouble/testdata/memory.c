#include "double.h"

#include <sys/mman.h>

typedef struct {
	object object;
	uintptr_t address;
	size_t size;
	char *data;
} memory;

static const size_t CAPACITY = (size_t)1 << 32;

static memory *find_memory(uintptr_t address) {
	for (object *o = objects; o; o = o->next) {
		memory *m = (memory *)o;
		if ((o->kind == MEMORY || o->kind == PINNED) && address - m->address < m->size) return m;
	}
	return NULL;
}

char *reach(uintptr_t address, size_t size, int device) {
	memory *m = find_memory(address);
	if (!m || size > m->size - (address - m->address)) return NULL;
	if (device >= 0 && m->object.kind == MEMORY && m->object.device != device) return NULL;
	return m->data + (address - m->address);
}

static int allocate(enum kind kind, size_t size, uintptr_t *address) {
	IN_CONTEXT;
	if (!size) return CUDA_ERROR_INVALID_VALUE;
	if (size > CAPACITY) return CUDA_ERROR_OUT_OF_MEMORY;
	memory *m = create(kind, current_device(), sizeof *m);
	m->size = size;
	m->data = memset(malloc(size), 0xa5, size); // nobody may count on zeros
	m->address = (uintptr_t)(kind == PINNED ? m->data : mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
	*address = m->address;
	return CUDA_SUCCESS;
}

static int release(enum kind kind, uintptr_t address) {
	IN_CONTEXT;
	drain_device(current_device()); // as the driver does, even if that never ends
	memory *m = find_memory(address);
	if (!m || m->address != address || m->object.kind != kind) return CUDA_ERROR_INVALID_VALUE;
	if (kind == MEMORY) munmap((void *)address, m->size);
	free(m->data);
	destroy(&m->object);
	return CUDA_SUCCESS;
}

int cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
	uintptr_t got = 0;
	int status = allocate(MEMORY, size, &got);
	*address = got;
	return status;
}

int cuMemHostAlloc(void **host, size_t size, unsigned flags) {
	uintptr_t got = 0;
	int status = flags > 7 ? CUDA_ERROR_INVALID_VALUE : allocate(PINNED, size, &got);
	*host = (void *)got;
	return status;
}

int cuMemFree_v2(CUdeviceptr address) { return release(MEMORY, address); }
int cuMemFreeHost(void *host) { return release(PINNED, (uintptr_t)host); }

int cuPointerGetAttributes(unsigned n, CUpointer_attribute *which, void **values, CUdeviceptr address) {
	IN_CONTEXT;
	memory *m = find_memory(address);
	for (unsigned i = 0; i < n; i++) switch (which[i]) {
		case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
			*(unsigned *)values[i] = !m ? 0 : m->object.kind == PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
			break;
		case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)values[i] = 0; break;
		case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)values[i] = m ? m->object.device : -2; break;
		case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)values[i] = m ? m->address : 0; break;
		case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)values[i] = m ? m->size : 0; break;
		default: return CUDA_ERROR_INVALID_VALUE;
		}
	return CUDA_SUCCESS;
}

typedef struct {
	step step;
	char *dst, *src;
	size_t size;
	int gate;
} copy;

static bool advance_copy(step *s) {
	copy *c = (copy *)s;
	if (c->gate && c->gate > setting("OPEN", 0)) return false;
	memcpy(c->dst, c->src, c->size);
	return true;
}

// An address in no allocation is ordinary host memory.
static char *either_side(uintptr_t address, size_t size) { return find_memory(address) ? reach(address, size, -1) : (char *)address; }

int cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream handle) {
	IN_CONTEXT;
	stream *s = find_stream(handle, current_device());
	if (!s) return CUDA_ERROR_INVALID_HANDLE;
	copy c = {{.advance = advance_copy}, either_side(dst, size), either_side(src, size), size, setting("GATE", 0)};
	c.step.lasts = setting("COPY_MS", 0);
	if (!c.dst || !c.src) return CUDA_ERROR_INVALID_VALUE;
	if (dst - src < size || src - dst < size) die("a copy overlaps itself");
	enqueue(s, memcpy(malloc(sizeof c), &c, sizeof c));
	return CUDA_SUCCESS;
}
