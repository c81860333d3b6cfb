/* The rows of a COCO file of captions. */
#include "base/random.h"
#include "sources/coco/table.h"

#include <string.h>

static fl_value caption_at(const fl_coco_index *index, size_t number) {
    const char *text = index->names + index->category_ids[number];
    return fl_bytes_value(FL_KIND_TEXT, text, strlen(text));
}

static fl_status load_with(const fl_table *base, size_t image, fl_value captions, fl_sample *sample,
                           fl_error *err) {
    const fl_coco_table *table = (const fl_coco_table *)base;
    FL_TRY(fl_coco_load_file(table, image, sample, err));
    FL_TRY(fl_sample_append(sample, base->schema.fields[1].name, captions, err));
    return fl_coco_load_facts(table, image, sample, err);
}

static fl_status load_all(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const fl_coco_index *index = &((const fl_coco_table *)base)->index;
    size_t first = fl_coco_first_box(index, (size_t)row),
           count = index->images[row].end_box - first;
    fl_member *members = fl_arena_alloc(sample->arena, count, sizeof *members);
    if (!members)
        return fl_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        members[i] = (fl_member){NULL, caption_at(index, first + i)};
    return load_with(base, (size_t)row, fl_nested_value(FL_KIND_LIST, members, count), sample, err);
}

static fl_status load_random(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const fl_coco_index *index = &((const fl_coco_table *)base)->index;
    size_t first = fl_coco_first_box(index, (size_t)row),
           count = index->images[row].end_box - first;
    fl_rng rng = {fl_hash_text(sample->random_key, "coco"), 0};
    return load_with(base, (size_t)row, caption_at(index, first + fl_rng_below(&rng, count)),
                     sample, err);
}

static fl_status load_each(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const fl_coco_index *index = &((const fl_coco_table *)base)->index;
    size_t low = 0, high = index->header->image_count - 1;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (index->images[middle].end_box > (uint64_t)row)
            high = middle;
        else
            low = middle + 1;
    }
    return load_with(base, low, caption_at(index, (size_t)row), sample, err);
}

static fl_status refuse_uncaptioned(const fl_coco_table *table, fl_error *err) {
    const fl_coco_index *index = &table->index;
    for (size_t i = 0; i < index->header->image_count; i++) {
        int64_t id = index->images[i].id;
        if (index->images[i].end_box == fl_coco_first_box(index, i))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "image %s has no caption to draw; give it one, or pass "
                           "captions='each' or 'all'",
                           fl_coco_show_id(id, fl_coco_id_text(index, id)).text);
    }
    return FL_OK;
}

fl_status fl_coco_add_captions(fl_coco_table *table, fl_caption_choice choice, fl_error *err) {
    static const fl_member text = {.value.kind = FL_KIND_TEXT};
    fl_table *base = &table->base;
    bool is_list = choice <= FL_CAPTIONS_ALL;
    table->ops.measure = NULL;
    table->ops.load = is_list ? load_all : choice == FL_CAPTIONS_EACH ? load_each : load_random;
    base->is_random = choice == FL_CAPTIONS_RANDOM;
    if (base->is_random)
        FL_TRY(refuse_uncaptioned(table, err));
    if (choice == FL_CAPTIONS_EACH)
        base->rows = (int64_t)table->index.header->box_count;
    FL_TRY(fl_schema_add(&base->schema, "image", fl_bytes_value(FL_KIND_BYTES, NULL, 0), err));
    FL_TRY(is_list ? fl_schema_add(&base->schema, "captions",
                                   fl_nested_value(FL_KIND_LIST, &text, 1), err)
                   : fl_schema_add(&base->schema, "caption", text.value, err));
    if (base->is_random) {
        base->schema.fields[1].source_index = -1;
        base->random_remedy =
            "pass captions='all' and choose one in a function afterwards, or captions='each'";
    }
    return fl_coco_add_facts(table, err);
}
