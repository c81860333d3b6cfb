#include "codec/jpeg/crop.h"

#include "codec/jpeg/tasks.h"
#include "codec/jpeg/wide.h"

enum {
    /* A lane hands its blocks to the IDCT when it has this many, so that they stay in the cache. It
     * is a whole number of MCUs at every sampling. */
    BATCH_BLOCKS = 48,
    /* A block takes two steps or more, so a round that reaches a limit ends at most this many more.
     */
    OVERRUN_BLOCKS = FL_JPEG_ROUND_STEPS / 2,
    BLOCK_BYTES = 64 * sizeof(int16_t),
    BUFFER_BYTES = (BATCH_BLOCKS + OVERRUN_BLOCKS + 1) * BLOCK_BYTES,
    MOST_OPEN_MCUS = 4096, /* for which wide lanes may make the ring longer than usual */
};

uint32_t fl_jpeg_crop_end_bit(const fl_jpeg_frame *frame, fl_jpeg_entries entries,
                              fl_jpeg_cut cut) {
    fl_jpeg_window window = fl_jpeg_window_of(frame, cut);
    uint32_t entry = fl_jpeg_next_entry(frame, entries, window.bottom - 1, window.right);
    return entry * entries.spacing_mcus < frame->mcu_count ? entries.items[entry].bit : UINT32_MAX;
}

/* ---- Four lanes, each of which takes a row ---- */

typedef struct crop {
    fl_jpeg_lane lanes[FL_JPEG_LANES];
    fl_jpeg_task tasks[FL_JPEG_LANES];
    uint8_t *buffers[FL_JPEG_LANES];
    fl_jpeg_tasks *all;
    const fl_jpeg_huffman *huffman;
} crop;

/* Sets a lane to go from its task's last stop, or to rest. */
static void enter(crop *work, int i) {
    const fl_jpeg_task *task = &work->tasks[i];
    work->lanes[i] = fl_jpeg_is_task_done(task)
                         ? (fl_jpeg_lane){work->buffers[i], UINTPTR_MAX, 0, FL_JPEG_IDLE}
                         : (fl_jpeg_lane){.output = work->buffers[i], .bit = task->from.bit};
}

static inline bool decode_symbol(const crop *work, fl_jpeg_lane *lane) {
    uint16_t coefficient;
    if (!fl_jpeg_step_lane(work->huffman, work->all->stream, lane, &coefficient))
        return false;
    size_t slot = work->huffman->machine.states[lane->state].slot;
    memcpy(lane->output + sizeof coefficient * slot, &coefficient, sizeof coefficient);
    lane->output += fl_jpeg_has_ended_block(lane) ? BLOCK_BYTES : 0;
    return true;
}

static bool decode_carefully(const crop *work, fl_jpeg_lane *lane, const uint8_t *end) {
    fl_jpeg_lane at = *lane;
    while (at.output < end) {
        if (!decode_symbol(work, &at))
            return false;
    }
    *lane = at;
    return true;
}

/* Deals with whatever stopped a lane, until it can run again or its task is done. */
static bool attend(crop *work, int i) {
    fl_jpeg_lane *lane = &work->lanes[i];
    fl_jpeg_task *task = &work->tasks[i];
    uint8_t *buffer = work->buffers[i];
    uint32_t phases = work->all->frame->phases;
    while (!fl_jpeg_is_task_done(task)) {
        if (lane->bit > work->all->stream->size_bits)
            return false;
        if (fl_jpeg_is_stalled(lane) && !decode_symbol(work, lane))
            return false;
        /* The kernel stops short, and the careful way finds the exact end. */
        size_t blocks_left = (size_t)(task->stop_mcu - task->mcu) * phases;
        size_t limit_blocks = FL_MAX(blocks_left, OVERRUN_BLOCKS) - OVERRUN_BLOCKS;
        lane->limit = (uintptr_t)(buffer + FL_MIN(limit_blocks, BATCH_BLOCKS) * BLOCK_BYTES);
        if ((uintptr_t)lane->output < lane->limit)
            return true;
        if (limit_blocks < BATCH_BLOCKS) {
            if (!decode_carefully(work, lane, buffer + blocks_left * BLOCK_BYTES))
                return false;
            fl_jpeg_flush_task(work->all, task, (void *)buffer, task->stop_mcu - task->mcu);
            if (!fl_jpeg_pass_stop(work->all, task, lane->bit))
                return false;
            enter(work, i);
            continue;
        }
        fl_jpeg_flush_task(work->all, task, (void *)buffer, BATCH_BLOCKS / phases);
        uint8_t *overrun = buffer + BATCH_BLOCKS * BLOCK_BYTES;
        memcpy(buffer, overrun, BUFFER_BYTES - BATCH_BLOCKS * BLOCK_BYTES);
        memset(overrun, 0, BUFFER_BYTES - BATCH_BLOCKS * BLOCK_BYTES);
        lane->output -= BATCH_BLOCKS * BLOCK_BYTES;
    }
    return true;
}

