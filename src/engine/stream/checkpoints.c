#include "engine/stream/checkpoints.h"

#include "base/hash.h"
#include "order/schedule.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_CHECKPOINTS = 1024,
    MOST_NUMBERS = sizeof(fl_checkpoint) / sizeof(int64_t), /* of which the first is the hash */
    HEAD_NUMBERS = offsetof(fl_checkpoint, shards) / sizeof(int64_t),
    SHARD_NUMBERS = sizeof(fl_open_shard) / sizeof(int64_t),
    PLAIN_SHARD_NUMBERS = offsetof(fl_open_shard, next.source_number) / sizeof(int64_t),
    HASH_DIGITS = 16
};

static size_t used_numbers(const fl_checkpoint *each) {
    return HEAD_NUMBERS + (size_t)each->count * SHARD_NUMBERS;
}

static size_t count_before(const fl_checkpoints *all, int64_t sequence, int64_t place) {
    size_t count = all->count;
    for (; count; count--) {
        const fl_checkpoint *last = all->items[count - 1];
        if (last->sequence < sequence || (last->sequence == sequence && last->place < place))
            break;
    }
    return count;
}

/* Drops every second checkpoint of the half that is farther from `index`. */
static void thin_out(fl_checkpoints *all, size_t index) {
    size_t kept = 0;
    for (size_t i = 0; i < all->count; i++) {
        size_t distance = i > index ? i - index : index - i;
        if (i % 2 && distance >= all->count / 4)
            fl_free(all->items[i]);
        else
            all->items[kept++] = all->items[i];
    }
    all->count = kept;
}

bool fl_checkpoints_add(fl_checkpoints *all, const fl_checkpoint *added) {
    if (all->count == MOST_CHECKPOINTS)
        thin_out(all, count_before(all, added->sequence, added->place));
    size_t index = count_before(all, added->sequence, added->place);
    fl_checkpoint *known = index < all->count ? all->items[index] : NULL;
    if (known && known->sequence == added->sequence && known->place == added->place) {
        if (!known->block_hash)
            known->block_hash = added->block_hash;
        return !added->block_hash || known->block_hash == added->block_hash;
    }
    if (!fl_reserve(&all->items, &all->capacity, all->count + 1, sizeof(fl_checkpoint *)))
        return true;
    fl_checkpoint *copy = fl_clone(added, used_numbers(added), sizeof(int64_t));
    if (!copy)
        return true;
    memmove(all->items + index + 1, all->items + index,
            (all->count++ - index) * sizeof(fl_checkpoint *));
    all->items[index] = copy;
    return true;
}

void fl_checkpoints_forget(fl_checkpoints *all, int64_t sequence) {
    size_t kept = 0;
    for (size_t i = 0; i < all->count; i++) {
        if (all->items[i]->sequence == sequence)
            fl_free(all->items[i]);
        else
            all->items[kept++] = all->items[i];
    }
    all->count = kept;
}

fl_checkpoint fl_checkpoints_find(const fl_checkpoints *all, int64_t sequence, int64_t place) {
    fl_checkpoint found = {.sequence = sequence, .cycle = sequence};
    size_t count = count_before(all, sequence, place);
    const fl_checkpoint *last = count ? all->items[count - 1] : NULL;
    if (last && last->sequence == sequence)
        memcpy(&found, last, used_numbers(last) * sizeof(int64_t));
    return found;
}

void fl_checkpoints_free(fl_checkpoints *all) {
    for (size_t i = 0; i < all->count; i++)
        fl_free(all->items[i]);
    fl_free(all->items);
    *all = (fl_checkpoints){0};
}

/* Gives the hash and then the numbers that a state holds, and returns their count. */
static size_t list_numbers(const fl_checkpoint *each, int64_t *numbers) {
    size_t width = PLAIN_SHARD_NUMBERS, count = HEAD_NUMBERS;
    for (int64_t i = 0; i < each->count; i++)
        width = fl_place_is_derived(&each->shards[i].next) ? SHARD_NUMBERS : width;
    memcpy(numbers, each, HEAD_NUMBERS * sizeof *numbers);
    for (int64_t i = 0; i < each->count; i++, count += width)
        memcpy(numbers + count, &each->shards[i], width * sizeof *numbers);
    return count;
}

