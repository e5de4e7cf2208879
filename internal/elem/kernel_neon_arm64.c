//go:build cgo && linux

#include <arm_neon.h>

#define KERNEL(name) name##_neon
#define TARGET // every arm64 has NEON
#define WIDTH 16
#define WIDEN_HALF(h, p) ((f32)vcvt_f32_f16((p) ? vget_high_f16((float16x8_t)(h)) : vget_low_f16((float16x8_t)(h))))
#define NARROW_HALF(a, b) ((u16)vcombine_f16(vcvt_f16_f32((float32x4_t)(a)), vcvt_f16_f32((float32x4_t)(b))))

#include "kernel_body.h"
