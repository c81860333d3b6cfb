#include "codec/jpeg/crop.h"

enum {
    /* A lane hands its blocks to the IDCT when it has this many, so that they stay in the cache. It
     * is a whole number of MCUs at every sampling. */
    BATCH_BLOCKS = 48,
    /* A block takes two steps or more, so a round that reaches a limit ends at most this many more.
     */
    OVERRUN_BLOCKS = FL_JPEG_ROUND_STEPS / 2,
    BLOCK_BYTES = 64 * sizeof(int16_t),
    BUFFER_BYTES = (BATCH_BLOCKS + OVERRUN_BLOCKS + 1) * BLOCK_BYTES,
};

/* A lane's work: the MCUs from one entry to another that cover a row of the window. */
typedef struct task {
    uint8_t *buffer;
    bool is_busy;
    uint32_t row;
    uint32_t mcu;      /* the first in the buffer */
    uint32_t stop_mcu; /* the next restart or the end */
    uint32_t end_mcu;
    uint16_t dc[FL_JPEG_COMPONENTS];
} task;

typedef struct crop {
    fl_jpeg_lane lanes[FL_JPEG_LANES];
    task tasks[FL_JPEG_LANES];
    const fl_jpeg_frame *frame;
    const fl_jpeg_huffman *huffman;
    const fl_jpeg_stream *stream;
    fl_jpeg_entries entries;
    fl_jpeg_planes *planes;
    fl_jpeg_window window;
    uint32_t next_row;      /* to give to a lane */
    uint32_t complete_rows; /* the end of those that the planes were told of */
} crop;

/* The first MCU that has an entry at or after a place, or the end of the frame. */
static uint32_t next_entry_mcu(const fl_jpeg_frame *frame, fl_jpeg_entries entries, uint32_t row,
                               uint32_t column) {
    size_t mcu = fl_round_up(row * frame->mcus_across + column, entries.spacing_mcus);
    return (uint32_t)FL_MIN(mcu, frame->mcu_count);
}

uint32_t fl_jpeg_crop_end_bit(const fl_jpeg_frame *frame, fl_jpeg_entries entries,
                              fl_jpeg_cut cut) {
    fl_jpeg_window window = fl_jpeg_window_of(frame, cut);
    uint32_t mcu = next_entry_mcu(frame, entries, window.bottom - 1, window.right);
    return mcu < frame->mcu_count ? entries.items[mcu / entries.spacing_mcus].bit : UINT32_MAX;
}

static void rest(crop *work, int i) {
    work->tasks[i].is_busy = false;
    work->lanes[i] = (fl_jpeg_lane){work->tasks[i].buffer, UINTPTR_MAX, 0, FL_JPEG_IDLE};
}

/* Sets a lane to go from `entry` to the next restart or to the end of its task. */
static void enter(crop *work, int i, fl_jpeg_entry entry) {
    task *job = &work->tasks[i];
    size_t restart_mcu = fl_round_up(job->mcu + 1, work->frame->interval_mcus);
    job->stop_mcu = (uint32_t)FL_MIN(restart_mcu, job->end_mcu);
    memcpy(job->dc, entry.dc, sizeof job->dc);
    work->lanes[i] = (fl_jpeg_lane){.output = job->buffer, .bit = entry.bit};
}

static void take_row(crop *work, int i) {
    task *job = &work->tasks[i];
    job->is_busy = true;
    job->row = work->next_row++;
    uint32_t first_mcu = job->row * work->frame->mcus_across + work->window.left;
    uint32_t entry = first_mcu / work->entries.spacing_mcus;
    job->mcu = entry * work->entries.spacing_mcus;
    job->end_mcu = next_entry_mcu(work->frame, work->entries, job->row, work->window.right);
    enter(work, i, work->entries.items[entry]);
}

static void predict_dc(const fl_jpeg_frame *frame, int16_t *blocks, uint32_t mcus, uint16_t *dc) {
    uint32_t luma_blocks = frame->luma_across * frame->luma_down;
    bool has_chroma = frame->component_count > 1;
    uint16_t luma = dc[0], cb = dc[1], cr = dc[2];
    for (uint32_t mcu = 0; mcu < mcus; mcu++) {
        for (uint32_t block = 0; block < luma_blocks; block++, blocks += 64)
            blocks[0] = (int16_t)(luma += blocks[0]);
        if (has_chroma) {
            blocks[0] = (int16_t)(cb += blocks[0]);
            blocks[64] = (int16_t)(cr += blocks[64]);
            blocks += 128;
        }
    }
    dc[0] = luma;
    dc[1] = cb;
    dc[2] = cr;
}

/* Hands on the first `mcus` of a lane's buffer, and leaves their blocks zeroed. */
static void flush(crop *work, task *job, uint32_t mcus) {
    const fl_jpeg_frame *frame = work->frame;
    size_t mcu_bytes = frame->phases * BLOCK_BYTES;
    predict_dc(frame, (void *)job->buffer, mcus, job->dc);
    uint32_t row_mcu = job->row * frame->mcus_across, end_mcu = job->mcu + mcus;
    uint32_t first = FL_MIN(FL_MAX(row_mcu + work->window.left, job->mcu), end_mcu);
    uint32_t end = FL_MIN(FL_MAX(row_mcu + work->window.right, job->mcu), end_mcu);
    if (first < end)
        fl_jpeg_planes_add(work->planes, job->row, first - row_mcu, end - first,
                           (void *)(job->buffer + (first - job->mcu) * mcu_bytes));
    if (first > job->mcu)
        memset(job->buffer, 0, (first - job->mcu) * mcu_bytes);
    if (end < end_mcu)
        memset(job->buffer + (end - job->mcu) * mcu_bytes, 0, (end_mcu - end) * mcu_bytes);
    job->mcu = end_mcu;
}

