/* Any text as a saved state: it is refused, or it is a place that the loader can go on from. */
#include "base/memory.h"
#include "engine/state.h"

#include <stdlib.h>
#include <string.h>

static void check_state(const char *json, bool has_fixed_steps) {
    fl_state state = {
        .seed = 1, .fingerprint = 2, .length = 10, .has_fixed_steps = has_fixed_steps};
    if (fl_state_read(json, &state, &state.cursor, &(fl_error){0}) != FL_OK)
        return;
    char written[FL_STATE_CAPACITY];
    fl_cursor again, next;
    if (fl_state_write(&state, written, sizeof written, NULL) != FL_OK ||
        fl_state_read(written, &state, &again, NULL) != FL_OK ||
        memcmp(&again, &state.cursor, sizeof again) != 0)
        abort();

    fl_schedule schedule = {10, 3, false, 1, 2, FL_UNEVEN_PAD, has_fixed_steps ? 4 : 0};
    fl_job job;
    if (fl_schedule_step(&schedule, again, &job, &next) && (job.place < 0 || job.count > 3))
        abort();
    if (fl_schedule_epoch_start(&schedule, again, 7, &next) && next.origin < 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *json = fl_alloc_zeroed(size + 1, 1);
    memcpy(json, data, size);
    check_state(json, false);
    check_state(json, true);
    fl_free(json);
    return 0;
}
