// Runs the job on stdin and prints its buffers, for CPUs on which the tests have no Python.
// Input: an od_cpu_job, then weights, momentum, squares, copy, max_squares and grads.
#include <cstdio>
#include <cstdlib>

#include "common/scalar.h"

static void* take(size_t bytes) {
    void* buffer = malloc(bytes);
    if (fread(buffer, 1, bytes, stdin) != bytes) exit(2);
    return buffer;
}

int main() {
    od_cpu_job& job = *static_cast<od_cpu_job*>(take(sizeof job));
    od_tensor& tensor = job.tensor;
    const size_t bytes = 4 * tensor.length;
    const size_t copy_bytes = tensor.length * element_bytes(tensor.copy_dtype);
    float** const state[] = {&tensor.weights, &tensor.momentum, &tensor.squares};
    for (float** buffer : state) *buffer = static_cast<float*>(take(bytes));
    tensor.copy = take(copy_bytes);
    if (tensor.current) tensor.current = tensor.copy;
    float* const max_squares = static_cast<float*>(take(bytes));
    if (tensor.max_squares) tensor.max_squares = max_squares;
    tensor.grads = take(tensor.length * element_bytes(tensor.grad_dtype));
    if (od_cpu_step(&job) != OD_OK) return fputs(od_last_error(), stderr), 1;
    for (float** buffer : state) fwrite(*buffer, 1, bytes, stdout);
    fwrite(tensor.copy, 1, copy_bytes, stdout);
    fwrite(max_squares, 1, bytes, stdout);
}
