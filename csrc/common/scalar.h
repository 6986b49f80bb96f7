// One float at a time, on the host or on a CUDA device.
//
// Everything in csrc/common has internal linkage. The CPU kernel is compiled once per
// instruction set, and the linker must not give one variant a helper compiled for another.
#pragma once

#include <cstring>

#include "opdoctor.h"

#ifdef __CUDACC__
#define OD_INLINE __host__ __device__ __forceinline__
#else
#define OD_INLINE inline __attribute__((always_inline))
#endif

namespace {

OD_INLINE int64_t element_bytes(int32_t dtype) { return dtype == OD_FP32 ? 4 : 2; }

OD_INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

OD_INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// Drops the low `shift` bits, rounding to nearest with ties to even.
OD_INLINE uint32_t shift_rounding(uint32_t value, uint32_t shift) {
    return (value + (1u << (shift - 1)) - 1 + ((value >> shift) & 1)) >> shift;
}

struct Scalar {
    typedef float Vector;
    static const int width = 1;

    static OD_INLINE float splat(float value) { return value; }
    static OD_INLINE float sign(float value) { return float(value > 0) - float(value < 0); }
    // Both give `b` when either is NaN.
    static OD_INLINE float max(float a, float b) { return a > b ? a : b; }
    static OD_INLINE float if_equal(float a, float b, float then) { return a == b ? then : b; }
    static OD_INLINE float sqrt(float value) {
#ifdef __CUDA_ARCH__
        return sqrtf(value);
#else
        return __builtin_sqrtf(value);
#endif
    }

    static OD_INLINE float load(const float* from) { return *from; }
    static OD_INLINE void store(float* to, float value) { *to = value; }

    static OD_INLINE float load_bf16(const uint16_t* from) {
        return float_of(uint32_t(*from) << 16);
    }

    // Of a NaN it may make anything.
    static OD_INLINE float round_bf16(float value) {
        return float_of(shift_rounding(bits_of(value), 16) << 16);
    }

    static OD_INLINE void store_bf16(uint16_t* to, float value) {
        const uint32_t bits = bits_of(value);
        const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;  // rounding could make it infinite
        *to = uint16_t(is_nan ? 0x7fc0 : shift_rounding(bits, 16));
    }

    static OD_INLINE float load_fp16(const uint16_t* from) {
        const uint32_t negative = uint32_t(*from & 0x8000) << 16;
        const uint32_t magnitude = *from & 0x7fff;
        if (magnitude >= 0x7c00) return float_of(negative | 0x7f800000 | (magnitude << 13));
        if (magnitude >= 0x0400) return float_of(negative | ((magnitude << 13) + fp16_rebias));
        return float_of(negative | bits_of(float(magnitude) / 16777216.0f));
    }

    static OD_INLINE void store_fp16(uint16_t* to, float value) {
        const uint32_t magnitude = bits_of(value) & 0x7fffffff;
        const uint32_t exponent = magnitude >> 23;
        uint32_t half = 0;
        if (magnitude > 0x7f800000) {
            half = 0x7e00;
        } else if (exponent >= 127 + 16) {
            half = 0x7c00;
        } else if (exponent >= 127 - 14) {
            half = shift_rounding(magnitude - fp16_rebias, 13);
        } else if (exponent >= 127 - 25) {  // subnormal: counted in units of 2^-24
            half = shift_rounding((magnitude & 0x7fffff) | 0x800000, 126 - exponent);
        }
        *to = uint16_t(((bits_of(value) >> 16) & 0x8000) | half);
    }

   private:
    static const uint32_t fp16_rebias = (127u - 15u) << 23;
};

}  // namespace
