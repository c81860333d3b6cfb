/* Any text as a saved state: it is refused, or it is a place that the loader can go on from. */
#include "base/hash.h"
#include "base/memory.h"
#include "engine/jobs/state.h"
#include "engine/stream/checkpoints.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void check_state(const char *json, bool has_fixed_steps, bool is_stream) {
    const fl_state own = {.seed = 1,
                          .fingerprint = 2,
                          .length = 10,
                          .has_fixed_steps = has_fixed_steps,
                          .world_size = is_stream ? 2 : 0};
    fl_state state, again;
    if (fl_state_read(json, &own, &state, &(fl_error){0}) != FL_OK)
        return;
    char written[FL_STATE_CAPACITY];
    fl_text text = fl_text_over(written, sizeof written);
    fl_state_write(&state, &text);
    fl_text_add(&text, "}");
    if (text.length >= sizeof written || fl_state_read(written, &own, &again, NULL) != FL_OK ||
        !fl_cursor_equals(again.cursor, state.cursor))
        abort();

    fl_schedule schedule = {is_stream ? FL_MAX_POSITION : 10, 3,         false, 1, 2, FL_UNEVEN_PAD,
                            has_fixed_steps ? 4 : 0,          !is_stream};
    fl_job job;
    fl_cursor next;
    if (fl_schedule_step(&schedule, again.cursor, &job, &next) && (job.place < 0 || job.count > 3))
        abort();
    if (fl_schedule_epoch_start(&schedule, again.cursor, 7, &next) && next.origin < 0)
        abort();
}

/* The text stands for one checkpoint's numbers, and gets the checksum that they need. */
static void check_checkpoint(const char *text) {
    int64_t numbers[sizeof(fl_checkpoint) / sizeof(int64_t)] = {0};
    size_t count = 0;
    for (const char *next = text; next && count < FL_COUNT(numbers); next = strchr(next, ','))
        numbers[count++] = strtoll(next += *next == ',', NULL, 10);
    char marks[8192], json[8192];
    fl_text written = fl_text_over(marks, sizeof marks);
    fl_text_add(&written, "%s;%016" PRIx64, text,
                fl_hash_bytes(0, numbers, count * sizeof *numbers));
    fl_checkpoints all = {0};
    if (fl_checkpoints_read(fl_slice_of(marks), (fl_slice){0}, &all, 1, NULL) != FL_OK)
        return;
    fl_checkpoint found = fl_checkpoints_find(&all, numbers[0], numbers[1] + 1);
    written = fl_text_over(json, sizeof json);
    fl_checkpoints_write(&found, 1, &written);
    if (!strstr(json, strrchr(marks, ';')))
        abort();
    fl_checkpoints_free(&all);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *json = fl_alloc_zeroed(size + 1, 1);
    memcpy(json, data, size);
    for (int kind = 0; kind < 4; kind++)
        check_state(json, kind & 1, kind & 2);
    check_checkpoint(json);
    fl_free(json);
    return 0;
}
