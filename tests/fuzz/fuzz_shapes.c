/* The input is a width, a height, and bytes that serve as a stored shape and as compressed runs. */
#include "sources/coco/shapes.h"

#include <stdlib.h>

/* True if it drew. The scratch must then be zeros again, and the mask zeros and ones. */
static bool draw(fl_bytes shape, int32_t width, int32_t height) {
    size_t area = (size_t)width * (size_t)height, scratch_bytes = area + (size_t)width;
    uint8_t *mask = fl_alloc_zeroed(area, 1), *scratch = fl_alloc_zeroed(scratch_bytes, 1);
    bool is_drawn = fl_shape_draw(shape, width, height, scratch, mask);
    for (size_t i = 0; is_drawn && i < scratch_bytes; i++)
        if (scratch[i] || (i < area && mask[i] > 1))
            abort();
    fl_free(mask);
    fl_free(scratch);
    return is_drawn;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    if (size_bytes < 2)
        return 0;
    int32_t width = data[0] % 40 + 1, height = data[1] % 40 + 1;
    draw((fl_bytes){data + 2, size_bytes - 2}, width, height);

    fl_shape_writer writer = {0};
    fl_shape_begin(&writer, FL_SHAPE_RUNS);
    if (fl_shape_add_compressed(&writer, (fl_slice){(const char *)data + 2, size_bytes - 2}) &&
        draw((fl_bytes){writer.bytes, writer.size}, width, height) !=
            (writer.pixels <= (uint64_t)width * (uint64_t)height))
        abort();
    fl_free(writer.bytes);
    return 0;
}
