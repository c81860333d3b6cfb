/* The input is a COCO file. One that is accepted must give a valid index, whose shapes all draw. */
#include "sources/coco/reader.h"

#include <stdlib.h>

static void draw_all(const fl_coco_index *index) {
    for (size_t row = 0; row < index->header->image_count; row++) {
        const fl_coco_image *image = &index->images[row];
        size_t area = (size_t)image->width * ((size_t)image->height + 1);
        uint8_t *planes = area <= 1 << 16 ? fl_alloc_zeroed(2, area) : NULL;
        for (size_t box = fl_coco_first_box(index, row); planes && box < image->end_box; box++)
            if (!fl_shape_draw(fl_coco_shape(index, box), image->width, image->height, planes,
                               planes + area))
                abort();
        fl_free(planes);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    fl_coco_reader reader = {.with_shapes = size_bytes % 8 != 0};
    fl_coco_index index = {0}, again = {0};
    fl_error err;
    size_t half = size_bytes / 2;
    if (fl_coco_reader_feed(&reader, (fl_bytes){data, half}, &err) == FL_OK &&
        fl_coco_reader_feed(&reader, (fl_bytes){data + half, size_bytes - half}, &err) == FL_OK &&
        fl_coco_reader_finish(&reader, &index, &err) == FL_OK) {
        if (!fl_coco_index_parse((fl_bytes){index.memory, index.size_bytes}, &again))
            abort();
        draw_all(&again);
    }
    fl_coco_reader_free(&reader);
    fl_coco_index_free(&index);
    return 0;
}
