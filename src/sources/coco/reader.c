#include "sources/coco/reader.h"

#include "data/pixels.h"
#include "data/pointer.h"
#include "sources/coco/twins.h"
#include "sources/numbers.h"
#include "sources/slices.h"
#include "sources/unicode.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define MOST_NAME_BYTES 4096
#define MOST_VALUE_BYTES (64 << 20)

/* Of the events for a list, its objects, their members, and what lies in those. */
enum {
    LIST_DEPTH = 1,
    ITEM_DEPTH,
    MEMBER_DEPTH,
    INNER_DEPTH,
};

enum {
    OTHER_LIST,
    IMAGES,
    ANNOTATIONS,
    CATEGORIES,
};
static const char *const list_names[] = {"", "images", "annotations", "categories"};
static const char *const item_names[] = {"", "image", "annotation", "category"};

enum {
    OTHER_KEY,
    ID,
    FILE_NAME,
    WIDTH,
    HEIGHT,
    IMAGE_ID,
    CATEGORY_ID,
    BBOX,
    ISCROWD,
    SEGMENTATION,
    NAME,
    COUNTS,
    SIZE,
    KEYPOINTS,
    CAPTION,
    COCO_URL,
};
static const char *const key_names[] = {"",        "id",           "file_name",   "width",
                                        "height",  "image_id",     "category_id", "bbox",
                                        "iscrowd", "segmentation", "name",        "counts",
                                        "size",    "keypoints",    "caption",     "coco_url"};

#define BIT(key) (1U << (key))
static const unsigned required_keys[] = {
    [IMAGES] = BIT(ID) | BIT(FILE_NAME) | BIT(WIDTH) | BIT(HEIGHT),
    [ANNOTATIONS] = BIT(IMAGE_ID) | BIT(CATEGORY_ID),
    [CATEGORIES] = BIT(ID) | BIT(NAME),
};

static const unsigned optional_keys[] = {
    [IMAGES] = BIT(COCO_URL),
    [ANNOTATIONS] =
        BIT(ID) | BIT(BBOX) | BIT(ISCROWD) | BIT(SEGMENTATION) | BIT(KEYPOINTS) | BIT(CAPTION),
    [CATEGORIES] = BIT(KEYPOINTS),
};

static const char bad_bbox[] = "its bbox is not four finite numbers: x, y, width and height";
static const char bad_segmentation[] =
    "its segmentation is neither a list of polygons, each a list x, y, x, y and so on, nor an "
    "object with counts and a size";

static int find_word(const char *const *words, size_t count, fl_slice text) {
    for (size_t i = 1; text.size && i < count; i++)
        if (words[i][0] == text.data[0] && fl_slice_equals(text, fl_slice_of(words[i])))
            return (int)i;
    return 0;
}

static void check(fl_coco_item *item, bool is_good, const char *fault) {
    if (!is_good && !item->fault)
        item->fault = fault;
}

static void check_limit(fl_coco_item *item, bool is_within, const char *what, int64_t limit) {
    if (!is_within && !item->fault)
        item->limit = limit;
    check(item, is_within, what);
}

/* Converters from XML and CSV leave numbers in quotes. "007" is a name, which "7" is not. */
static bool is_number(const fl_json_event *event) {
    fl_number number;
    return event->type == FL_JSON_NUMBER ||
           (event->type == FL_JSON_STRING && fl_parse_number(event->text, '.', &number) &&
            !number.is_padded);
}

/* Tools that hold all numbers as floats write 12 as 12.0. */
static bool read_integer(const fl_json_event *event, int64_t *out) {
    if (!is_number(event))
        return false;
    if (fl_json_integer(event->text, out))
        return true;
    double number = fl_json_real(event->text);
    if (!(fabs(number) < 0x1p53) || number != floor(number))
        return false;
    *out = (int64_t)number;
    return true;
}

/* Text that only happens to read as a number, such as the hash "12e3", stays text. */
static bool read_numeric_id(const fl_json_event *event, int64_t *out) {
    return read_integer(event, out) && *out >= FL_COCO_LEAST_NUMBER &&
           (event->type == FL_JSON_NUMBER || fl_json_integer(event->text, out));
}

