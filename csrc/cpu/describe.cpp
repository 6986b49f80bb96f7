// Reads many Python tensors at once, through DLPack's C exchange API (major version 1).
#include "opdoctor.h"

namespace {

struct DlTensor {
    void* data;
    uint64_t device;  // its type and number
    int32_t dimensions;
    uint32_t dtype;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct DlExchange {
    uint32_t major, minor;
    const void* unused[4];
    int (*view)(void* object, DlTensor* tensor);  // optional
};

// The step before has swept the caches, and waiting for each record in turn would take most of
// the time.
const int64_t hint_distance = 6;

inline __attribute__((always_inline)) void warm(uintptr_t tensor, uintptr_t storage) {
    for (uintptr_t offset = 0; offset <= 192; offset += 64)
        __builtin_prefetch(reinterpret_cast<const void*>(tensor + offset));
    for (uintptr_t offset = 0; offset <= 64; offset += 64)
        __builtin_prefetch(reinterpret_cast<const void*>(storage + offset));
}

uint64_t mixed(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ (hash >> 32);
}

}  // namespace

int od_describe(const void* exchange, od_list_item item, od_storage_size storage_size, void* list,
                int64_t count, const uintptr_t* records, const uintptr_t* hints,
                uint64_t* addresses, uint64_t* layouts) {
    const DlExchange* const api = static_cast<const DlExchange*>(exchange);
    if (!api || api->major != 1 || !api->view) return OD_UNSUPPORTED;
    for (int64_t index = 0; index < count; ++index) {
        const int64_t ahead = index + hint_distance;
        if (ahead < count) warm(records[ahead], hints[ahead]);
        DlTensor tensor = {};
        void* const object = item(list, intptr_t(index));
        if (!object || api->view(object, &tensor)) return OD_FAILED;
        // A storage that was freed can come back smaller at the same address.
        int64_t room = 0;
        if (storage_size(records + index, &room)) return OD_UNSUPPORTED;
        uint64_t layout = mixed(mixed(mixed(0, room), tensor.dtype), tensor.device);
        for (int32_t at = 0; at < tensor.dimensions; ++at) {
            layout = mixed(layout, tensor.shape[at]);
            layout = mixed(layout, tensor.strides ? tensor.strides[at] : -1);
        }
        addresses[index] = uintptr_t(tensor.data) + tensor.byte_offset;
        layouts[index] = layout;
    }
    return OD_OK;
}
