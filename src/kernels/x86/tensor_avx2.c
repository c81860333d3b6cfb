#include "kernels/tensor.h"

/* The scalar loop, which the compiler vectorises under this folder's flags. */
void fl_standardize_avx2(const float *in, size_t count, float mean, float std, float *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = (in[i] - mean) / std;
}
