// Picks a variant at run time and shares the step among threads.
// Compiled for the baseline instruction set, so that it runs on any CPU of the architecture.
#ifdef _OPENMP
#include <omp.h>
#endif

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "common/prepare.h"
#include "cpu/kernel.h"

namespace {

// Below this many elements a thread costs more to wake than it saves.
const int64_t min_elements_per_thread = 16384;
// Threads take shares as they become free, so one that the system holds up delays no other.
const int64_t shares_per_thread = 16, longest_share = 1 << 20;
// Shares are whole multiples of this, so only a tensor's last one has a tail.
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

int64_t aligned(int64_t length) { return (length + share_alignment - 1) & -share_alignment; }

// Tensors laid end to end, each padded to the alignment, and how far the threads have got.
struct Work {
    Kernel* kernel;
    const od_cpu_entry* entries;
    int64_t count;
    od_hyper hyper;
    int64_t share;
    int64_t taken;

    int64_t take() { return __atomic_fetch_add(&taken, share, __ATOMIC_RELAXED); }
};

void do_shares(void* context) {
    Work& work = *static_cast<Work*>(context);
    od_hyper hyper = work.hyper;
    Coefficients coefficients = coefficients_of(hyper);
    int64_t index = 0, base = 0;  // an entry, and where it starts
    for (int64_t share = work.take(); index < work.count;) {
        const od_cpu_entry& entry = work.entries[index];
        const int64_t start = share > base ? share - base : 0;
        const int64_t end = smaller(share + work.share - base, entry.tensor.length);
        if (start < end) {
            if (entry.steps && int64_t(*entry.steps) != hyper.step) {
                hyper.step = int64_t(*entry.steps);
                coefficients = coefficients_of(hyper);
            }
            work.kernel(hyper.rule, slice(entry.tensor, start, end - start), coefficients);
        }
        if (end < entry.tensor.length) {
            share = work.take();
        } else {
            base += aligned(entry.tensor.length);
            ++index;
        }
    }
}

#ifdef _OPENMP
int default_threads() { return omp_get_max_threads(); }
void own_team(void (*work)(void*), void* context, unsigned threads, unsigned) {
#pragma omp parallel num_threads(threads)
    work(context);
}
#else
int default_threads() { return 1; }
void own_team(void (*work)(void*), void* context, unsigned, unsigned) { work(context); }
#endif

}  // namespace

int od_cpu_has_variant(int32_t variant) { return kernel_for(variant) != nullptr; }

int od_cpu_check_many(const od_cpu_entry* entries, int64_t count, const od_hyper* hyper) {
    if (!hyper || (count > 0 && !entries)) return fail(OD_BAD_ARGUMENT, "no job");
    for (int64_t index = 0; index < count; ++index) {
        const float* const steps = entries[index].steps;
        if (steps && !(*steps >= 0 && *steps < 1e18f))
            return fail(OD_BAD_ARGUMENT, "a tensor's count of steps is %g", double(*steps));
        if (const int status = check_tensor(entries[index].tensor, hyper->rule)) return status;
    }
    return check_hyper(*hyper);
}

int od_cpu_step_many(const od_cpu_entry* entries, int64_t count, const od_hyper* hyper,
                     const od_cpu_options* options) {
    if (!options) return fail(OD_BAD_ARGUMENT, "no job");
    if (const int status = od_cpu_check_many(entries, count, hyper)) return status;
    Kernel* const kernel = kernel_for(options->variant);
    if (!kernel) return fail(OD_UNSUPPORTED, "this CPU cannot run variant %d", options->variant);
    int64_t length = 0;
    for (int64_t index = 0; index < count; ++index) {
        length += aligned(entries[index].tensor.length);
        if (entries[index].steps) ++*entries[index].steps;
    }

    const int wanted = options->threads > 0 ? options->threads : default_threads();
    const int64_t threads = smaller(wanted, length / min_elements_per_thread);
    Work work = {kernel, entries, count, *hyper, longest_share, 0};
    if (threads <= 1) {
        do_shares(&work);
        return OD_OK;
    }
    work.share = smaller(aligned(length / threads / shares_per_thread), longest_share);
    (options->team ? options->team : own_team)(do_shares, &work, unsigned(threads), 0);
    return OD_OK;
}

int od_cpu_step(const od_cpu_job* job) {
    if (!job) return fail(OD_BAD_ARGUMENT, "no job");
    const od_cpu_entry entry = {job->tensor, nullptr};
    return od_cpu_step_many(&entry, 1, &job->hyper, &job->options);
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
