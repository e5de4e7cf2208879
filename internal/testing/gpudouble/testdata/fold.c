// Reductions take the liberties that NCCL takes: they do not go in rank order, 16-bit
// floats are rounded at every step, a float average scales each operand first, and a
// NaN may lose.
#include "double.h"

size_t type_size(int type) {
	static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
	return sizes[type];
}

static float from_bits(uint32_t bits) {
	float x;
	return *(float *)memcpy(&x, &bits, sizeof x);
}

static float from_brain(uint16_t x) { return from_bits((uint32_t)x << 16); }

static uint16_t to_brain(float x) {
	uint32_t bits;
	memcpy(&bits, &x, sizeof bits);
	return x != x ? 0x7fff : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#define SAME(x) (x)
#define TO_HALF(x) ((_Float16)(x))

#define COMBINE(a, b) (op == ncclProd ? (a) * (b) : op == ncclMax ? ((a) > (b) ? (a) : (b)) : op == ncclMin ? ((a) < (b) ? (a) : (b)) : (a) + (b))

#define FLOATS(T, Wide, widen, narrow) \
	for (size_t i = 0; i < count; i++) { \
		Wide scale = op == ncclAvg ? widen(narrow((Wide)1 / (Wide)ranks)) : 1, total = 0; \
		for (int r = ranks - 1; r >= 0; r--) { \
			Wide x = widen(((T *)parts[r])[i]); \
			if (op == ncclAvg) x = widen(narrow(x * scale)); \
			total = r == ranks - 1 ? x : widen(narrow(COMBINE(total, x))); \
		} \
		((T *)dst)[i] = narrow(total); \
	} \
	break

#define INTEGERS(T) \
	for (size_t i = 0; i < count; i++) { \
		T total = ((T *)parts[0])[i]; \
		for (int r = 1; r < ranks; r++) { \
			T x = ((T *)parts[r])[i]; \
			total = op == ncclMin || op == ncclMax ? (T)COMBINE(total, x) : (T)COMBINE((uint64_t)total, (uint64_t)x); \
		} \
		((T *)dst)[i] = op == ncclAvg ? (T)(total / (T)ranks) : total; \
	} \
	break

void fold(char *dst, char *const *parts, int ranks, size_t count, int type, int op) {
	if ((uintptr_t)dst % type_size(type)) die("misaligned address");
	switch (type) {
	case ncclInt8: INTEGERS(int8_t);
	case ncclUint8: INTEGERS(uint8_t);
	case ncclInt32: INTEGERS(int32_t);
	case ncclUint32: INTEGERS(uint32_t);
	case ncclInt64: INTEGERS(int64_t);
	case ncclUint64: INTEGERS(uint64_t);
	case ncclFloat16: FLOATS(_Float16, float, (float), TO_HALF);
	case ncclBfloat16: FLOATS(uint16_t, float, from_brain, to_brain);
	case ncclFloat32: FLOATS(float, float, SAME, SAME);
	case ncclFloat64: FLOATS(double, double, SAME, SAME);
	}
}