static inline bool decode_symbol(const crop *work, fl_jpeg_lane *lane) {
    uint16_t coefficient;
    if (!fl_jpeg_step_lane(work->huffman, work->stream, lane, &coefficient))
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

/* For a lane at its stop: checks that it is where it should be, and moves it on. */
static bool pass_stop(crop *work, int i) {
    const fl_jpeg_frame *frame = work->frame;
    task *job = &work->tasks[i];
    fl_jpeg_entry reached = {work->lanes[i].bit, {job->dc[0], job->dc[1], job->dc[2]}};
    if (job->mcu % frame->interval_mcus == 0 || job->mcu == frame->mcu_count) {
        uint32_t end_bit = work->stream->interval_ends[(job->mcu - 1) / frame->interval_mcus];
        if (!fl_jpeg_is_at_end(reached.bit, end_bit))
            return false;
        reached = (fl_jpeg_entry){.bit = end_bit};
    }
    if (job->mcu < job->end_mcu) {
        enter(work, i, reached);
        return true;
    }
    rest(work, i);
    if (job->mcu == frame->mcu_count)
        return true;
    const fl_jpeg_entry *next = &work->entries.items[job->mcu / work->entries.spacing_mcus];
    return next->bit == reached.bit && memcmp(next->dc, reached.dc, sizeof next->dc) == 0;
}

/* Deals with whatever stopped a lane, until it can run again or its task is done. */
static bool attend(crop *work, int i) {
    fl_jpeg_lane *lane = &work->lanes[i];
    task *job = &work->tasks[i];
    uint32_t phases = work->frame->phases;
    while (job->is_busy) {
        if (lane->bit > work->stream->size_bits)
            return false;
        if (fl_jpeg_is_stalled(lane) && !decode_symbol(work, lane))
            return false;
        /* The kernel stops short, and the careful way finds the exact end. */
        size_t blocks_left = (size_t)(job->stop_mcu - job->mcu) * phases;
        size_t limit_blocks = FL_MAX(blocks_left, OVERRUN_BLOCKS) - OVERRUN_BLOCKS;
        lane->limit = (uintptr_t)(job->buffer + FL_MIN(limit_blocks, BATCH_BLOCKS) * BLOCK_BYTES);
        if ((uintptr_t)lane->output < lane->limit)
            return true;
        if (limit_blocks < BATCH_BLOCKS) {
            if (!decode_carefully(work, lane, job->buffer + blocks_left * BLOCK_BYTES))
                return false;
            flush(work, job, job->stop_mcu - job->mcu);
            if (!pass_stop(work, i))
                return false;
            continue;
        }
        flush(work, job, BATCH_BLOCKS / phases);
        uint8_t *overrun = job->buffer + BATCH_BLOCKS * BLOCK_BYTES;
        memcpy(job->buffer, overrun, BUFFER_BYTES - BATCH_BLOCKS * BLOCK_BYTES);
        memset(overrun, 0, BUFFER_BYTES - BATCH_BLOCKS * BLOCK_BYTES);
        lane->output -= BATCH_BLOCKS * BLOCK_BYTES;
    }
    return true;
}

static void complete_rows(crop *work) {
    uint32_t end_row = work->next_row;
    for (int i = 0; i < FL_JPEG_LANES; i++) {
        if (work->tasks[i].is_busy)
            end_row = FL_MIN(end_row, work->tasks[i].row);
    }
    while (work->complete_rows < end_row)
        fl_jpeg_planes_complete(work->planes, work->complete_rows++);
}

/* Makes every lane ready to run, with a row if there is one. */
static bool attend_all(crop *work) {
    for (int i = 0; i < FL_JPEG_LANES; i++) {
        if (!attend(work, i))
            return false;
    }
    for (int i = 0; i < FL_JPEG_LANES; i++) {
        while (!work->tasks[i].is_busy) {
            complete_rows(work);
            if (work->next_row >=
                FL_MIN(work->window.bottom, work->complete_rows + FL_JPEG_OPEN_ROWS))
                break;
            take_row(work, i);
            if (!attend(work, i))
                return false;
        }
    }
    return true;
}

bool fl_jpeg_decode_crop(const fl_jpeg_huffman *huffman, const fl_jpeg_stream *stream,
                         fl_jpeg_entries entries, fl_jpeg_cut cut, fl_strip_sink sink,
                         const fl_jpeg_kernels *kernels, fl_arena *arena) {
    const fl_jpeg_frame *frame = huffman->frame;
    crop work = {.frame = frame,
                 .huffman = huffman,
                 .stream = stream,
                 .entries = entries,
                 .planes = fl_jpeg_planes_create(frame, cut, sink, kernels, arena),
                 .window = fl_jpeg_window_of(frame, cut)};
    if (!work.planes)
        return false;
    work.next_row = work.complete_rows = work.window.top;
    for (int i = 0; i < FL_JPEG_LANES; i++) {
        work.tasks[i].buffer = fl_arena_alloc(arena, BUFFER_BYTES, 1);
        if (!work.tasks[i].buffer)
            return false;
        memset(work.tasks[i].buffer, 0, BUFFER_BYTES);
        rest(&work, i);
    }
    while (attend_all(&work)) {
        if (work.complete_rows == work.window.bottom)
            return true;
        kernels->decode(&huffman->machine, stream->data, work.lanes, FL_JPEG_BURST_ROUNDS);
    }
    return false;
}
