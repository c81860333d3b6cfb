#include "sources/coco/labels.h"

#include "sources/coco/reader.h"
#include "sources/files/splits.h"

#include <string.h>

/* Raw ids have class names only while a list by id stays short. */
#define MOST_NAMED_ID 65535

static const char *name_of(const fl_coco_index *index, size_t category) {
    return index->names + index->categories[category].name;
}

static fl_coco_shown_id show_category(const fl_coco_index *index, size_t category) {
    int64_t id = index->categories[category].id;
    return fl_coco_show_id(id, fl_coco_id_text(index, id));
}

/* An id that is a text can be no label, so such categories count from 1. Texts sort first. */
static int32_t first_label_of(const fl_coco_index *index, int32_t asked) {
    bool has_texts = index->header->category_count && fl_coco_id_text(index, index->categories->id);
    return asked == FL_COCO_IDS && has_texts ? 1 : asked;
}

static int64_t label_of(const fl_coco_index *index, int32_t first_label, size_t category) {
    return first_label == FL_COCO_IDS ? index->categories[category].id
                                      : first_label + (int64_t)category;
}

static fl_status allocate_labels(fl_coco_labels *labels, const fl_coco_index *index,
                                 fl_error *err) {
    const fl_coco_header *header = index->header;
    if (header->unlisted_count)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "annotation %s: \"categories\" does not list its category_id, so it can "
                       "have no label but that id",
                       fl_coco_show_annotation(header->unlisted_id).text);
    labels->by_category = fl_arena_alloc(&labels->arena, header->category_count, sizeof(int64_t));
    return labels->by_category ? FL_OK : fl_fail_memory(err);
}

static fl_status label_by_name(fl_coco_labels *labels, const fl_coco_index *index, fl_error *err) {
    FL_TRY(allocate_labels(labels, index, err));
    const fl_string_set *given = &labels->given.set;
    for (size_t i = 0; i < index->header->category_count; i++) {
        labels->by_category[i] = fl_string_set_find(given, fl_slice_of(name_of(index, i)));
        if (labels->by_category[i] < 0 && index->categories[i].box_count)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "category %s, '%.200s', has boxes, but is not among the given classes",
                           show_category(index, i).text, name_of(index, i));
    }
    labels->count = given->strings.count;
    labels->names = (const char **)fl_arena_alloc(&labels->arena, labels->count, sizeof(char *));
    for (size_t i = 0; labels->names && i < labels->count; i++)
        labels->names[i] = fl_strings_get(&given->strings, i).data;
    return labels->names ? FL_OK : fl_fail_memory(err);
}

/* The names are copied, since the index may be the training set's. */
static fl_status name_labels(fl_coco_labels *labels, const fl_coco_index *index,
                             int32_t first_label, fl_error *err) {
    size_t count = index->header->category_count;
    int64_t last = count ? label_of(index, first_label, count - 1) : 0;
    if (!count ||
        (first_label == FL_COCO_IDS && (index->categories->id < 0 || last > MOST_NAMED_ID)))
        return FL_OK;
    labels->count = (size_t)last + 1;
    labels->names = (const char **)fl_arena_alloc(&labels->arena, labels->count, sizeof(char *));
    if (!labels->names)
        return fl_fail_memory(err);
    for (int64_t label = 0; label <= last; label++)
        labels->names[label] = label ? "N/A" : "__background__";
    for (size_t i = 0; i < count; i++) {
        const char *name = name_of(index, i);
        if (!(labels->names[label_of(index, first_label, i)] =
                  fl_arena_copy(&labels->arena, name, strlen(name))))
            return fl_fail_memory(err);
    }
    return FL_OK;
}

static fl_status label_by_position(fl_coco_labels *labels, const fl_coco_index *index,
                                   int32_t first_label, fl_error *err) {
    if (first_label != FL_COCO_IDS)
        FL_TRY(allocate_labels(labels, index, err));
    else if (index->header->unlisted_count)
        for (size_t box = 0; box < index->header->box_count; box++)
            if (fl_coco_id_text(index, index->category_ids[box]))
                return fl_fail(err, FL_ERR_CORRUPT,
                               "\"categories\" does not list the category_id '%.200s'",
                               fl_coco_id_text(index, index->category_ids[box]));
    for (size_t i = 0; labels->by_category && i < index->header->category_count; i++)
        labels->by_category[i] = label_of(index, first_label, i);
    return name_labels(labels, index, first_label, err);
}

