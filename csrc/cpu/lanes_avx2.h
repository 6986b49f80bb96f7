// Eight floats at a time. Needs AVX2 and F16C.
#pragma once

#include <immintrin.h>

#include "common/scalar.h"

namespace {

struct Lanes {
    typedef __m256 Vector;
    static const int width = 8;

    static OD_INLINE Vector splat(float value) { return _mm256_set1_ps(value); }
    static OD_INLINE Vector sqrt(Vector value) { return _mm256_sqrt_ps(value); }
    static OD_INLINE Vector max(Vector a, Vector b) { return _mm256_max_ps(a, b); }
    static OD_INLINE Vector if_equal(Vector a, Vector b, Vector then) {
        return _mm256_blendv_ps(b, then, _mm256_cmp_ps(a, b, _CMP_EQ_OQ));
    }
    static OD_INLINE Vector sign(Vector value) {
        return _mm256_and_ps(_mm256_cmp_ps(value, splat(0), _CMP_GT_OQ), splat(1)) -
               _mm256_and_ps(_mm256_cmp_ps(value, splat(0), _CMP_LT_OQ), splat(1));
    }

    static OD_INLINE Vector load(const float* from) { return _mm256_loadu_ps(from); }
    static OD_INLINE void store(float* to, Vector value) { _mm256_storeu_ps(to, value); }

    static OD_INLINE Vector load_fp16(const uint16_t* from) {
        return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
    }
    static OD_INLINE void store_fp16(uint16_t* to, Vector value) {
        _mm_storeu_si128((__m128i*)to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
    }

    static OD_INLINE Vector load_bf16(const uint16_t* from) {
        const __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from));
        return _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16));
    }
    static OD_INLINE Vector round_bf16(Vector value) {
        const __m256i bits = _mm256_castps_si256(value);
        const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
        const __m256i bias = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff));
        const __m256i biased = _mm256_add_epi32(bits, bias);
        return _mm256_castsi256_ps(_mm256_and_si256(biased, _mm256_set1_epi32(~0xffff)));
    }
    static OD_INLINE void store_bf16(uint16_t* to, Vector value) {
        const __m256i rounded = _mm256_srli_epi32(_mm256_castps_si256(round_bf16(value)), 16);
        const __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(value, value, _CMP_UNORD_Q));
        const __m256i wide = _mm256_blendv_epi8(rounded, _mm256_set1_epi32(0x7fc0), is_nan);
        _mm_storeu_si128((__m128i*)to, _mm_packus_epi32(_mm256_castsi256_si128(wide),
                                                        _mm256_extracti128_si256(wide, 1)));
    }
};

}  // namespace