static fl_status read_id(fl_coco_reader *reader, const fl_json_event *event, int64_t *out,
                         const char *fault, fl_error *err) {
    fl_slice text = event->text;
    if (event->depth == MEMBER_DEPTH && read_numeric_id(event, out))
        return FL_OK;
    if (event->depth > MEMBER_DEPTH || event->type != FL_JSON_STRING || !text.size ||
        text.size > MOST_NAME_BYTES || memchr(text.data, 0, text.size) || !fl_is_utf8(text)) {
        reader->item.seen &= ~BIT(reader->item.key);
        check(&reader->item, false, fault);
        return FL_OK;
    }
    int64_t number = fl_string_set_add(&reader->found.texts, text);
    *out = INT64_MIN + FL_MAX(number, 0);
    return number < 0 ? fl_fail_memory(err) : FL_OK;
}

static fl_status read_name(fl_coco_reader *reader, const fl_json_event *event, fl_error *err) {
    fl_coco_found *found = &reader->found;
    fl_slice text = event->text;
    check_limit(&reader->item, text.size <= MOST_NAME_BYTES, "the bytes of its name",
                MOST_NAME_BYTES);
    if (event->type != FL_JSON_STRING || reader->item.fault ||
        (text.size ? memchr(text.data, 0, text.size) != NULL : reader->list == IMAGES)) {
        check(&reader->item, false,
              reader->list == IMAGES ? "its file_name is no path" : "its name is no text");
        return FL_OK;
    }
    return fl_coco_add_name(found, text, &reader->item.name) ? FL_OK : fl_fail_memory(err);
}

/* Holds a text until the item's end, which shows whether it is needed. */
static fl_status hold_text(fl_coco_reader *reader, const fl_json_event *event, int depth,
                           fl_error *err) {
    if (event->type != FL_JSON_STRING || event->depth != depth)
        return FL_OK;
    return fl_strings_add(&reader->texts, event->text) ? FL_OK : fl_fail_memory(err);
}

/* A fault here counts only if the keypoints are wanted. */
static fl_status read_keypoints(fl_coco_reader *reader, const fl_json_event *event, fl_error *err) {
    fl_coco_found *found = &reader->found;
    if (event->depth == MEMBER_DEPTH) {
        if (event->type == FL_JSON_ARRAY)
            found->number_count = reader->item.points;
        else if (event->type != FL_JSON_ARRAY_END && event->type != FL_JSON_NULL)
            reader->item.has_bad_points = true;
        return FL_OK;
    }
    if (event->type == FL_JSON_ARRAY || event->type == FL_JSON_ARRAY_END)
        return FL_OK; /* some tools make a list of each point */
    double number = is_number(event) ? fl_json_real(event->text) : NAN;
    if (!fl_reserve(&found->numbers, &found->number_capacity, found->number_count + 1,
                    sizeof *found->numbers))
        return fl_fail_memory(err);
    reader->item.has_bad_points |= !(fabs(number) < 1e30);
    found->numbers[found->number_count++] = reader->item.has_bad_points ? 0 : (float)number;
    return FL_OK;
}

static void read_bbox(fl_coco_item *item, const fl_json_event *event) {
    if (event->depth == MEMBER_DEPTH && event->type == FL_JSON_ARRAY) {
        item->bbox_count = item->finite_count = 0;
    } else if (event->depth == MEMBER_DEPTH) {
        check(item, event->type == FL_JSON_ARRAY_END || event->type == FL_JSON_NULL, bad_bbox);
    } else {
        check(item, is_number(event) || event->type == FL_JSON_NULL, bad_bbox);
        double number = is_number(event) ? fl_json_real(event->text) : NAN;
        item->finite_count += fabs(number) < 1e30;
        item->bbox[item->bbox_count++ % 4] = number;
    }
}

static void read_polygons(fl_coco_item *item, fl_shape_writer *shapes, const fl_json_event *event) {
    if (event->depth > INNER_DEPTH) {
        check(item, is_number(event), bad_segmentation);
        check(item, item->fault || fl_shape_add_coordinate(shapes, fl_json_real(event->text)),
              "a point of its polygon is not finite, or absurdly far away");
    } else if (event->type == FL_JSON_ARRAY_END) {
        check(item, fl_shape_end_polygon(shapes), "its polygon has an x with no y");
    } else {
        check(item, event->type == FL_JSON_ARRAY, bad_segmentation);
        if (shapes->size == item->shape)
            fl_shape_begin(shapes, FL_SHAPE_POLYGONS);
    }
}

