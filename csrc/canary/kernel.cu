// Compiled with an op's own nvcc flags, which tries its targets, host compiler and glibc.

// CUDA 11 chokes on this header of a newer libstdc++. It takes seconds, so others are spared it.
#if __CUDACC_VER_MAJOR__ < 12
#include <functional>
#endif

__global__ void canary_kernel(float* values) { values[threadIdx.x] = sqrtf(values[threadIdx.x]); }
