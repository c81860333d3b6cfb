/* Any text as a saved state: it is refused, or it is a place that the loader can go on from. */
#include "base/memory.h"
#include "engine/state.h"
#include "engine/stream/marks.h"

#include <stdlib.h>
#include <string.h>

static void check_state(const char *json, bool has_fixed_steps, bool is_stream) {
    const fl_state own = {.seed = 1,
                          .fingerprint = 2,
                          .length = 10,
                          .has_fixed_steps = has_fixed_steps,
                          .is_stream = is_stream,
                          .world_size = 2};
    fl_state state, again;
    if (fl_state_read(json, &own, &state, &(fl_error){0}) != FL_OK)
        return;
    char written[FL_STATE_CAPACITY];
    fl_text text = fl_text_over(written, sizeof written);
    fl_state_begin(&state, &text);
    fl_state_end(&state, &text);
    if (text.length >= sizeof written || fl_state_read(written, &own, &again, NULL) != FL_OK ||
        !fl_same_point(again.cursor, state.cursor))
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

static void check_mark(const char *text) {
    fl_mark mark;
    fl_marks marks = {0};
    if (!fl_mark_read(fl_slice_of(text), &mark))
        return;
    fl_marks_add(&marks, &mark);
    fl_mark found = fl_marks_find(&marks, mark.lap, mark.place + 1);
    if (memcmp(&found, &mark, sizeof mark) != 0)
        abort();
    fl_marks_free(&marks);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *json = fl_alloc_zeroed(size + 1, 1);
    memcpy(json, data, size);
    for (int kind = 0; kind < 4; kind++)
        check_state(json, kind & 1, kind & 2);
    check_mark(json);
    fl_free(json);
    return 0;
}