static void read_runs(fl_coco_item *item, fl_shape_writer *shapes, const fl_json_event *event) {
    static const char bad_counts[] = "the counts of its segmentation are not lengths of runs";
    bool is_inner = event->depth == INNER_DEPTH;
    bool is_bracket = event->type == FL_JSON_ARRAY || event->type == FL_JSON_ARRAY_END;
    int64_t number = 0;
    if (is_inner && event->type == FL_JSON_KEY) {
        if (item->inner_key == SIZE)
            item->size_count = 0;
        if (item->inner_key == COUNTS) {
            shapes->size = item->shape;
            fl_shape_begin(shapes, FL_SHAPE_RUNS);
            item->has_counts = true;
        }
    } else if (is_inner && is_bracket) {
        return;
    } else if (item->inner_key == SIZE) {
        check(item, !is_inner && read_integer(event, &number), bad_segmentation);
        item->size[item->size_count++ % 2] = number;
    } else if (item->inner_key == COUNTS) {
        check(item,
              is_inner
                  ? event->type == FL_JSON_STRING && fl_shape_add_compressed(shapes, event->text)
                  : read_integer(event, &number) && fl_shape_add_run(shapes, number),
              bad_counts);
    }
}

/* False if the item has a fault. */
static bool check_size(fl_coco_item *item, int64_t width, int64_t height, const char *fault) {
    check(item, width > 0 && height > 0, fault);
    check_limit(item, item->fault || width <= FL_MAX_PIXELS / height, "its pixels", FL_MAX_PIXELS);
    return !item->fault;
}

static void read_segmentation(fl_coco_reader *reader, const fl_json_event *event) {
    fl_coco_item *item = &reader->item;
    fl_shape_writer *shapes = &reader->found.shapes;
    if (event->depth == INNER_DEPTH && event->type == FL_JSON_KEY)
        item->inner_key = find_word(key_names, FL_COUNT(key_names), event->text);
    item->has_outline |= event->depth > MEMBER_DEPTH && item->inner_key != SIZE &&
                         event->type != FL_JSON_KEY && event->text.size;
    if (!reader->with_shapes)
        return;
    if (event->depth > MEMBER_DEPTH) {
        (item->is_runs ? read_runs : read_polygons)(item, shapes, event);
    } else if (!item->has_outline &&
               (event->type == FL_JSON_OBJECT_END || event->type == FL_JSON_ARRAY_END)) {
        item->is_runs = false;
        shapes->size = item->shape;
    } else if (event->type == FL_JSON_OBJECT_END) {
        check(item, item->has_counts && item->size_count == 2, bad_segmentation);
        static const char bad_sum[] = "the runs of its segmentation do not add up to their size";
        if (check_size(item, item->size[1], item->size[0], bad_sum))
            check(item, shapes->pixels == (uint64_t)(item->size[0] * item->size[1]), bad_sum);
    } else if (event->type != FL_JSON_ARRAY_END) {
        item->is_runs = event->type == FL_JSON_OBJECT;
        item->has_counts = false;
        item->size_count = 0;
        shapes->size = item->shape;
        check(item, item->is_runs || event->type == FL_JSON_ARRAY || event->type == FL_JSON_NULL,
              bad_segmentation);
    }
}

