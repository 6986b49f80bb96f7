// Compiled with an op's own nvcc flags. The headers are the ones that nvcc chokes on when it
// does not suit the host's libstdc++ or glibc.
#include <cmath>
#include <functional>

__global__ void canary_kernel(float* values) { values[threadIdx.x] = sqrtf(values[threadIdx.x]); }
