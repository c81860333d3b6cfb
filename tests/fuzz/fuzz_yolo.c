/* The input is a byte of options, and a label file. One that is accepted must give a valid index,
 * with boxes and keypoints inside the image, and shapes that draw. */
#include "sources/yolo/labels.h"

#include <stdlib.h>

#define WIDTH 40
#define HEIGHT 30

static void check(const fl_coco_index *index, const fl_yolo_layout *layout) {
    static uint8_t scratch[WIDTH * (HEIGHT + 1)], mask[WIDTH * HEIGHT];
    for (size_t box = 0; box < index->header->box_count; box++) {
        const float *at = index->boxes + 4 * box;
        if (!(0 <= at[0] && at[0] <= at[2] && at[2] <= WIDTH && 0 <= at[1] && at[1] <= at[3] &&
              at[3] <= HEIGHT) ||
            (layout->class_count && (size_t)index->category_ids[box] >= layout->class_count) ||
            !fl_shape_draw(fl_coco_shape(index, box), WIDTH, HEIGHT, scratch, mask))
            abort();
    }
    for (size_t i = 0; i < index->header->box_count * index->header->point_count; i++) {
        const float *at = index->points + 3 * i;
        if (!(0 <= at[0] && at[0] <= WIDTH && 0 <= at[1] && at[1] <= HEIGHT))
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    if (!size_bytes)
        return 0;
    int32_t points = data[0] & 3;
    const fl_yolo_layout layout = {data[0] & 16 ? 3 : 0, points,
                                   points ? 2 + (data[0] >> 2 & 1) : 0, data[0] & 8};
    fl_coco_image image = {.width = WIDTH, .height = HEIGHT};
    fl_coco_found found = {.images = fl_clone(&image, 1, sizeof image),
                           .image_count = 1,
                           .point_count = (size_t)points};
    fl_coco_index index = {0}, again = {0};
    fl_arena arena = {0};
    fl_error err;
    if (found.images && fl_coco_add_name(&found, fl_slice_of("a.jpg"), &found.images->name) &&
        fl_yolo_read_labels((fl_bytes){data + 1, size_bytes - 1}, &layout, &found,
                            &(fl_yolo_tally){0}, &err) == FL_OK &&
        fl_coco_assemble(&found, &arena, &index, &err) == FL_OK) {
        if (!fl_coco_index_parse((fl_bytes){index.memory, index.size_bytes}, &again))
            abort();
        check(&again, &layout);
    }
    fl_arena_free(&arena);
    fl_coco_found_free(&found);
    fl_coco_index_free(&index);
    return 0;
}
