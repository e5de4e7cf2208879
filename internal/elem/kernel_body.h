// The body of the vector kernels, compiled once for each instruction set. The file
// that includes it defines:
//
//   KERNEL(name)        a function's name with the set's suffix
//   TARGET              the attribute that enables the instructions
//   WIDTH               the bytes in a vector
//   WIDEN_HALF(h, p)    part p, 0 or 1, of a u16 of float16 bits as an f32
//   NARROW_HALF(a, b)   the reverse of both parts, rounding to nearest even
//   MAY_HOLD_NAN(a, b)  optionally, a test of two f32 that costs less than quieting them
//
// It must give the same bits as portable.go. No operation here both multiplies
// and adds, so the compiler has nothing to fuse.
#include <stdint.h>
#include <string.h>

#include "kernel.h"

#ifndef MAY_HOLD_NAN
#define MAY_HOLD_NAN(a, b) 1
#endif

#define VECTOR(name, scalar) typedef scalar name __attribute__((vector_size(WIDTH)))
VECTOR(i8, int8_t);
VECTOR(i16, int16_t);
VECTOR(i32, int32_t);
VECTOR(i64, int64_t);
VECTOR(u8, uint8_t);
VECTOR(u16, uint16_t);
VECTOR(u32, uint32_t);
VECTOR(u64, uint64_t);
VECTOR(f32, float);
VECTOR(f64, double);

// A comparison gives all ones in the lanes where it holds.
#define SELECT(mask, a, b) ((__typeof__(a))(((u64)(mask) & (u64)(a)) | (~(u64)(mask) & (u64)(b))))

#define SUM(a, b) ((a) + (b))
#define PROD(a, b) ((a) * (b))
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))
#define MIN(a, b) SELECT((a) < (b), a, b)
#define MAX(a, b) SELECT((a) > (b), a, b)
// The two orders agree unless there is a NaN or the zeros differ in sign. Then
// the union of their bits is a NaN, or -0.
#define FMIN(a, b) ((__typeof__(a))((u64)MIN(a, b) | (u64)MIN(b, a)))
#define FMAX(a, b) (-FMIN(-(a), -(b)))

// A stored vector widens to one accumulator, or to two if it holds 16-bit floats. The
// parts of bfloat16 are the even and the odd elements, which takes no shuffle.
#define WHOLE(raw, p) (raw)
#define FIRST(a, b) (a)
#define WIDEN_BRAIN(h, p) ((f32)((p) ? (u32)(h) & 0xffff0000 : (u32)(h) << 16))
#define ROUND_BRAIN(v) ((u32)(v) + 0x7fff + ((u32)(v) >> 16 & 1))
#define NARROW_BRAIN(a, b) ((u16)(ROUND_BRAIN(a) >> 16 | (ROUND_BRAIN(b) & 0xffff0000)))

// What becomes of an accumulator before it is narrowed.
#define AS_IS(v) (v)
#define QUIET32(v) SELECT((v) != (v), (f32)((u32){0} + 0x7fc00000), v)
#define QUIET64(v) SELECT((v) != (v), (f64)((u64){0} + 0x7ff8000000000000), v)
#define NO_DIVISION(v) (v)
#define DIVIDE32(v) ((v) / (float)f.ranks)
#define DIVIDE64(v) ((v) / (double)f.ranks)

#define ROW(i) ((i) == f.own_index ? f.own : f.data + (size_t)(i) * f.stride)
#define EACH(v, n) _Pragma("GCC unroll 4") for (int v = 0; v < (n); v++)

// PASS folds n vectors at a time for as long as they fit. It reads them from all
// rows before it writes any, so that a destination may be a row. memcpy compiles
// to an unaligned load or store.
#define PASS(n, parts, Stored, Acc, widen, narrow, op, divide, quiet) \
	for (; at + (n) * WIDTH <= f.size; at += (n) * WIDTH) {           \
		Acc acc[n][parts];                                            \
		Stored raw;                                                   \
		const unsigned char *row = ROW(0) + at;                       \
		EACH(v, n) {                                                  \
			memcpy(&raw, row + v * WIDTH, WIDTH);                     \
			EACH(p, parts) acc[v][p] = widen(raw, p);                 \
		}                                                             \
		for (int i = 1; i < f.count; i++) {                           \
			row = ROW(i) + at;                                        \
			EACH(v, n) {                                              \
				memcpy(&raw, row + v * WIDTH, WIDTH);                 \
				EACH(p, parts) {                                      \
					Acc x = widen(raw, p);                            \
					acc[v][p] = op(acc[v][p], x);                     \
				}                                                     \
			}                                                         \
		}                                                             \
		EACH(v, n) {                                                  \
			EACH(p, parts) {                                          \
				Acc x = divide(acc[v][p]);                            \
				acc[v][p] = quiet(x);                                 \
			}                                                         \
			raw = narrow(acc[v][0], acc[v][parts - 1]);               \
			memcpy(f.dst + at + v * WIDTH, &raw, WIDTH);              \
			if (f.dst2) memcpy(f.dst2 + at + v * WIDTH, &raw, WIDTH); \
		}                                                             \
	}

#define FOLD(...) PASS(4, __VA_ARGS__) PASS(1, __VA_ARGS__)