static fl_status read_member(fl_coco_reader *reader, const fl_json_event *event, fl_error *err) {
    fl_coco_item *item = &reader->item;
    if (event->depth == MEMBER_DEPTH && event->type == FL_JSON_KEY) {
        unsigned wanted = required_keys[reader->list] | optional_keys[reader->list];
        int key = find_word(key_names, FL_COUNT(key_names), event->text);
        item->key = wanted & BIT(key) ? key : OTHER_KEY;
        item->seen |= BIT(item->key);
        return FL_OK;
    }
    switch (item->key) {
    case ID:
        if (reader->list != ANNOTATIONS)
            return read_id(reader, event, &item->id, "its id is no whole number and no text", err);
        if (event->depth > MEMBER_DEPTH || !read_numeric_id(event, &item->id))
            item->seen &= ~BIT(ID);
        break;
    case IMAGE_ID:
        return read_id(reader, event, &item->image_id,
                       "its image_id is no whole number and no text", err);
    case CATEGORY_ID:
        return read_id(reader, event, &item->category_id,
                       "its category_id is no whole number and no text", err);
    case WIDTH:
    case HEIGHT:
        check(item, read_integer(event, item->key == WIDTH ? &item->width : &item->height),
              "its width or height is no whole number");
        break;
    case ISCROWD:
        item->is_crowd = event->type == FL_JSON_TRUE;
        check(item,
              event->type <= FL_JSON_TRUE ||
                  (read_integer(event, &item->is_crowd) && (uint64_t)item->is_crowd <= 1),
              "its iscrowd is neither 0 nor 1");
        break;
    case FILE_NAME:
    case NAME:
        return read_name(reader, event, err);
    case COCO_URL:
    case CAPTION:
        return hold_text(reader, event, MEMBER_DEPTH, err);
    case KEYPOINTS:
        return reader->list == CATEGORIES ? hold_text(reader, event, INNER_DEPTH, err)
                                          : read_keypoints(reader, event, err);
    case BBOX:
        read_bbox(item, event);
        break;
    case SEGMENTATION:
        read_segmentation(reader, event);
        break;
    default:
        break;
    }
    return FL_OK;
}

fl_coco_shown_id fl_coco_show_id(int64_t id, const char *text) {
    fl_coco_shown_id shown;
    if (text)
        snprintf(shown.text, sizeof shown.text, "'%.100s'", text);
    else
        snprintf(shown.text, sizeof shown.text, "%" PRId64, id);
    return shown;
}

fl_coco_shown_id fl_coco_show_annotation(int64_t id) {
    fl_coco_shown_id shown = fl_coco_show_id(id, NULL);
    if (id < FL_COCO_LEAST_NUMBER)
        snprintf(shown.text, sizeof shown.text, "number %" PRId64 " of the list",
                 id - INT64_MIN + 1);
    return shown;
}

static fl_coco_shown_id show_item(const fl_coco_reader *reader) {
    int64_t id = reader->item.id;
    if (reader->list == ANNOTATIONS)
        return fl_coco_show_annotation(id);
    return fl_coco_show_id(
        id, id < FL_COCO_LEAST_NUMBER
                ? fl_strings_get(&reader->found.texts.strings, (size_t)(id - INT64_MIN)).data
                : NULL);
}

/* Labelling tools write the bounds of a shape with no points as infinities, or leave them out.
 * Such an annotation gets a box of zeros, as pycocotools gives an empty mask. */
static void complete_annotation(fl_coco_reader *reader) {
    fl_coco_item *item = &reader->item;
    if (!(item->seen & BIT(ID)))
        item->id = INT64_MIN + (int64_t)reader->found.annotation_count;
    item->seen |= BIT(ID);
    if (!item->finite_count && !item->has_outline) {
        memset(item->bbox, 0, sizeof item->bbox);
        reader->found.empty_count++;
        return;
    }
    check(item, item->seen & BIT(BBOX), "it has no bbox");
    check(item, item->bbox_count == 4 && item->finite_count == 4, bad_bbox);
}

/* LVIS names an image only by its URL, which ends with the folder and the file. */
static fl_slice last_two_parts(fl_slice url) {
    size_t start = fl_folder_of(url).size;
    start = start ? fl_folder_of((fl_slice){url.data, start - 1}).size : 0;
    return (fl_slice){url.data + start, url.size - start};
}

/* Lets a coco_url stand for a missing file_name, and a caption for a missing category_id. */
static fl_status use_held_text(fl_coco_reader *reader, fl_error *err) {
    fl_coco_item *item = &reader->item;
    bool is_url = reader->list == IMAGES;
    unsigned key = is_url ? BIT(FILE_NAME) : BIT(CATEGORY_ID);
    if (!reader->texts.count || item->seen & (key | BIT(BBOX)))
        return FL_OK;
    fl_slice text = fl_strings_get(&reader->texts, reader->texts.count - 1);
    text = is_url ? last_two_parts(text) : text;
    check(item, strlen(text.data) == text.size && (is_url ? text.size > 0 : fl_is_utf8(text)),
          is_url ? "its coco_url names no file" : "its caption is no text");
    if (!fl_coco_add_name(&reader->found, text, &item->name))
        return fl_fail_memory(err);
    item->category_id = (int64_t)item->name;
    item->seen |= key;
    ++*(is_url ? &reader->found.url_count : &reader->found.caption_count);
    return FL_OK;
}