/* ---- The training set ------------------------------------------------------------------------ */

typedef struct training_set {
    bool with_shapes; /* as its own dataset will ask, so that the two share a cached index */
    fl_progress *progress;
    fl_coco_index index;
    const char *shown;
} training_set;

static fl_status open_training_set(void *user, const char *uri, fl_error *err) {
    training_set *training = user;
    fl_coco_index_free(&training->index);
    fl_status status =
        fl_coco_index_open(uri, training->with_shapes, training->progress, &training->index, err);
    if (!training->with_shapes || (status != FL_ERR_CORRUPT && status != FL_ERR_LIMIT))
        return status;
    /* With a bad shape, it still serves for training on boxes. */
    fl_coco_index_free(&training->index);
    return fl_coco_index_open(uri, false, training->progress, &training->index, err);
}

/* The training set's category of the same name, or -1. Of several, it takes the one with the same
 * id, or else the one with the most boxes: Roboflow lists a class's group under the same name. */
static int64_t find_namesake(const fl_coco_index *training, const fl_coco_index *own,
                             size_t category) {
    const char *name = name_of(own, category);
    const fl_coco_category *same = fl_coco_find_category(training, own->categories[category].id);
    if (same && strcmp(training->names + same->name, name) == 0)
        return same - training->categories;
    int64_t found = -1;
    for (size_t i = 0; i < training->header->category_count; i++)
        if (strcmp(name_of(training, i), name) == 0 &&
            (found < 0 ||
             training->categories[i].box_count > training->categories[found].box_count))
            found = (int64_t)i;
    return found;
}

/* FL_END if the file's own labels and names stand. */
static fl_status follow(fl_coco_labels *labels, const fl_coco_index *index,
                        const training_set *training, int32_t asked, fl_error *err) {
    const fl_coco_index *other = &training->index;
    size_t count = index->header->category_count, shared = 0, unknown = count;
    int32_t own_first = first_label_of(index, asked), first = first_label_of(other, asked);
    int64_t *followed = fl_arena_alloc(&labels->arena, count, sizeof *followed);
    if (!followed)
        return fl_fail_memory(err);
    bool is_shifted = false;
    for (size_t i = 0; i < count; i++) {
        int64_t namesake = find_namesake(other, index, i), own = label_of(index, own_first, i);
        followed[i] = namesake < 0 ? -1 : label_of(other, first, (size_t)namesake);
        shared += namesake >= 0;
        if (namesake >= 0) {
            is_shifted |= followed[i] != own;
        } else if (index->categories[i].box_count) {
            unknown = i;
            is_shifted |= first == FL_COCO_IDS
                              ? fl_coco_find_category(other, own) != NULL
                              : own - first < (int64_t)other->header->category_count;
        }
    }
    if (!shared || (!is_shifted && shared < count))
        return FL_END;
    if (unknown < count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "category %s, '%.200s', is not among those of %s, so the two would number "
                       "their classes differently; " FL_UNKNOWN_CLASS_REMEDY,
                       show_category(index, unknown).text, name_of(index, unknown),
                       training->shown);
    if (!is_shifted) {
        FL_TRY(label_by_position(labels, index, own_first, err));
    } else {
        FL_TRY(allocate_labels(labels, index, err));
        labels->by_category = followed;
        labels->hash = fl_hash_bytes(0, followed, count * sizeof *followed);
    }
    return name_labels(labels, other, first, err);
}

fl_status fl_coco_labels_choose(fl_coco_labels *labels, const fl_coco_index *index, const char *uri,
                                const fl_coco_options *options, fl_progress *progress,
                                fl_error *err) {
    if (options->classes)
        return label_by_name(labels, index, err);
    training_set training = {.with_shapes = options->masks, .progress = progress};
    fl_status status = FL_OK;
    if (options->class_count != FL_OWN_CLASSES && index->header->category_count)
        status = fl_find_training_set(uri, open_training_set, &training, &labels->arena,
                                      &training.shown, err);
    if (status == FL_OK)
        status =
            training.shown ? follow(labels, index, &training, options->first_label, err) : FL_END;
    fl_coco_index_free(&training.index);
    if (status != FL_END)
        return status;
    return label_by_position(labels, index, first_label_of(index, options->first_label), err);
}

void fl_coco_labels_free(fl_coco_labels *labels) {
    fl_classes_free(&labels->given);
    fl_arena_free(&labels->arena);
}
