/* A double of libcuda.so.1 and libnvidia-ml.so.1.
 *
 * DOUBLE_GPUS        how many (default 1)
 * DOUBLE_CAPABILITY  such as 80 (the default)
 * DOUBLE_DRIVER_CUDA such as 13000 (the default)
 * DOUBLE_INIT_ERROR  what cuInit returns; -1 hangs and -2 crashes
 * DOUBLE_PINNABLE_MIB the most host memory that can be pinned
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int setting(const char* name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

static int visible(void) {
    const char* list = getenv("CUDA_VISIBLE_DEVICES");
    int count = 0, index, used, total = setting("DOUBLE_GPUS", 1);
    if (!list) return total;
    for (; sscanf(list, "%d%n", &index, &used) == 1 && index >= 0 && index < total; ++count)
        list += used + (list[used] == ',');
    return count;
}

int cuInit(unsigned flags) {
    const int error = setting("DOUBLE_INIT_ERROR", 0);
    while (error == -1) pause();
    if (error == -2) raise(SIGSEGV);
    return error ? error : visible() ? 0 : 100;
}
int cuDriverGetVersion(int* version) { return *version = setting("DOUBLE_DRIVER_CUDA", 13000), 0; }
int cuGetErrorString(int error, const char** text) { return *text = "from the double", 0; }
int cuDeviceGetCount(int* count) { return *count = visible(), 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDeviceGetName(char* name, int size, int device) { return snprintf(name, size, "Double"), 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { return *bytes = 80ul << 30, 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
    const int capability = setting("DOUBLE_CAPABILITY", 80);
    return *value = attribute == 75 ? capability / 10 : capability % 10, 0;
}
int cuDevicePrimaryCtxRetain(void** context, int device) { return *context = context, 0; }
int cuCtxSetCurrent(void* context) { return 0; }
int cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
    return bytes >> 20 > setting("DOUBLE_PINNABLE_MIB", 1 << 20) ? 2 : !(*memory = malloc(bytes));
}

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlSystemGetDriverVersion(char* text, unsigned size) { return snprintf(text, size, "580.1"), 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return *count = setting("DOUBLE_GPUS", 1), 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t* handle) { return *handle = index + 1, 0; }
int nvmlDeviceGetName(size_t gpu, char* name, unsigned size) { return cuDeviceGetName(name, size, 0); }
int nvmlDeviceGetUUID(size_t gpu, char* uuid, unsigned size) {
    return snprintf(uuid, size, "GPU-%zu", gpu), 0;
}
int nvmlDeviceGetCudaComputeCapability(size_t gpu, int* major, int* minor) {
    return cuDeviceGetAttribute(major, 75, 0) + cuDeviceGetAttribute(minor, 76, 0);
}
int nvmlDeviceGetMemoryInfo(size_t gpu, size_t* total) { return cuDeviceTotalMem_v2(total, 0); }