static void note_twins(fl_coco_found *found, const fl_strings *names) {
    fl_flip_index twins;
    fl_find_twins(names, &twins);
    if (!found->has_named_points)
        found->twins = twins;
    else if (twins.count != found->twins.count ||
             memcmp(twins.at, found->twins.at, sizeof twins.at) != 0)
        found->twins.count = 0;
    found->has_named_points = true;
}

/* How many the item has. */
static uint32_t close_keypoints(fl_coco_found *found, const fl_coco_item *item) {
    size_t numbers = found->number_count - item->points;
    if (item->has_bad_points || numbers % 3 || numbers / 3 > FL_MAX_KEYPOINTS) {
        if (!found->bad_points_count++)
            found->bad_points_id = item->id;
        found->number_count = item->points;
        return 0;
    }
    found->point_count = FL_MAX(found->point_count, numbers / 3);
    return (uint32_t)(numbers / 3);
}

static fl_status check_item(fl_coco_reader *reader, uint64_t end_offset, fl_error *err) {
    fl_coco_item *item = &reader->item;
    if (reader->list != CATEGORIES)
        FL_TRY(use_held_text(reader, err));
    if (reader->list == ANNOTATIONS)
        complete_annotation(reader);
    unsigned missing = required_keys[reader->list] & ~item->seen;
    if (reader->list == IMAGES && !missing)
        check_size(item, item->width, item->height, "its width or height is out of range");
    if (!missing && !item->fault)
        return FL_OK;
    fl_status status = item->limit ? FL_ERR_LIMIT : FL_ERR_CORRUPT;
    if (item->limit)
        fl_error_set(err, status, 0, "%s are past the limit of %" PRId64, item->fault, item->limit);
    else if (item->fault)
        fl_error_set(err, status, 0, "%s", item->fault);
    else
        fl_error_set(err, status, 0, "it has no %s", key_names[__builtin_ctz(missing)]);
    if (item->seen & BIT(ID))
        fl_error_prefix(err, "%s %s: ", item_names[reader->list], show_item(reader).text);
    else
        fl_error_prefix(err, "the %s that ends at byte %" PRIu64 ": ", item_names[reader->list],
                        end_offset);
    return status;
}

static bool add_item(fl_coco_reader *reader) {
    fl_coco_found *found = &reader->found;
    const fl_coco_item *item = &reader->item;
    if (reader->list == IMAGES) {
        if (!fl_reserve(&found->images, &found->image_capacity, found->image_count + 1,
                        sizeof *found->images))
            return false;
        found->images[found->image_count++] =
            (fl_coco_image){item->id, item->name, 0, (int32_t)item->width, (int32_t)item->height};
    } else if (reader->list == CATEGORIES) {
        if (!fl_reserve(&found->categories, &found->category_capacity, found->category_count + 1,
                        sizeof *found->categories))
            return false;
        found->categories[found->category_count++] = (fl_coco_category){item->id, item->name, 0};
        if (reader->texts.count)
            note_twins(found, &reader->texts);
    } else {
        if (!fl_reserve(&found->annotations, &found->annotation_capacity,
                        found->annotation_count + 1, sizeof *found->annotations))
            return false;
        /* The sums are made in float32, as torchvision makes them. */
        float x = (float)item->bbox[0], y = (float)item->bbox[1];
        found->annotations[found->annotation_count++] =
            (fl_coco_annotation){item->id,
                                 item->image_id,
                                 item->category_id,
                                 {x, y, x + (float)item->bbox[2], y + (float)item->bbox[3]},
                                 item->shape,
                                 found->shapes.size,
                                 item->is_runs ? (int32_t)item->size[1] : 0,
                                 item->is_runs ? (int32_t)item->size[0] : 0,
                                 item->is_crowd != 0,
                                 close_keypoints(found, item),
                                 item->points};
    }
    return true;
}

