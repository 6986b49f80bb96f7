// Reads or writes a buffer through libaio, with several blocks in flight.
#include <libaio.h>

#include <cerrno>
#include <cstring>

#include "common/error.h"

namespace {

const int max_depth = 128;

// libaio returns -errno instead of setting errno.
int fail_call(const char* call, long result) {
    return fail(OD_FAILED, "%s failed: %s (errno %ld)", call, strerror(int(-result)), -result);
}

struct Transfer {
    int fd;
    char* buffer;
    int64_t bytes, block_bytes;
    bool write;
};

int submit(io_context_t context, const Transfer& transfer, iocb* request, int64_t offset) {
    const int64_t left = transfer.bytes - offset;
    const size_t size = size_t(left < transfer.block_bytes ? left : transfer.block_bytes);
    (transfer.write ? io_prep_pwrite : io_prep_pread)(request, transfer.fd,
                                                      transfer.buffer + offset, size, offset);
    const int result = io_submit(context, 1, &request);
    return result == 1 ? OD_OK : fail_call("io_submit", result);
}

int check_completion(const Transfer& transfer, const io_event& event) {
    const char* const action = transfer.write ? "aio write" : "aio read";
    const long moved = long(event.res);
    if (moved < 0) return fail_call(action, moved);
    if (size_t(moved) != event.obj->u.c.nbytes)
        return fail(OD_FAILED, "short %s: %ld of %lu bytes at offset %lld", action, moved,
                    event.obj->u.c.nbytes, event.obj->u.c.offset);
    return OD_OK;
}

int pump(io_context_t context, const Transfer& transfer, iocb* requests, int depth) {
    int64_t offset = 0;
    int in_flight = 0;
    for (; in_flight < depth && offset < transfer.bytes; offset += transfer.block_bytes)
        if (const int status = submit(context, transfer, &requests[in_flight++], offset))
            return status;

    while (in_flight > 0) {
        io_event event;
        const int result = io_getevents(context, 1, 1, &event, nullptr);
        if (result == -EINTR || result == 0) continue;
        if (result < 0) return fail_call("io_getevents", result);
        if (const int status = check_completion(transfer, event)) return status;
        if (offset < transfer.bytes) {
            if (const int status = submit(context, transfer, event.obj, offset)) return status;
            offset += transfer.block_bytes;
        } else {
            --in_flight;
        }
    }
    return OD_OK;
}

}  // namespace

int od_aio_transfer(int32_t fd, void* buffer, int64_t bytes, int64_t block_bytes, int32_t depth,
                    int32_t write) {
    if (!buffer || bytes < 0 || block_bytes <= 0 || depth < 1 || depth > max_depth)
        return fail(OD_BAD_ARGUMENT, "bad transfer arguments");
    io_context_t context = nullptr;
    if (const int result = io_setup(depth, &context)) return fail_call("io_setup", result);
    iocb requests[max_depth];
    const Transfer transfer = {fd, static_cast<char*>(buffer), bytes, block_bytes, write != 0};
    const int status = pump(context, transfer, requests, depth);
    io_destroy(context);  // waits for anything that an error left in flight
    return status;
}
