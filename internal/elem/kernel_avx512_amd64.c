#include <immintrin.h>

#define KERNEL(name) name##_avx512
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define WIDTH 64
#define WIDEN_HALF(h) ((f32)_mm512_cvtph_ps((__m256i)(h)))
#define NARROW_HALF(v) ((u16_half)_mm512_cvtps_ph((__m512)(v), _MM_FROUND_TO_NEAREST_INT))

#include "kernel_body.h"