/* Makes every lane ready to run, with a row if there is one. */
static bool attend_all(crop *work) {
    for (int i = 0; i < FL_JPEG_LANES; i++) {
        if (!attend(work, i))
            return false;
    }
    for (int i = 0; i < FL_JPEG_LANES; i++) {
        while (fl_jpeg_is_task_done(&work->tasks[i]) &&
               fl_jpeg_take_task(work->all, UINT32_MAX, &work->tasks[i])) {
            enter(work, i);
            if (!attend(work, i))
                return false;
        }
    }
    return true;
}

static bool decode_in_four_lanes(fl_jpeg_tasks *tasks, fl_jpeg_huffman *huffman,
                                 const fl_jpeg_kernels *kernels, fl_arena *arena) {
    fl_jpeg_prepare_to_decode(huffman);
    crop work = {.all = tasks, .huffman = huffman};
    for (int i = 0; i < FL_JPEG_LANES; i++) {
        work.buffers[i] = fl_arena_alloc(arena, BUFFER_BYTES, 1);
        if (!work.buffers[i])
            return false;
        memset(work.buffers[i], 0, BUFFER_BYTES);
        enter(&work, i);
    }
    while (attend_all(&work)) {
        if (fl_jpeg_are_tasks_done(tasks))
            return true;
        kernels->decode(&huffman->machine, tasks->stream->data, work.lanes, FL_JPEG_BURST_ROUNDS);
    }
    return false;
}

/* ---- Wide lanes, each of which takes a few MCUs ---- */

typedef struct wide_crop {
    fl_wide_lanes lanes;
    fl_jpeg_task tasks[FL_WIDE_LANES];
    fl_jpeg_tasks *all;
    const fl_wide_code *code;
    int16_t *blocks;
    uint32_t batch_mcus;
    uint32_t mcus_left; /* roughly, that no lane has yet */
    int zeroed_lanes;
} wide_crop;

static int16_t *blocks_of(const wide_crop *work, int i) {
    return work->blocks + (size_t)i * FL_WIDE_LANE_PLACES;
}

static uint32_t next_mcus(const wide_crop *work, const fl_jpeg_task *task) {
    return FL_MIN(task->stop_mcu - task->mcu, work->batch_mcus);
}

static bool begin_batch(wide_crop *work, int i, uint32_t bit) {
    fl_wide_lanes *lanes = &work->lanes;
    lanes->bit[i] = bit;
    lanes->place[i] = 0;
    lanes->end_place[i] = (uint16_t)(next_mcus(work, &work->tasks[i]) * work->code->mcu_places);
    return bit < work->all->stream->size_bits;
}

static bool attend_wide(wide_crop *work, int i) {
    fl_wide_lanes *lanes = &work->lanes;
    fl_jpeg_task *task = &work->tasks[i];
    if (lanes->place[i] < lanes->end_place[i]) {
        uint16_t coefficient;
        if (!fl_jpeg_step_wide_lane(work->all->frame, work->code, work->all->stream, lanes, i,
                                    &coefficient))
            return false;
        size_t target = lanes->place[i] - 1u;
        blocks_of(work, i)[target / 64 * 64 + fl_jpeg_zigzag_slots[target % 64]] =
            (int16_t)coefficient;
        return true;
    }
    fl_jpeg_flush_task(work->all, task, blocks_of(work, i), next_mcus(work, task));
    if (task->mcu < task->stop_mcu)
        return begin_batch(work, i, lanes->bit[i]);
    if (!fl_jpeg_pass_stop(work->all, task, lanes->bit[i]))
        return false;
    if (!fl_jpeg_is_task_done(task))
        return begin_batch(work, i, task->from.bit);
    lanes->busy &= ~(UINT32_C(1) << i);
    return true;
}

