// A double of the AVX-512F intrinsics that csrc/cpu/lanes_avx512.h uses, after Intel's guide.
#pragma once

#include <cstdint>
#include <cstring>

typedef float __m512 __attribute__((vector_size(64)));
typedef uint32_t __m512i __attribute__((vector_size(64)));
typedef uint16_t __m256i __attribute__((vector_size(32)));
typedef _Float16 DoubleHalves __attribute__((vector_size(32)));
typedef uint16_t __mmask16;
enum { _MM_FROUND_TO_NEAREST_INT, _CMP_UNORD_Q, _CMP_LT_OQ, _CMP_GT_OQ, _CMP_EQ_OQ };

#define DOUBLE_LANES(Type, name, parameters, lane)     \
    static inline Type name parameters {               \
        Type result;                                   \
        for (int i = 0; i < 16; ++i) result[i] = lane; \
        return result;                                 \
    }

DOUBLE_LANES(__m512, _mm512_set1_ps, (float a), a)
DOUBLE_LANES(__m512, _mm512_sqrt_ps, (__m512 a), __builtin_sqrtf(a[i]))
DOUBLE_LANES(__m512, _mm512_maskz_mov_ps, (__mmask16 k, __m512 a), k >> i & 1 ? a[i] : 0)
DOUBLE_LANES(__m512, _mm512_mask_mov_ps, (__m512 source, __mmask16 k, __m512 a),
             k >> i & 1 ? a[i] : source[i])
DOUBLE_LANES(__m512, _mm512_max_ps, (__m512 a, __m512 b), a[i] > b[i] ? a[i] : b[i])
DOUBLE_LANES(__m512, _mm512_loadu_ps, (const float* from), from[i])
DOUBLE_LANES(__m512, _mm512_cvtph_ps, (__m256i a), float(DoubleHalves(a)[i]))
DOUBLE_LANES(DoubleHalves, double_to_halves, (__m512 a), _Float16(a[i]))
DOUBLE_LANES(__m512i, _mm512_set1_epi32, (int a), a)
DOUBLE_LANES(__m512i, _mm512_cvtepu16_epi32, (__m256i a), a[i])
DOUBLE_LANES(__m512i, _mm512_slli_epi32, (__m512i a, int bits), a[i] << bits)
DOUBLE_LANES(__m512i, _mm512_srli_epi32, (__m512i a, int bits), a[i] >> bits)
DOUBLE_LANES(__m512i, _mm512_and_si512, (__m512i a, __m512i b), a[i] & b[i])
DOUBLE_LANES(__m512i, _mm512_add_epi32, (__m512i a, __m512i b), a[i] + b[i])
DOUBLE_LANES(__m512i, _mm512_mask_mov_epi32, (__m512i source, __mmask16 k, __m512i a),
             k >> i & 1 ? a[i] : source[i])
DOUBLE_LANES(__m256i, _mm512_cvtepi32_epi16, (__m512i a), uint16_t(a[i]))
DOUBLE_LANES(__m256i, _mm256_loadu_si256, (const void* from), ((const uint16_t*)from)[i])

static inline __m256i _mm512_cvtps_ph(__m512 a, int) { return __m256i(double_to_halves(a)); }
static inline __m512 _mm512_castsi512_ps(__m512i a) { return __m512(a); }
static inline __m512i _mm512_castps_si512(__m512 a) { return __m512i(a); }
static inline void _mm512_storeu_ps(float* to, __m512 a) { memcpy(to, &a, sizeof a); }
static inline void _mm256_storeu_si256(void* to, __m256i a) { memcpy(to, &a, sizeof a); }

static inline __mmask16 _mm512_cmp_ps_mask(__m512 a, __m512 b, int predicate) {
    __mmask16 mask = 0;
    for (int i = 0; i < 16; ++i) {
        const bool unordered = a[i] != a[i] || b[i] != b[i];
        const bool holds[] = {unordered, a[i] < b[i], a[i] > b[i], a[i] == b[i]};
        mask |= holds[predicate - _CMP_UNORD_Q] << i;
    }
    return mask;
}
