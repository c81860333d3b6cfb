#include "sources/columnar/snappy.h"

#include "sources/varint.h"

#include <string.h>

enum {
    MOST_TAG_BYTES = 5,
    READ_BYTES = 256 << 10
};

typedef struct element {
    uint64_t length;
    uint64_t distance; /* of a copy; 0 for a literal, whose bytes follow */
} element;

/* Takes a tag and its extra bytes. False if they are cut short, or name no earlier byte. */
static bool take_element(fl_bytes *rest, element *out) {
    if (!rest->size)
        return false;
    uint64_t kind = rest->data[0] & 3, high = rest->data[0] >> 2, number = 0;
    size_t extra_bytes = kind ? (size_t)1 << (kind - 1) : high < 60 ? 0 : high - 59;
    if (extra_bytes >= rest->size)
        return false;
    for (size_t i = 0; i < extra_bytes; i++)
        number |= (uint64_t)rest->data[1 + i] << (8 * i);
    *rest = (fl_bytes){rest->data + 1 + extra_bytes, rest->size - 1 - extra_bytes};
    if (kind == 0)
        *out = (element){(extra_bytes ? number : high) + 1, 0};
    else if (kind == 1)
        *out = (element){(high & 7) + 4, (high >> 3) << 8 | number};
    else
        *out = (element){high + 1, number};
    return kind == 0 || out->distance;
}

static fl_status fail_damaged(fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT, "the Snappy data of a page is damaged");
}

/* At least `size_bytes` of what is left of the stream, or all of that. */
static fl_status look(fl_snappy_walk *walk, size_t size_bytes, fl_bytes *out, fl_error *err) {
    uint64_t left_bytes = walk->in_end - walk->at.in;
    if (!left_bytes)
        return fail_damaged(err);
    FL_TRY(fl_page_input_look(walk->input, walk->at.in, FL_MIN(size_bytes, left_bytes), READ_BYTES,
                              out, err));
    out->size = FL_MIN(out->size, left_bytes);
    return FL_OK;
}

static fl_status note_entry(fl_snappy_walk *walk, fl_error *err) {
    if (walk->copy_left)
        return FL_OK;
    if (!fl_reserve(&walk->entries, &walk->entry_capacity, walk->entry_count + 1,
                    sizeof *walk->entries))
        return fl_fail_memory(err);
    walk->entries[walk->entry_count++] = walk->at;
    return FL_OK;
}

fl_status fl_snappy_start(fl_snappy_walk *walk, fl_page_input *input, uint64_t offset,
                          uint64_t stored_bytes, uint64_t expanded_bytes, fl_error *err) {
    walk->input = input;
    walk->at = (fl_snappy_point){.in = offset};
    walk->in_end = offset + stored_bytes;
    walk->copy_left = walk->entry_count = 0;
    fl_bytes bytes;
    FL_TRY(look(walk, MOST_TAG_BYTES, &bytes, err));
    const uint8_t *start = bytes.data;
    if (!fl_take_varint(&bytes, MOST_TAG_BYTES, &walk->out_end) || walk->out_end != expanded_bytes)
        return fail_damaged(err);
    walk->at.in += (uint64_t)(bytes.data - start);
    return note_entry(walk, err);
}

static fl_status start_element(fl_snappy_walk *walk, fl_error *err) {
    fl_bytes bytes;
    element next;
    FL_TRY(look(walk, MOST_TAG_BYTES, &bytes, err));
    const uint8_t *start = bytes.data;
    if (!take_element(&bytes, &next) || next.distance > walk->at.out ||
        next.length > walk->out_end - walk->at.out)
        return fail_damaged(err);
    if (next.distance > FL_SNAPPY_HISTORY_BYTES)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "a copy reaches further back than is usual");
    walk->at.in += (uint64_t)(bytes.data - start);
    *(next.distance ? &walk->copy_left : &walk->at.literal_left) = next.length;
    walk->copy_distance = next.distance;
    /* The first entry is the stream's start, which always stays. */
    while (walk->entries[walk->entry_count - 1].out > walk->at.out - next.distance)
        walk->entry_count--;
    return FL_OK;
}

/* Makes up to `most_bytes` of the element at hand, where the history goes on without wrapping. */
static fl_status produce(fl_snappy_walk *walk, size_t most_bytes, size_t *made_bytes,
                         fl_error *err) {
    size_t at = walk->at.out % FL_SNAPPY_HISTORY_BYTES;
    if (walk->copy_left) {
        *made_bytes = FL_MIN(most_bytes, walk->copy_left);
        for (size_t i = at; i < at + *made_bytes; i++)
            walk->history[i] = walk->history[(i - walk->copy_distance) % FL_SNAPPY_HISTORY_BYTES];
        walk->copy_left -= *made_bytes;
        return FL_OK;
    }
    fl_bytes bytes;
    FL_TRY(look(walk, 1, &bytes, err));
    *made_bytes = FL_MIN(FL_MIN(most_bytes, walk->at.literal_left), bytes.size);
    memcpy(walk->history + at, bytes.data, *made_bytes);
    walk->at.in += *made_bytes;
    walk->at.literal_left -= *made_bytes;
    return FL_OK;
}

fl_status fl_snappy_take(fl_snappy_walk *walk, uint64_t size_bytes, uint8_t *into, fl_error *err) {
    if (size_bytes > walk->out_end - walk->at.out)
        return fail_damaged(err);
    for (size_t done = 0, made_bytes; done < size_bytes; done += made_bytes) {
        if (!walk->copy_left && !walk->at.literal_left)
            FL_TRY(start_element(walk, err));
        size_t at = walk->at.out % FL_SNAPPY_HISTORY_BYTES;
        FL_TRY(produce(walk, FL_MIN(size_bytes - done, FL_SNAPPY_HISTORY_BYTES - at), &made_bytes,
                       err));
        if (into)
            memcpy(into + done, walk->history + at, made_bytes);
        walk->at.out += made_bytes;
        if (at + made_bytes == FL_SNAPPY_HISTORY_BYTES)
            FL_TRY(note_entry(walk, err));
    }
    return FL_OK;
}

fl_status fl_snappy_pass(fl_snappy_walk *walk, uint64_t size_bytes, fl_snappy_point *entry,
                         fl_error *err) {
    uint64_t start = walk->at.out;
    FL_TRY(note_entry(walk, err));
    FL_TRY(fl_snappy_take(walk, size_bytes, NULL, err));
    const fl_snappy_point *found = &walk->entries[walk->entry_count - 1];
    while (found->out > start)
        found--;
    *entry = *found;
    return FL_OK;
}

bool fl_snappy_decode_from(fl_bytes stored, uint64_t literal_left, uint8_t *into,
                           size_t size_bytes) {
    element next = {literal_left, 0};
    for (size_t done = 0; done < size_bytes; done += next.length) {
        if ((done || !literal_left) && !take_element(&stored, &next))
            return false;
        next.length = FL_MIN(next.length, size_bytes - done);
        if (next.distance ? next.distance > done : next.length > stored.size)
            return false;
        for (size_t i = done; next.distance && i < done + next.length; i++)
            into[i] = into[i - next.distance];
        if (!next.distance) {
            memcpy(into + done, stored.data, next.length);
            stored = (fl_bytes){stored.data + next.length, stored.size - next.length};
        }
    }
    return true;
}
