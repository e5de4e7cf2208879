#include <immintrin.h>

#define KERNEL(name) name##_avx2
#define TARGET __attribute__((target("avx2,f16c")))
#define WIDTH 32
#define WIDEN_HALF(h) ((f32)_mm256_cvtph_ps((__m128i)(h)))
#define NARROW_HALF(v) ((u16_half)_mm256_cvtps_ph((__m256)(v), _MM_FROUND_TO_NEAREST_INT))

#include "kernel_body.h"
