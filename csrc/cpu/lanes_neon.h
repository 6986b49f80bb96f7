// Four floats at a time. Everything here is part of the AArch64 baseline.
#pragma once

#include <arm_neon.h>

#include "common/scalar.h"

namespace {

struct Lanes {
    typedef float32x4_t Vector;
    static const int width = 4;

    static OD_INLINE Vector splat(float value) { return vdupq_n_f32(value); }
    static OD_INLINE Vector sqrt(Vector value) { return vsqrtq_f32(value); }
    static OD_INLINE Vector max(Vector a, Vector b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
    static OD_INLINE Vector if_equal(Vector a, Vector b, Vector then) {
        return vbslq_f32(vceqq_f32(a, b), then, b);
    }
    static OD_INLINE Vector sign(Vector value) {
        return vbslq_f32(vcgtq_f32(value, splat(0)), splat(1),
                         vbslq_f32(vcltq_f32(value, splat(0)), splat(-1), splat(0)));
    }

    static OD_INLINE Vector load(const float* from) { return vld1q_f32(from); }
    static OD_INLINE void store(float* to, Vector value) { vst1q_f32(to, value); }

    static OD_INLINE Vector load_fp16(const uint16_t* from) {
        return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
    }
    static OD_INLINE void store_fp16(uint16_t* to, Vector value) {
        vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(value)));
    }

    static OD_INLINE Vector load_bf16(const uint16_t* from) {
        return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16));
    }
    static OD_INLINE Vector round_bf16(Vector value) {
        const uint32x4_t bits = vreinterpretq_u32_f32(value);
        const uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
        const uint32x4_t biased = vaddq_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7fff)));
        return vreinterpretq_f32_u32(vandq_u32(biased, vdupq_n_u32(0xffff0000)));
    }
    static OD_INLINE void store_bf16(uint16_t* to, Vector value) {
        const uint32x4_t rounded = vreinterpretq_u32_f32(round_bf16(value));
        const uint32x4_t is_number = vceqq_f32(value, value);
        vst1_u16(to, vshrn_n_u32(vbslq_u32(is_number, rounded, vdupq_n_u32(0x7fc00000)), 16));
    }
};

}  // namespace
