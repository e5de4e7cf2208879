//go:build cgo && linux

// The choice among the kernels that this architecture has.
#include "kernel.h"

#ifdef __x86_64__
#include <cpuid.h>

#define CHOOSE(isa, name) ((isa) == ISA_AVX512 ? name##_avx512 : name##_avx2)

int lockstep_has_isa(int isa) {
	unsigned a, b, c, d;
	__builtin_cpu_init();
	switch (isa) {
	case ISA_AVX512:
		return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
		       __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
	case ISA_AVX2:
		return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
	}
	return 0;
}
#else
#define CHOOSE(isa, name) ((void)(isa), name##_neon)

int lockstep_has_isa(int isa) { return isa == ISA_NEON; }
#endif

size_t lockstep_fold(int isa, int type, int op, int ranks, unsigned char *dst, unsigned char *dst2, size_t size,
                     const unsigned char *data, size_t stride, int count, const unsigned char *own, int own_index) {
	const struct fold f = {
		.type = type, .op = op, .ranks = ranks, .count = count, .own_index = own ? own_index : -1,
		.size = size, .stride = stride, .dst = dst, .dst2 = dst2, .data = data, .own = own,
	};
	return CHOOSE(isa, lockstep_fold)(&f);
}

size_t lockstep_pair(int isa, int type, int op, unsigned char *own, unsigned char *shared, size_t size,
                     unsigned char *buffer, unsigned char *out, const unsigned char *in) {
	const struct pair p = {
		.type = type, .op = op, .ranks = 2, .size = size, .own = own, .shared = shared, .buffer = buffer, .out = out, .in = in,
	};
	return CHOOSE(isa, lockstep_pair)(&p);
}

void lockstep_pairs(int isa, int type, int op, const struct run *runs, int count) {
	for (const struct run *r = runs; r < runs + count; r++) {
		// Short runs end before the CPU's own prefetcher has found them.
		for (size_t at = 0; r + 1 < runs + count && at < r[1].size && at < 1024; at += 64) {
			__builtin_prefetch((char *)r[1].own + at);
			if (r[1].buffer) {
				__builtin_prefetch((char *)r[1].in + at);
				__builtin_prefetch((char *)r[1].out + at);
			}
		}
		lockstep_pair(isa, type, op, (void *)r->own, (void *)r->shared, r->size, (void *)r->buffer, (void *)r->out, (void *)r->in);
	}
}