static uint64_t add_to_checksum(uint64_t checksum, const fl_checkpoint *each) {
    int64_t numbers[MOST_NUMBERS];
    size_t count = list_numbers(each, numbers);
    return fl_hash_bytes(checksum, numbers + 1, (count - 1) * sizeof *numbers);
}

void fl_checkpoints_write(const fl_checkpoint *each, size_t part_count, fl_text *json) {
    uint64_t checksum = 0;
    fl_text_add(json, ", \"marks\": \"");
    for (size_t part = 0; part < part_count; part++) {
        int64_t numbers[MOST_NUMBERS];
        for (size_t i = 1, count = list_numbers(&each[part], numbers); i < count; i++)
            fl_text_add(json, "%" PRId64 "%c", numbers[i], i + 1 < count ? ',' : ';');
        checksum = add_to_checksum(checksum, &each[part]);
    }
    fl_text_add(json, "%016" PRIx64 "\", \"blocks\": \"", checksum);
    for (size_t part = 0; part < part_count; part++)
        fl_text_add(json, "%016" PRIx64, each[part].block_hash);
    fl_text_add(json, "\"");
}

/* False if the text is no checkpoint that could have been written. */
static bool parse_numbers(const char *text, const char *end, fl_checkpoint *out) {
    int64_t numbers[MOST_NUMBERS] = {0};
    size_t last = 1;
    for (const char *c = text; c < end; c++) {
        if (*c == ',' && last + 1 < MOST_NUMBERS)
            last++;
        else if (*c >= '0' && *c <= '9' && numbers[last] < FL_MAX_POSITION / 10)
            numbers[last] = numbers[last] * 10 + (*c - '0');
        else
            return false;
    }
    *out = (fl_checkpoint){0};
    memcpy(out, numbers, HEAD_NUMBERS * sizeof *numbers);
    if (out->count > FL_MAX_INTERLEAVE)
        return false;
    size_t count = (size_t)out->count;
    size_t width = last + 1 == used_numbers(out) ? SHARD_NUMBERS : PLAIN_SHARD_NUMBERS;
    for (size_t i = 0; i < count; i++)
        memcpy(&out->shards[i], numbers + HEAD_NUMBERS + i * width, width * sizeof *numbers);
    return last + 1 == HEAD_NUMBERS + count * width && out->turn <= out->count &&
           out->earlier_blocks <= FL_MOST_EARLIER_BLOCKS && out->cycle_place <= out->place;
}

static bool parse_block_hash(fl_slice blocks, size_t part, uint64_t *out) {
    char digits[HASH_DIGITS + 1] = "";
    if (blocks.size < (part + 1) * HASH_DIGITS)
        return false;
    memcpy(digits, blocks.data + part * HASH_DIGITS, HASH_DIGITS);
    *out = strtoull(digits, NULL, 16);
    return strspn(digits, "0123456789abcdef") == HASH_DIGITS;
}

/* Whether the texts are whole. Unless `parts` is NULL, the checkpoints are added to it. */
static bool parse(fl_slice marks, fl_slice blocks, fl_checkpoints *parts, size_t part_count) {
    uint64_t checksum = 0;
    for (size_t i = 0; i < part_count; i++) {
        const char *end = memchr(marks.data, ';', marks.size);
        fl_checkpoint each;
        if (!end || !parse_numbers(marks.data, end, &each) ||
            (blocks.data && !parse_block_hash(blocks, i, &each.block_hash)))
            return false;
        marks = (fl_slice){end + 1, (size_t)(marks.data + marks.size - end - 1)};
        checksum = add_to_checksum(checksum, &each);
        if (parts) {
            fl_checkpoints_forget(&parts[i], each.sequence);
            fl_checkpoints_add(&parts[i], &each);
        }
    }
    char digits[HASH_DIGITS + 1];
    snprintf(digits, sizeof digits, "%016" PRIx64, checksum);
    return fl_slice_equals(marks, fl_slice_of(digits));
}

fl_status fl_checkpoints_read(fl_slice marks, fl_slice blocks, fl_checkpoints *parts,
                              size_t part_count, fl_error *err) {
    if (!marks.data || !parse(marks, blocks, NULL, part_count))
        return fl_fail(err, FL_ERR_STATE,
                       "the state is damaged: its 'marks' are not as they were saved");
    parse(marks, blocks, parts, part_count);
    return FL_OK;
}