/* Tasks get shorter towards the end, so that the lanes finish together. */
static bool employ_idle_lanes(wide_crop *work) {
    while (~work->lanes.busy) {
        int i = __builtin_ctz(~work->lanes.busy);
        fl_jpeg_task *task = &work->tasks[i];
        if (!fl_jpeg_take_task(work->all,
                               FL_MIN(work->batch_mcus, 2 * work->mcus_left / FL_WIDE_LANES), task))
            break;
        work->mcus_left -= FL_MIN(work->mcus_left, task->end_mcu - task->mcu);
        if (i == work->zeroed_lanes)
            memset(blocks_of(work, work->zeroed_lanes++), 0, FL_WIDE_BLOCKS * BLOCK_BYTES);
        work->lanes.busy |= UINT32_C(1) << i;
        if (!begin_batch(work, i, task->from.bit))
            return false;
    }
    return true;
}

static bool decode_in_wide_lanes(fl_jpeg_tasks *tasks, const fl_wide_code *code,
                                 const fl_jpeg_kernels *kernels, fl_arena *arena) {
    fl_jpeg_window window = tasks->window;
    wide_crop work = {
        .all = tasks,
        .code = code,
        .blocks = fl_arena_alloc(arena, FL_WIDE_LANES * FL_WIDE_LANE_PLACES, sizeof *work.blocks),
        .batch_mcus = FL_WIDE_BLOCKS / tasks->frame->phases,
        .mcus_left = (window.right - window.left + tasks->entries.spacing_mcus - 1) *
                     (window.bottom - window.top)};
    for (int i = 0; i < FL_WIDE_LANES; i++)
        work.lanes.end_bit[i] = tasks->stream->size_bits;
    while (work.blocks && employ_idle_lanes(&work)) {
        if (fl_jpeg_are_tasks_done(tasks))
            return true;
        uint32_t due = kernels->decode_wide(code, tasks->stream->data, &work.lanes, work.blocks);
        for (; due; due &= due - 1) {
            if (!attend_wide(&work, __builtin_ctz(due)))
                return false;
        }
    }
    return false;
}

/* Enough for a few more tasks than there are lanes. More would crowd the cache. */
static uint32_t count_wide_open_rows(const fl_jpeg_tasks *tasks) {
    fl_jpeg_window window = tasks->window;
    uint32_t task_mcus = FL_MAX(FL_WIDE_BLOCKS / tasks->frame->phases, tasks->entries.spacing_mcus);
    uint32_t row_tasks = (window.right - window.left - 1) / task_mcus + 1;
    uint32_t wanted = FL_MIN(FL_WIDE_LANES * 5 / 4 / row_tasks, window.bottom - window.top),
             rows = 3;
    uint32_t most = FL_MAX(MOST_OPEN_MCUS / (window.right - window.left), FL_JPEG_OPEN_ROWS);
    while (rows < wanted && 2 * rows + 1 <= FL_MIN(most, FL_JPEG_MOST_OPEN_ROWS))
        rows = 2 * rows + 1;
    return rows;
}

bool fl_jpeg_decode_crop(fl_jpeg_huffman *huffman, const fl_jpeg_stream *stream,
                         fl_jpeg_entries entries, fl_jpeg_cut cut, fl_strip_sink sink,
                         const fl_jpeg_kernels *kernels, fl_arena *arena) {
    const fl_jpeg_frame *frame = huffman->frame;
    fl_jpeg_window window = fl_jpeg_window_of(frame, cut);
    bool has_work_for_all =
        (window.right - window.left) * (window.bottom - window.top) >= FL_WIDE_LANES;
    const fl_wide_code *code =
        kernels->decode_wide && has_work_for_all ? fl_jpeg_wide_code(huffman) : NULL;
    fl_jpeg_tasks tasks = {.frame = frame, .stream = stream, .entries = entries, .window = window};
    tasks.open_rows = code ? count_wide_open_rows(&tasks) : FL_JPEG_OPEN_ROWS;
    tasks.planes = fl_jpeg_planes_create_open(frame, cut, tasks.open_rows, sink, kernels, arena);
    if (!tasks.planes)
        return false;
    fl_jpeg_begin_tasks(&tasks);
    return code ? decode_in_wide_lanes(&tasks, code, kernels, arena)
                : decode_in_four_lanes(&tasks, huffman, kernels, arena);
}
