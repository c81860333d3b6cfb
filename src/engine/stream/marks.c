#include "engine/stream/marks.h"

#include "order/schedule.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_MARKS = 1024,
    MOST_NUMBERS = offsetof(fl_mark, block_hash) / sizeof(int64_t)
};

/* A mark is kept as the numbers that it uses, of which the first two are its lap and its place,
 * and then its block's hash. */
static size_t used_numbers(int64_t open_shards) {
    return (offsetof(fl_mark, shards) + (size_t)open_shards * sizeof(fl_open_shard)) /
           sizeof(int64_t);
}

static int64_t *hash_of(int64_t *item) {
    return item + used_numbers(item[offsetof(fl_mark, count) / sizeof *item]);
}

static size_t count_before(const fl_marks *marks, int64_t lap, int64_t place) {
    size_t count = marks->count;
    while (count && (marks->items[count - 1][0] > lap ||
                     (marks->items[count - 1][0] == lap && marks->items[count - 1][1] >= place)))
        count--;
    return count;
}

/* Drops every second mark of the half that is farther from `index`. */
static void thin_out(fl_marks *marks, size_t index) {
    size_t kept = 0;
    for (size_t i = 0; i < marks->count; i++) {
        size_t distance = i > index ? i - index : index - i;
        if (i % 2 && distance >= marks->count / 4)
            fl_free(marks->items[i]);
        else
            marks->items[kept++] = marks->items[i];
    }
    marks->count = kept;
}

bool fl_marks_add(fl_marks *marks, const fl_mark *mark) {
    if (marks->count == MOST_MARKS)
        thin_out(marks, count_before(marks, mark->lap, mark->place));
    size_t index = count_before(marks, mark->lap, mark->place);
    if (index < marks->count && marks->items[index][0] == mark->lap &&
        marks->items[index][1] == mark->place) {
        int64_t *known = hash_of(marks->items[index]);
        if (!*known)
            *known = (int64_t)mark->block_hash;
        return !mark->block_hash || *known == (int64_t)mark->block_hash;
    }
    if (!fl_reserve(&marks->items, &marks->capacity, marks->count + 1, sizeof *marks->items))
        return true;
    int64_t *copy = fl_clone(mark, used_numbers(mark->count) + 1, sizeof(int64_t));
    if (!copy)
        return true;
    *hash_of(copy) = (int64_t)mark->block_hash;
    memmove(marks->items + index + 1, marks->items + index,
            (marks->count++ - index) * sizeof *marks->items);
    marks->items[index] = copy;
    return true;
}

void fl_marks_forget(fl_marks *marks, int64_t lap) {
    size_t kept = 0;
    for (size_t i = 0; i < marks->count; i++) {
        if (marks->items[i][0] == lap)
            fl_free(marks->items[i]);
        else
            marks->items[kept++] = marks->items[i];
    }
    marks->count = kept;
}

fl_mark fl_marks_find(const fl_marks *marks, int64_t lap, int64_t place) {
    fl_mark mark = {.lap = lap, .cycle = lap};
    size_t count = count_before(marks, lap, place);
    if (count && marks->items[count - 1][0] == lap) {
        memcpy(&mark, marks->items[count - 1], used_numbers(0) * sizeof(int64_t));
        memcpy(&mark, marks->items[count - 1], used_numbers(mark.count) * sizeof(int64_t));
        mark.block_hash = (uint64_t)*hash_of(marks->items[count - 1]);
    }
    return mark;
}

void fl_marks_free(fl_marks *marks) {
    for (size_t i = 0; i < marks->count; i++)
        fl_free(marks->items[i]);
    fl_free(marks->items);
    *marks = (fl_marks){0};
}

void fl_mark_write(const fl_mark *mark, fl_text *text) {
    int64_t numbers[MOST_NUMBERS];
    memcpy(numbers, mark, sizeof numbers);
    for (size_t i = 0; i < used_numbers(mark->count); i++)
        fl_text_add(text, "%s%" PRId64, i ? "," : "", numbers[i]);
}

bool fl_mark_read(fl_slice text, fl_mark *mark) {
    int64_t numbers[MOST_NUMBERS] = {0};
    size_t last = 0;
    for (const char *c = text.data; c < text.data + text.size; c++) {
        if (*c == ',' && last + 1 < MOST_NUMBERS)
            last++;
        else if (*c >= '0' && *c <= '9' && numbers[last] < FL_MAX_POSITION / 10)
            numbers[last] = numbers[last] * 10 + (*c - '0');
        else
            return false;
    }
    memcpy(mark, numbers, sizeof numbers);
    mark->block_hash = 0;
    return mark->count <= FL_MAX_INTERLEAVE && last + 1 == used_numbers(mark->count) &&
           mark->turn <= mark->count && mark->ramp <= FL_MOST_RAMP &&
           mark->cycle_place <= mark->place;
}
