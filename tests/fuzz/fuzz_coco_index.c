/* The input is a stored COCO index whose checksum held. One that is accepted must be safe to use.
 */
#include "sources/coco/index.h"

static uint64_t use(const fl_coco_index *index) {
    uint64_t hash = 0;
    for (size_t row = 0; row < index->header->image_count; row++) {
        hash = fl_hash_text(hash, index->names + index->images[row].name);
        for (size_t box = fl_coco_first_box(index, row); box < index->images[row].end_box; box++) {
            const fl_coco_category *category =
                fl_coco_find_category(index, index->category_ids[box]);
            fl_bytes shape = fl_coco_shape(index, box);
            hash = fl_hash_text(hash, category ? index->names + category->name : "");
            hash = fl_hash_bytes(hash, shape.data, shape.size);
            hash = fl_hash_bytes(hash, index->boxes + 4 * box, 4 * sizeof(float));
            hash = fl_hash_add(hash, (uint64_t)index->crowds[box]);
            size_t numbers = 3 * index->header->point_count;
            hash = fl_hash_bytes(hash, index->points + numbers * box, numbers * sizeof(float));
            if (index->header->caption_count)
                hash = fl_hash_text(hash, index->names + index->category_ids[box]);
        }
    }
    return hash;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    uint8_t *aligned = fl_clone(data, size_bytes, 1);
    fl_coco_index index = {0};
    if (fl_coco_index_parse((fl_bytes){aligned, size_bytes}, &index)) {
        volatile uint64_t sink = use(&index);
        (void)sink;
    }
    fl_free(aligned);
    return 0;
}
