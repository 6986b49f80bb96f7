// Sixteen floats at a time. Needs AVX-512F and nothing more of that family.
#pragma once

#include <immintrin.h>

#include "common/scalar.h"

namespace {

struct Lanes {
    typedef __m512 Vector;
    static const int width = 16;

    static OD_INLINE Vector splat(float value) { return _mm512_set1_ps(value); }
    static OD_INLINE Vector sqrt(Vector value) { return _mm512_sqrt_ps(value); }
    static OD_INLINE Vector max(Vector a, Vector b) { return _mm512_max_ps(a, b); }
    static OD_INLINE Vector if_equal(Vector a, Vector b, Vector then) {
        return _mm512_mask_mov_ps(b, _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ), then);
    }
    static OD_INLINE Vector sign(Vector value) {
        return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(value, splat(0), _CMP_GT_OQ), splat(1)) -
               _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(value, splat(0), _CMP_LT_OQ), splat(1));
    }

    static OD_INLINE Vector load(const float* from) { return _mm512_loadu_ps(from); }
    static OD_INLINE void store(float* to, Vector value) { _mm512_storeu_ps(to, value); }

    static OD_INLINE Vector load_fp16(const uint16_t* from) {
        return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i*)from));
    }
    static OD_INLINE void store_fp16(uint16_t* to, Vector value) {
        _mm256_storeu_si256((__m256i*)to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
    }

    static OD_INLINE Vector load_bf16(const uint16_t* from) {
        const __m512i wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i*)from));
        return _mm512_castsi512_ps(_mm512_slli_epi32(wide, 16));
    }
    static OD_INLINE Vector round_bf16(Vector value) {
        const __m512i bits = _mm512_castps_si512(value);
        const __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
        const __m512i bias = _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff));
        const __m512i biased = _mm512_add_epi32(bits, bias);
        return _mm512_castsi512_ps(_mm512_and_si512(biased, _mm512_set1_epi32(~0xffff)));
    }
    static OD_INLINE void store_bf16(uint16_t* to, Vector value) {
        const __m512i rounded = _mm512_srli_epi32(_mm512_castps_si512(round_bf16(value)), 16);
        const __mmask16 is_nan = _mm512_cmp_ps_mask(value, value, _CMP_UNORD_Q);
        const __m512i wide = _mm512_mask_mov_epi32(rounded, is_nan, _mm512_set1_epi32(0x7fc0));
        _mm256_storeu_si256((__m256i*)to, _mm512_cvtepi32_epi16(wide));
    }
};

}  // namespace
