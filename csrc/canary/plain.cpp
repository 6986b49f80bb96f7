// Compiled and linked with an op's own flags and libraries.
int canary_sum(const int* values, int count) {
    int sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int at = 0; at < count; ++at) sum += values[at];
    return sum;
}
