#include <arm_neon.h>

#define KERNEL(name) name##_neon
#define TARGET // every arm64 has NEON
#define WIDTH 16
#define WIDEN_HALF(h) ((f32)vcvt_f32_f16((float16x4_t)(h)))
#define NARROW_HALF(v) ((u16_half)vcvt_f16_f32((float32x4_t)(v)))

#include "kernel_body.h"