// PAIR_STEP folds one vector of a pair.
#define PAIR_STEP(parts, Stored, Acc, widen, narrow, op, divide, quiet) \
	Stored raw, other;                                                  \
	Acc acc[parts];                                                     \
	memcpy(&raw, f.own + at, WIDTH);                                    \
	memcpy(&other, f.shared + at, WIDTH);                               \
	EACH(p, parts) {                                                    \
		Acc a = widen(raw, p), b = widen(other, p);                     \
		acc[p] = divide(op(a, b));                                      \
	}                                                                   \
	if (parts == 1 || MAY_HOLD_NAN(acc[0], acc[parts - 1])) {           \
		EACH(p, parts) acc[p] = quiet(acc[p]);                          \
	}                                                                   \
	raw = narrow(acc[0], acc[parts - 1]);                               \
	memcpy(f.own + at, &raw, WIDTH);                                    \
	memcpy(f.shared + at, &raw, WIDTH);

// AHEAD is how many bytes early a refill asks for the caller's memory. A prefetch
// never faults, so it may pass the end.
#define AHEAD 1024

#define PAIR(...)                                     \
	if (!f.buffer) {                                  \
		for (; at + WIDTH <= f.size; at += WIDTH) {   \
			PAIR_STEP(__VA_ARGS__)                    \
		}                                             \
	}                                                 \
	for (; at + WIDTH <= f.size; at += WIDTH) {       \
		__builtin_prefetch(f.own + at + AHEAD, 0, 2); \
		__builtin_prefetch(f.in + at + AHEAD, 0, 2);  \
		PAIR_STEP(__VA_ARGS__)                        \
		memcpy(&raw, f.buffer + at, WIDTH);           \
		memcpy(&other, f.in + at, WIDTH);             \
		memcpy(f.buffer + at, &other, WIDTH);         \
		memcpy(f.out + at, &raw, WIDTH);              \
	}

// The rest lists every type and operation, for a LOOP that is FOLD or PAIR.
#define CASE(LOOP, type, code, ...) \
	case (type) << 4 | (code):      \
		LOOP(__VA_ARGS__)           \
		break;

#define INTEGER(LOOP, type, code, V, op) CASE(LOOP, type, code, 1, V, V, WHOLE, FIRST, op, NO_DIVISION, AS_IS)

// Signed sums and products wrap, so they share the unsigned code.
#define INTEGERS(LOOP, bits)                                   \
	INTEGER(LOOP, ELEM_INT##bits, OP_MIN, i##bits, MIN)        \
	INTEGER(LOOP, ELEM_INT##bits, OP_MAX, i##bits, MAX)        \
	INTEGER(LOOP, ELEM_UINT##bits, OP_MIN, u##bits, MIN)       \
	INTEGER(LOOP, ELEM_UINT##bits, OP_MAX, u##bits, MAX)       \
	case ELEM_INT##bits << 4 | OP_SUM:                         \
		INTEGER(LOOP, ELEM_UINT##bits, OP_SUM, u##bits, SUM)   \
	case ELEM_INT##bits << 4 | OP_PROD:                        \
		INTEGER(LOOP, ELEM_UINT##bits, OP_PROD, u##bits, PROD)

#define FLOATS(LOOP, type, bits, parts, Stored, widen, narrow)                                       \
	CASE(LOOP, type, OP_SUM, parts, Stored, f##bits, widen, narrow, SUM, NO_DIVISION, QUIET##bits)   \
	CASE(LOOP, type, OP_PROD, parts, Stored, f##bits, widen, narrow, PROD, NO_DIVISION, QUIET##bits) \
	CASE(LOOP, type, OP_MIN, parts, Stored, f##bits, widen, narrow, FMIN, NO_DIVISION, QUIET##bits)  \
	CASE(LOOP, type, OP_MAX, parts, Stored, f##bits, widen, narrow, FMAX, NO_DIVISION, QUIET##bits)  \
	CASE(LOOP, type, OP_AVG, parts, Stored, f##bits, widen, narrow, SUM, DIVIDE##bits, QUIET##bits)

#define DEFINE(name, Arguments, LOOP)                                           \
	TARGET size_t KERNEL(name)(const Arguments *args) {                         \
		const Arguments f = *args; /* a copy, which no store can alias */       \
		const int type = f.op >= OP_AND ? ELEM_UINT8 : f.type; /* just bits */  \
		size_t at = 0;                                                          \
		switch (type << 4 | f.op) {                                             \
			INTEGER(LOOP, ELEM_UINT8, OP_AND, u8, AND)                          \
			INTEGER(LOOP, ELEM_UINT8, OP_OR, u8, OR)                            \
			INTEGER(LOOP, ELEM_UINT8, OP_XOR, u8, XOR)                          \
			INTEGERS(LOOP, 8)                                                   \
			INTEGERS(LOOP, 16)                                                  \
			INTEGERS(LOOP, 32)                                                  \
			INTEGERS(LOOP, 64)                                                  \
			FLOATS(LOOP, ELEM_HALF, 32, 2, u16, WIDEN_HALF, NARROW_HALF)        \
			FLOATS(LOOP, ELEM_BRAIN, 32, 2, u16, WIDEN_BRAIN, NARROW_BRAIN)     \
			FLOATS(LOOP, ELEM_FLOAT32, 32, 1, f32, WHOLE, FIRST)                \
			FLOATS(LOOP, ELEM_FLOAT64, 64, 1, f64, WHOLE, FIRST)                \
		}                                                                       \
		return at;                                                              \
	}

DEFINE(lockstep_fold, struct fold, FOLD)
DEFINE(lockstep_pair, struct pair, PAIR)
