// The vector kernels, as Go sees them.
#ifndef LOCKSTEP_KERNEL_H
#define LOCKSTEP_KERNEL_H

#include <stddef.h>
#include <stdint.h>

// The values of Type and Op, which kernel_cgo.go checks when it compiles.
enum {
	ELEM_BOOL = 1,
	ELEM_INT8, ELEM_INT16, ELEM_INT32, ELEM_INT64,
	ELEM_UINT8, ELEM_UINT16, ELEM_UINT32, ELEM_UINT64,
	ELEM_HALF, ELEM_BRAIN, ELEM_FLOAT32, ELEM_FLOAT64,
};
enum { OP_SUM = 1, OP_PROD, OP_MIN, OP_MAX, OP_AVG, OP_AND, OP_OR, OP_XOR };

enum { ISA_AVX512, ISA_AVX2, ISA_NEON };

// A fold is the arguments of Reduction.Fold. own_index is -1 without an own row.
struct fold {
	int type, op, ranks, count, own_index;
	size_t size, stride;
	unsigned char *dst, *dst2;
	const unsigned char *data, *own;
};

// A pair is the arguments of Reduction.FoldPair. buffer is null without a refill.
struct pair {
	int type, op, ranks;
	size_t size;
	unsigned char *own, *shared, *buffer, *out;
	const unsigned char *in;
};

// A run is one pair of a PairBatch, with its addresses as numbers.
struct run {
	uintptr_t own, shared, buffer, out, in;
	size_t size;
};

// Each folds as many whole vectors as fit, and returns that many bytes.
size_t lockstep_fold_avx512(const struct fold *f);
size_t lockstep_fold_avx2(const struct fold *f);
size_t lockstep_fold_neon(const struct fold *f);
size_t lockstep_pair_avx512(const struct pair *p);
size_t lockstep_pair_avx2(const struct pair *p);
size_t lockstep_pair_neon(const struct pair *p);

int lockstep_has_isa(int isa);

// The arguments come one by one, because cgo forbids a struct of Go pointers.
size_t lockstep_fold(int isa, int type, int op, int ranks, unsigned char *dst, unsigned char *dst2, size_t size,
                     const unsigned char *data, size_t stride, int count, const unsigned char *own, int own_index);
size_t lockstep_pair(int isa, int type, int op, unsigned char *own, unsigned char *shared, size_t size,
                     unsigned char *buffer, unsigned char *out, const unsigned char *in);
void lockstep_pairs(int isa, int type, int op, const struct run *runs, int count);

#endif
