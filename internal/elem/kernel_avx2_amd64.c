//go:build cgo && linux

#include <immintrin.h>

#define KERNEL(name) name##_avx2
#define TARGET __attribute__((target("avx2,f16c")))
#define WIDTH 32
#define WIDEN_HALF(h, p) \
	((f32)_mm256_cvtph_ps((p) ? _mm256_extracti128_si256((__m256i)(h), 1) : _mm256_castsi256_si128((__m256i)(h))))
#define NARROW_PART(v) _mm256_cvtps_ph((__m256)(v), _MM_FROUND_TO_NEAREST_INT)
#define NARROW_HALF(a, b) ((u16)_mm256_set_m128i(NARROW_PART(b), NARROW_PART(a)))
#define MAY_HOLD_NAN(a, b) __builtin_expect(_mm256_movemask_ps(_mm256_cmp_ps((__m256)(a), (__m256)(b), _CMP_UNORD_Q)), 0)

#include "kernel_body.h"
