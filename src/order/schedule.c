#include "order/schedule.h"

bool fl_cursor_equals(fl_cursor a, fl_cursor b) {
    return a.epoch == b.epoch && a.step == b.step && a.position == b.position &&
           a.origin == b.origin;
}

/* How many ranks come before this one in the step at `at`, and in every later one of its epoch. */
static int64_t turn_of_rank(const fl_schedule *schedule, fl_cursor at) {
    if (!schedule->takes_turns)
        return schedule->rank;
    int64_t ranks = schedule->world_size, cycle = schedule->steps_per_epoch ? 0 : at.epoch;
    int64_t first = (cycle % ranks * (schedule->length % ranks) + at.origin + at.position) % ranks;
    return (schedule->rank - first + ranks) % ranks;
}

static int64_t step_samples(const fl_schedule *schedule) {
    return schedule->batch_size * schedule->world_size;
}

/* The samples that the ranks share in a last, short step. */
static int64_t tail_samples(const fl_schedule *schedule, int64_t position) {
    int64_t tail = schedule->drop_last ? 0 : (schedule->length - position) % step_samples(schedule);
    return schedule->uneven == FL_UNEVEN_DROP ? tail - tail % schedule->world_size : tail;
}

static int64_t whole_steps_left(const fl_schedule *schedule, fl_cursor at) {
    if (schedule->steps_per_epoch)
        return FL_MAX(schedule->steps_per_epoch - at.step, 0);
    return (schedule->length - at.position) / step_samples(schedule);
}

int64_t fl_schedule_steps_left(const fl_schedule *schedule, fl_cursor at) {
    if (at.is_end)
        return 0;
    int64_t tail = schedule->steps_per_epoch ? 0 : tail_samples(schedule, at.position);
    int64_t needed = schedule->uneven == FL_UNEVEN_EXACT ? turn_of_rank(schedule, at) + 1 : 1;
    return whole_steps_left(schedule, at) + (tail >= needed);
}

bool fl_schedule_is_over(const fl_schedule *schedule, fl_cursor at) {
    return fl_schedule_steps_left(schedule, at) == 0;
}

bool fl_schedule_is_over_for_all(const fl_schedule *schedule, fl_cursor at) {
    fl_schedule first = *schedule;
    first.rank = 0;
    first.takes_turns = false;
    return fl_schedule_is_over(&first, at);
}

bool fl_schedule_has_fillers(const fl_schedule *schedule, fl_cursor at) {
    int64_t tail = schedule->steps_per_epoch ? 0 : tail_samples(schedule, at.position);
    return schedule->uneven == FL_UNEVEN_PAD && tail > 0 && tail < schedule->world_size;
}

fl_cursor fl_schedule_next_epoch(const fl_schedule *schedule, fl_cursor at) {
    fl_cursor next;
    return fl_schedule_epoch_start(schedule, at, at.epoch + 1, &next) ? next : at;
}

fl_cursor fl_schedule_roll_over(const fl_schedule *schedule, fl_cursor at) {
    return fl_schedule_is_over(schedule, at) ? fl_schedule_next_epoch(schedule, at) : at;
}

fl_cursor fl_schedule_skip(const fl_schedule *schedule, fl_cursor at, int64_t steps) {
    at.step += steps;
    at.position += steps * step_samples(schedule);
    return at;
}

fl_job fl_schedule_job_at(const fl_schedule *schedule, fl_cursor at, int64_t position) {
    return (fl_job){.epoch = at.epoch,
                    .position = position,
                    .cycle = schedule->steps_per_epoch ? 0 : at.epoch,
                    .place = at.origin + position,
                    .count = 1};
}

bool fl_schedule_step(const fl_schedule *schedule, fl_cursor at, fl_job *job, fl_cursor *next) {
    if (fl_schedule_is_over(schedule, at))
        return false;
    bool is_whole = whole_steps_left(schedule, at) > 0;
    int64_t shared = is_whole ? step_samples(schedule) : tail_samples(schedule, at.position);
    int64_t each = shared / schedule->world_size, odd = shared % schedule->world_size;
    int64_t rank = turn_of_rank(schedule, at), count = each + (rank < odd);

    /* A filler lies just past the epoch's end. */
    int64_t offset = count && !schedule->takes_turns ? rank * each + FL_MIN(rank, odd) : rank;
    *job = fl_schedule_job_at(schedule, at, at.position + offset);
    job->count = FL_MAX(count, 1);
    job->skip = schedule->takes_turns ? schedule->world_size - 1 : 0;
    job->is_filler = count == 0;

    /* What is dropped counts as passed, so the epoch stays over at any other batch size. */
    *next = fl_schedule_skip(schedule, at, 1);
    if (!schedule->steps_per_epoch && (!is_whole || (whole_steps_left(schedule, *next) == 0 &&
                                                     tail_samples(schedule, next->position) == 0)))
        next->position = schedule->length;
    return true;
}

bool fl_schedule_epoch_start(const fl_schedule *schedule, fl_cursor known, int64_t epoch,
                             fl_cursor *start) {
    *start = (fl_cursor){.epoch = epoch};
    if (epoch < 0 || epoch > FL_MAX_EPOCH)
        return false;
    if (!schedule->steps_per_epoch)
        return true;

    /* The known epoch may have begun at another batch size, so its end is worked out first. */
    int64_t origin = known.origin, epochs = epoch - known.epoch, samples;
    if (epochs > 0) {
        origin += fl_schedule_skip(schedule, known, whole_steps_left(schedule, known)).position;
        epochs--;
    }
    if (__builtin_mul_overflow(epochs, schedule->steps_per_epoch * step_samples(schedule),
                               &samples) ||
        samples > FL_MAX_POSITION - origin)
        return false;
    start->origin = FL_MAX(origin + samples, 0);
    return true;
}
