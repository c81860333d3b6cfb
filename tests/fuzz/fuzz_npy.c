/* The input is a .npy file. Every row of one that is accepted must lie within it. */
#include "sources/arrays/npy.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    fl_value value;
    fl_error err = {0};
    fl_status status = fl_npy_parse((fl_bytes){data, size_bytes}, size_bytes, &value, &err);
    if (status != FL_OK) {
        if (err.status != status || !err.message[0])
            abort();
        return 0;
    }
    size_t start = (size_t)((const uint8_t *)value.data - data);
    if (fl_value_check(&value, "x", NULL) != FL_OK || start > size_bytes ||
        value.size_bytes > size_bytes - start)
        abort();
    return 0;
}
