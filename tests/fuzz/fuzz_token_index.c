/* The input is the size of a .bin file (u64), and then its .idx file. The documents of one that is
 * accepted must fill the .bin file end to end, with whole tokens. */
#include "sources/text/token_index.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    uint64_t data_bytes, end = 0;
    if (size_bytes < sizeof data_bytes)
        return 0;
    memcpy(&data_bytes, data, sizeof data_bytes);
    fl_bytes file = {data + sizeof data_bytes, size_bytes - sizeof data_bytes};
    fl_token_index index;
    fl_error err = {0};
    fl_status status = fl_token_index_parse(file, data_bytes, &index, &err);
    if (status != FL_OK) {
        if (err.status != status || !err.message[0])
            abort();
        return 0;
    }
    for (int64_t document = 0; document <= index.documents; document++) {
        uint64_t start = fl_token_index_start(&index, document);
        if (start < end || (!document && start) || start % fl_dtype_bytes(index.dtype))
            abort();
        end = start;
    }
    if (end != data_bytes)
        abort();
    return 0;
}
