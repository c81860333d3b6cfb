#include "codec/jpeg/tasks.h"

static uint8_t *unfinished_in(fl_jpeg_tasks *tasks, uint32_t row) {
    return &tasks->unfinished[row % sizeof tasks->unfinished];
}

static void begin_row(fl_jpeg_tasks *tasks, uint32_t row) {
    const fl_jpeg_frame *frame = tasks->frame;
    tasks->next_row = row;
    tasks->next_entry =
        (row * frame->mcus_across + tasks->window.left) / tasks->entries.spacing_mcus;
    tasks->row_end_entry = fl_jpeg_next_entry(frame, tasks->entries, row, tasks->window.right);
}

void fl_jpeg_begin_tasks(fl_jpeg_tasks *tasks) {
    tasks->complete_rows = tasks->window.top;
    memset(tasks->unfinished, 0, sizeof tasks->unfinished);
    begin_row(tasks, tasks->window.top);
}

static void find_stop(const fl_jpeg_frame *frame, fl_jpeg_task *task) {
    uint32_t restart_mcu = (task->mcu / frame->interval_mcus + 1) * frame->interval_mcus;
    task->stop_mcu = FL_MIN(restart_mcu, task->end_mcu);
}

bool fl_jpeg_take_task(fl_jpeg_tasks *tasks, uint32_t most_mcus, fl_jpeg_task *task) {
    if (tasks->next_row >= FL_MIN(tasks->window.bottom, tasks->complete_rows + tasks->open_rows))
        return false;
    uint32_t spacing = tasks->entries.spacing_mcus, first = tasks->next_entry;
    tasks->next_entry += FL_MIN(FL_MAX(most_mcus / spacing, 1), tasks->row_end_entry - first);
    *task = (fl_jpeg_task){.row = tasks->next_row,
                           .mcu = first * spacing,
                           .end_mcu = FL_MIN(tasks->next_entry * spacing, tasks->frame->mcu_count),
                           .from = tasks->entries.items[first]};
    find_stop(tasks->frame, task);
    ++*unfinished_in(tasks, task->row);
    if (tasks->next_entry == tasks->row_end_entry)
        begin_row(tasks, task->row + 1);
    return true;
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

void fl_jpeg_flush_task(const fl_jpeg_tasks *tasks, fl_jpeg_task *task, int16_t *blocks,
                        uint32_t mcus) {
    const fl_jpeg_frame *frame = tasks->frame;
    size_t mcu_places = (size_t)frame->phases * 64, mcu_bytes = mcu_places * sizeof *blocks;
    predict_dc(frame, blocks, mcus, task->from.dc);
    uint32_t row_mcu = task->row * frame->mcus_across, end_mcu = task->mcu + mcus;
    uint32_t first = FL_MIN(FL_MAX(row_mcu + tasks->window.left, task->mcu), end_mcu);
    uint32_t end = FL_MIN(FL_MAX(row_mcu + tasks->window.right, task->mcu), end_mcu);
    if (first < end)
        fl_jpeg_planes_add(tasks->planes, task->row, first - row_mcu, end - first,
                           blocks + (first - task->mcu) * mcu_places);
    if (first > task->mcu)
        memset(blocks, 0, (first - task->mcu) * mcu_bytes);
    if (end < end_mcu)
        memset(blocks + (end - task->mcu) * mcu_places, 0, (end_mcu - end) * mcu_bytes);
    task->mcu = end_mcu;
}

static void finish(fl_jpeg_tasks *tasks, const fl_jpeg_task *task) {
    --*unfinished_in(tasks, task->row);
    while (tasks->complete_rows < tasks->next_row && !*unfinished_in(tasks, tasks->complete_rows))
        fl_jpeg_planes_complete(tasks->planes, tasks->complete_rows++);
}

bool fl_jpeg_pass_stop(fl_jpeg_tasks *tasks, fl_jpeg_task *task, uint32_t bit) {
    const fl_jpeg_frame *frame = tasks->frame;
    task->from.bit = bit;
    if (task->mcu % frame->interval_mcus == 0 || task->mcu == frame->mcu_count) {
        uint32_t end_bit = tasks->stream->interval_ends[(task->mcu - 1) / frame->interval_mcus];
        if (!fl_jpeg_is_at_end(bit, end_bit))
            return false;
        task->from = (fl_jpeg_entry){.bit = end_bit};
    }
    if (!fl_jpeg_is_task_done(task)) {
        find_stop(frame, task);
        return true;
    }
    if (task->mcu < frame->mcu_count) {
        const fl_jpeg_entry *next = &tasks->entries.items[task->mcu / tasks->entries.spacing_mcus];
        if (next->bit != task->from.bit || memcmp(next->dc, task->from.dc, sizeof next->dc) != 0)
            return false;
    }
    finish(tasks, task);
    return true;
}