static fl_status read_list(fl_coco_reader *reader, const fl_json_event *event, fl_error *err) {
    const char *name = list_names[reader->list];
    if (event->depth == LIST_DEPTH && event->type == FL_JSON_ARRAY) {
        if (reader->seen_lists & BIT(reader->list))
            return fl_fail(err, FL_ERR_CORRUPT, "it has \"%s\" twice", name);
        reader->seen_lists |= BIT(reader->list);
    } else if (event->depth == ITEM_DEPTH && event->type == FL_JSON_OBJECT) {
        reader->item = (fl_coco_item){.shape = reader->found.shapes.size,
                                      .points = reader->found.number_count};
        reader->texts.count = 0;
    } else if (event->depth == ITEM_DEPTH && event->type == FL_JSON_OBJECT_END) {
        if (reader->found.shapes.is_out_of_memory)
            return fl_fail_memory(err);
        FL_TRY(check_item(reader, event->end_offset, err));
        return add_item(reader) ? FL_OK : fl_fail_memory(err);
    } else if (event->depth != LIST_DEPTH || event->type != FL_JSON_ARRAY_END) {
        return fl_fail(err, FL_ERR_CORRUPT, "\"%s\" is no list of objects, near byte %" PRIu64,
                       name, event->end_offset);
    }
    return FL_OK;
}

static fl_status handle(void *user, const fl_json_event *event, fl_error *err) {
    fl_coco_reader *reader = user;
    reader->event_end = event->end_offset;
    if (event->depth >= MEMBER_DEPTH)
        return reader->list ? read_member(reader, event, err) : FL_OK;
    if (event->depth == 0)
        return event->type == FL_JSON_OBJECT || event->type == FL_JSON_OBJECT_END
                   ? FL_OK
                   : fl_fail(err, FL_ERR_CORRUPT,
                             "it is no object with \"images\" and \"annotations\"; is it a list "
                             "of results?");
    if (event->depth == LIST_DEPTH && event->type == FL_JSON_KEY) {
        reader->list = find_word(list_names, FL_COUNT(list_names), event->text);
        return FL_OK;
    }
    return reader->list ? read_list(reader, event, err) : FL_OK;
}

fl_status fl_coco_reader_feed(fl_coco_reader *reader, fl_bytes piece, fl_error *err) {
    fl_slice text = fl_as_slice(piece);
    if (!reader->parser) {
        FL_TRY(fl_refuse_pointer(piece, err));
        if (fl_starts_as_wide_text(piece))
            return fl_fail(err, FL_ERR_CORRUPT, "it is UTF-16; save it as UTF-8");
        if (fl_starts_with(text, "PK") || fl_starts_with(text, "\x1f\x8b"))
            return fl_fail(err, FL_ERR_CORRUPT, "it is compressed; unpack it first");
        fl_take_prefix(&text, FL_UTF8_BOM);
        FL_TRY(fl_json_open(&reader->arena, handle, reader, &reader->parser, err));
    }
    FL_TRY(fl_json_feed(reader->parser, text, err));
    reader->fed_bytes += text.size;
    if (reader->fed_bytes > reader->event_end + MOST_VALUE_BYTES)
        return fl_fail(err, FL_ERR_LIMIT,
                       "the value after byte %" PRIu64 " is longer than the limit of %d bytes",
                       reader->event_end, MOST_VALUE_BYTES);
    return FL_OK;
}

fl_status fl_coco_reader_finish(fl_coco_reader *reader, fl_coco_index *out, fl_error *err) {
    if (!reader->parser)
        return fl_fail(err, FL_ERR_CORRUPT, "it is empty");
    FL_TRY(fl_json_finish(reader->parser, err));
    if (!reader->found.image_count)
        return fl_fail(err, FL_ERR_CORRUPT, "it lists no \"images\"");
    const fl_coco_found *found = &reader->found;
    if (found->caption_count && found->caption_count < found->annotation_count)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "%zu of its %zu annotations have a caption and no category_id; keep "
                       "captions and boxes in two files",
                       found->caption_count, found->annotation_count);
    if (!found->caption_count && found->empty_count &&
        found->empty_count == found->annotation_count)
        return fl_fail(err, FL_ERR_CORRUPT, "no annotation has a bbox of four finite numbers");
    return fl_coco_assemble(&reader->found, &reader->arena, out, err);
}

void fl_coco_reader_free(fl_coco_reader *reader) {
    fl_coco_found_free(&reader->found);
    fl_strings_free(&reader->texts);
    fl_arena_free(&reader->arena);
}
