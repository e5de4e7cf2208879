//go:build cgo && linux

#include <immintrin.h>

#define KERNEL(name) name##_avx512
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define WIDTH 64
#define WIDEN_HALF(h, p) \
	((f32)_mm512_cvtph_ps((p) ? _mm512_extracti64x4_epi64((__m512i)(h), 1) : _mm512_castsi512_si256((__m512i)(h))))
#define NARROW_PART(v) _mm512_cvtps_ph((__m512)(v), _MM_FROUND_TO_NEAREST_INT)
#define NARROW_HALF(a, b) ((u16)_mm512_inserti64x4(_mm512_castsi256_si512(NARROW_PART(a)), NARROW_PART(b), 1))

#include "kernel_body.h"
