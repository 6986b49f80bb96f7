// Picks a variant at run time and shares the step among threads.
// Compiled for the baseline instruction set, so that it runs on any CPU of the architecture.
#include <omp.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "common/prepare.h"
#include "cpu/kernel.h"

namespace {

// Below this many elements a thread costs more to wake than it saves.
const int64_t min_elements_per_thread = 16384;
// Shares are whole multiples of this, so only the last one has a tail.
const int64_t share_alignment = 64;

#ifdef __x86_64__
bool has_f16c() {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

// Null when this CPU cannot run the variant.
Kernel* kernel_for(int32_t variant) {
    if (variant == OD_SCALAR) return kernel_scalar;
#if defined(__x86_64__)
    // These builtins also check that the OS saves the wide registers. CPUID is slow in a VM.
    static const bool avx2 = __builtin_cpu_supports("avx2") && has_f16c();
    static const bool avx512 = avx2 && __builtin_cpu_supports("avx512f");
    if (avx512 && (variant == OD_AVX512 || variant == OD_BEST)) return kernel_avx512;
    if (avx2 && (variant == OD_AVX2 || variant == OD_BEST)) return kernel_avx2;
#elif defined(__aarch64__)
    if (variant == OD_NEON || variant == OD_BEST) return kernel_neon;
#endif
    return variant == OD_BEST ? kernel_scalar : nullptr;
}

int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

}  // namespace

int od_cpu_has_variant(int32_t variant) { return kernel_for(variant) != nullptr; }

int od_cpu_step(const od_cpu_job* job) {
    if (!job) return fail(OD_BAD_ARGUMENT, "no job");
    if (const int status = check_hyper(job->hyper)) return status;
    if (const int status = check_tensor(job->tensor, job->hyper.rule)) return status;
    Kernel* const kernel = kernel_for(job->variant);
    if (!kernel) return fail(OD_UNSUPPORTED, "this CPU cannot run variant %d", job->variant);

    const Coefficients coefficients = coefficients_of(job->hyper);
    const int64_t length = job->tensor.length;
    const int wanted = job->threads > 0 ? job->threads : omp_get_max_threads();
    const int threads = int(smaller(wanted, length / min_elements_per_thread));
    if (threads <= 1) {
        kernel(job->hyper.rule, job->tensor, coefficients);
        return OD_OK;
    }

    const int64_t share = (length / threads / share_alignment + 1) * share_alignment;
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t start = 0; start < length; start += share)
        kernel(job->hyper.rule, slice(job->tensor, start, smaller(share, length - start)),
               coefficients);
    return OD_OK;
}

int od_cpu_step_tile(void* job, int64_t start, int64_t count, void* tile) {
    if (!job) return fail(OD_BAD_ARGUMENT, "no job");
    od_cpu_job part = *static_cast<const od_cpu_job*>(job);
    if (const int status = check_tensor(part.tensor, part.hyper.rule)) return status;
    if (start < 0 || count < 0 || count > part.tensor.length - start)
        return fail(OD_BAD_ARGUMENT, "the tile lies outside the tensor");
    part.tensor = slice(part.tensor, start, count);
    part.tensor.copy = tile;
    return od_cpu_step(&part);
}
