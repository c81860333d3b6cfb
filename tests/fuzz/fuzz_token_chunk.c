/* The input is a chunk of the cache of tokenized text. The rows of one that is accepted must fill
 * its end. */
#include "sources/text/chunk.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    fl_chunk chunk = {0};
    if (!fl_chunk_parse(&chunk, (fl_bytes){data, size_bytes}))
        return 0;
    const uint8_t *end = chunk.ids;
    for (int64_t row = 0; row < chunk.rows; row++) {
        fl_token_run run = fl_chunk_row(&chunk, row);
        if (run.data != end || run.count < 0)
            abort();
        end += (size_t)run.count * fl_dtype_bytes(run.dtype);
    }
    if (chunk.ids < data || end != data + size_bytes)
        abort();
    return 0;
}
