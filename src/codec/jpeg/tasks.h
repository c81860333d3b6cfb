/* Deals the MCUs under a crop out to lanes, hands their blocks to the planes, and checks that each
 * lane ends where the entry points say. */
#ifndef FL_CODEC_JPEG_TASKS_H
#define FL_CODEC_JPEG_TASKS_H

#include "codec/jpeg/entries.h"
#include "codec/jpeg/planes.h"
#include "codec/jpeg/stream.h"

/* A lane's work: the MCUs from one entry to another that cover all or part of a row of the window.
 * It is done when `mcu` is `end_mcu`, as in a zeroed one. */
typedef struct fl_jpeg_task {
    uint32_t row;
    uint32_t mcu;      /* the first that has not been flushed */
    uint32_t stop_mcu; /* the next restart or the end */
    uint32_t end_mcu;
    fl_jpeg_entry from; /* the bit after the last stop, and the predictors before `mcu` */
} fl_jpeg_task;

typedef struct fl_jpeg_tasks {
    const fl_jpeg_frame *frame;
    const fl_jpeg_stream *stream;
    fl_jpeg_entries entries;
    fl_jpeg_planes *planes;
    fl_jpeg_window window;
    uint32_t open_rows;

    uint32_t next_row, next_entry, row_end_entry;
    uint32_t complete_rows; /* the end of those that the planes were told of */
    uint8_t unfinished[FL_JPEG_MOST_OPEN_ROWS + 1]; /* tasks, by row */
} fl_jpeg_tasks;

/* The first entry at or after a place, which may be one past the last. */
static inline uint32_t fl_jpeg_next_entry(const fl_jpeg_frame *frame, fl_jpeg_entries entries,
                                          uint32_t row, uint32_t column) {
    return (row * frame->mcus_across + column + entries.spacing_mcus - 1) / entries.spacing_mcus;
}

/* Once the first six members are set. */
void fl_jpeg_begin_tasks(fl_jpeg_tasks *tasks);

/* Gives a task of `most_mcus` or fewer, unless entries lie further apart. False if there is none
 * until another is done. */
bool fl_jpeg_take_task(fl_jpeg_tasks *tasks, uint32_t most_mcus, fl_jpeg_task *task);

/* Hands on the task's next `mcus`, and leaves their blocks zeroed. */
void fl_jpeg_flush_task(const fl_jpeg_tasks *tasks, fl_jpeg_task *task, int16_t *blocks,
                        uint32_t mcus);

/* For a task that is flushed up to its stop, with its lane at `bit`. False unless that is right. */
bool fl_jpeg_pass_stop(fl_jpeg_tasks *tasks, fl_jpeg_task *task, uint32_t bit);

static inline bool fl_jpeg_is_task_done(const fl_jpeg_task *task) {
    return task->mcu == task->end_mcu;
}

static inline bool fl_jpeg_are_tasks_done(const fl_jpeg_tasks *tasks) {
    return tasks->complete_rows == tasks->window.bottom;
}

#endif
