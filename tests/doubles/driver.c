/* A double of libcuda.so.1 and libnvidia-ml.so.1.
 *
 * DOUBLE_GPUS         how many the driver lists (default 1)
 * DOUBLE_CAPABILITY   such as 80 (the default)
 * DOUBLE_DRIVER_CUDA  such as 13000 (the default)
 * DOUBLE_INIT_ERROR   what cuInit returns; -1 hangs and -2 crashes
 * DOUBLE_PINNABLE_MIB the most host memory that can be pinned
 * DOUBLE_NVML_ERROR   what nvmlInit returns
 * DOUBLE_LAST_GPU     what NVML returns for its last GPU, which CUDA then does not have
 * DOUBLE_MIG          MIG is on, and CUDA has this many slices
 * DOUBLE_OLD_CARD     NVML's first GPU is a display card of capability 6.1, and CUDA's last
 * DOUBLE_INTEGRATED   the GPU's memory is the host's
 * DOUBLE_EXCLUSIVE    a context is refused unless one of opdoctor's workers has the turn
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#ifndef USUAL_GPUS
#define USUAL_GPUS 1
#endif

static int setting(const char* name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

static int listed(void) { return setting("DOUBLE_GPUS", USUAL_GPUS); }

static int visible(void) {
    const char* list = getenv("CUDA_VISIBLE_DEVICES");
    const int total = setting("DOUBLE_MIG", listed() - (getenv("DOUBLE_LAST_GPU") != NULL));
    int count = 0, index, used;
    if (!list) return total;
    for (; sscanf(list, "%d%n", &index, &used) == 1 && index >= 0 && index < total; ++count)
        list += used + (list[used] == ',');
    return count;
}

/* For CUDA this holds only while the visible GPUs are its first ones. */
static int is_old_card(int index) { return getenv("DOUBLE_OLD_CARD") && index == listed() - 1; }
static int capability(int index) { return is_old_card(index) ? 61 : setting("DOUBLE_CAPABILITY", 80); }
static const char* model(int index) { return is_old_card(index) ? "Old Card" : "Double"; }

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
int cuDeviceGetName(char* name, int size, int device) {
    return snprintf(name, size, "%s%s", model(device), getenv("DOUBLE_MIG") ? " MIG 1g.10gb" : ""), 0;
}
int cuDeviceTotalMem_v2(size_t* bytes, int device) { return *bytes = 80ul << 30, 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
    if (attribute == 18) return *value = setting("DOUBLE_INTEGRATED", 0), 0;
    return *value = attribute == 75 ? capability(device) / 10 : capability(device) % 10, 0;
}
int cuDevicePrimaryCtxRetain(void** context, int device) {
    if (getenv("DOUBLE_EXCLUSIVE") &&
        !flock(open(getenv("OPDOCTOR_SCRATCH"), O_RDONLY), LOCK_EX | LOCK_NB))
        return 46;
    return *context = context, 0;
}
int cuCtxSetCurrent(void* context) { return 0; }
int cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
    return bytes >> 20 > setting("DOUBLE_PINNABLE_MIB", 1 << 20) ? 2 : !(*memory = malloc(bytes));
}

/* A handle is one more than the GPU's place in CUDA's order. */
int nvmlInitWithFlags(unsigned flags) { return setting("DOUBLE_NVML_ERROR", 0); }
const char* nvmlErrorString(int error) { return "from the double"; }
int nvmlSystemGetDriverVersion(char* text, unsigned size) { return snprintf(text, size, "580.1"), 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return *count = listed(), 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t* handle) {
    *handle = getenv("DOUBLE_OLD_CARD") ? (index ? index : listed()) : index + 1;
    return index == listed() - 1 ? setting("DOUBLE_LAST_GPU", 0) : 0;
}
int nvmlDeviceGetName(size_t gpu, char* name, unsigned size) {
    return snprintf(name, size, "%s", model(gpu - 1)), 0;
}
int nvmlDeviceGetUUID(size_t gpu, char* uuid, unsigned size) {
    return snprintf(uuid, size, "GPU-%zu", gpu), 0;
}
int nvmlDeviceGetCudaComputeCapability(size_t gpu, int* major, int* minor) {
    return cuDeviceGetAttribute(major, 75, gpu - 1) + cuDeviceGetAttribute(minor, 76, gpu - 1);
}
int nvmlDeviceGetMemoryInfo(size_t gpu, size_t* total) {
    return getenv("DOUBLE_INTEGRATED") ? 3 : cuDeviceTotalMem_v2(total, 0);
}
int nvmlDeviceGetMigMode(size_t gpu, unsigned* now, unsigned* pending) {
    return getenv("DOUBLE_MIG") ? (*now = *pending = 1, 0) : 3;
}
