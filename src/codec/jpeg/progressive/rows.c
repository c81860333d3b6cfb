#include "codec/jpeg/progressive/rows.h"

#include <string.h>

/* One line of a component's blocks, in the current row of MCUs. */
typedef struct block_line {
    int16_t *blocks;   /* those of the window */
    uint64_t *nonzero; /* for all of the line */
} block_line;

typedef struct scan_state {
    const fl_scan *scan;
    fl_scan_cursor cursor;
    fl_jpeg_window kept;         /* the units whose coefficients are wanted */
    uint32_t column, first_unit; /* the last entry before those */
} scan_state;

typedef struct visit {
    const fl_jpeg_frame *frame;
    const fl_scan_kernels *kernels;
    fl_jpeg_planes *planes;
    fl_jpeg_window window; /* in MCUs */
    fl_jpeg_window luma;   /* the luma blocks that the rectangle touches */
    block_line lines[FL_JPEG_COMPONENTS][2];
    uint64_t *masks, *scratch;
    size_t mask_count;
    uint32_t scan_count;
    scan_state states[FL_PROGRESSIVE_SCANS];
} visit;

static uint32_t blocks_across(const fl_jpeg_frame *frame, int component) {
    return component ? 1 : frame->luma_across;
}

static uint32_t blocks_down(const fl_jpeg_frame *frame, int component) {
    return component ? 1 : frame->luma_down;
}

static bool has_line(fl_jpeg_window window, uint32_t line) {
    return line >= window.top && line < window.bottom;
}

static bool make_lines(visit *work, fl_arena *arena) {
    const fl_jpeg_frame *frame = work->frame;
    size_t mcus = work->window.right - work->window.left;
    work->mask_count = (size_t)frame->mcus_across * frame->phases;
    work->masks = fl_arena_alloc(arena, work->mask_count, sizeof *work->masks);
    work->scratch = fl_arena_alloc(arena, 2 * mcus * frame->luma_across, sizeof *work->scratch);
    int16_t *blocks = fl_arena_alloc(arena, 64 * mcus * frame->phases, sizeof *blocks);
    if (!work->masks || !work->scratch || !blocks)
        return false;
    memset(blocks, 0, 64 * mcus * frame->phases * sizeof *blocks);
    uint64_t *masks = work->masks;
    for (int c = 0; c < frame->component_count; c++) {
        for (uint32_t y = 0; y < blocks_down(frame, c); y++) {
            work->lines[c][y] = (block_line){blocks, masks};
            blocks += 64 * mcus * blocks_across(frame, c);
            masks += (size_t)frame->mcus_across * blocks_across(frame, c);
        }
    }
    return true;
}

static bool begin(visit *work, const fl_progressive *file, const fl_scan_request *request,
                  fl_arena *arena) {
    *work =
        (visit){.frame = &file->frame, .kernels = request->kernels, .scan_count = file->scan_count};
    fl_rect rect = request->cut.rect;
    if (rect.width) {
        uint32_t side = 8 / (uint32_t)request->cut.shrink;
        work->luma = (fl_jpeg_window){.left = (uint32_t)rect.x / side,
                                      .right = (uint32_t)(rect.x + rect.width - 1) / side + 1,
                                      .top = (uint32_t)rect.y / side,
                                      .bottom = (uint32_t)(rect.y + rect.height - 1) / side + 1};
        work->window = fl_jpeg_window_of(work->frame, request->cut);
        work->planes = fl_jpeg_planes_create(work->frame, request->cut, request->sink,
                                             fl_jpeg_kernels_for(fl_isa_active()), arena);
        if (!work->planes)
            return false;
    }
    for (uint32_t i = 0; i < file->scan_count; i++) {
        const fl_scan *scan = &file->scans[i];
        bool is_luma = !scan->is_interleaved && scan->coding.component_of[0] == 0;
        work->states[i] = (scan_state){scan, .kept = is_luma ? work->luma : work->window};
    }
    return make_lines(work, arena);
}

/* `x` counts the component's blocks from the image's left edge. */
static int16_t *block_at(const visit *work, int component, uint32_t y, uint32_t x) {
    size_t left = (size_t)work->window.left * blocks_across(work->frame, component);
    return work->lines[component][y].blocks + 64 * (x - left);
}

/* An interleaved scan also writes the DC of luma blocks that the IDCT never takes, and so never
 * zeroes. The next row's first DC scan overwrites that. */
static void aim_span(const visit *work, const fl_scan *scan, uint32_t y, uint32_t unit,
                     fl_scan_span *span) {
    for (uint32_t phase = 0; phase < scan->coding.phases; phase++) {
        int component = scan->coding.component_of[phase];
        bool has_several = scan->is_interleaved && component == 0;
        uint32_t across = has_several ? work->frame->luma_across : 1;
        span->blocks[phase] =
            has_several ? block_at(work, 0, phase / across, unit * across + phase % across)
                        : block_at(work, component, y, unit);
        span->steps[phase] = 64 * (size_t)across;
    }
}

/* Only the padding of its last byte may be left of an interval. */
static bool restart(fl_scan_cursor *cursor, uint32_t end_bit) {
    bool is_at_end = cursor->bit <= end_bit && end_bit - cursor->bit < 8 && !cursor->run;
    *cursor = (fl_scan_cursor){.bit = end_bit};
    return is_at_end;
}

/* Moves a scan's cursor over some units of a line, and keeps the coefficients that are wanted. */
static bool read_units(const visit *work, scan_state *state, uint32_t line, uint32_t unit,
                       uint32_t end_unit) {
    const fl_scan *scan = state->scan;
    uint32_t y = line & (scan->lines_a_row - 1), line_start = line * scan->across;
    uint64_t *nonzero = work->lines[scan->coding.component_of[0]][y].nonzero;
    fl_jpeg_window kept = has_line(state->kept, line) ? state->kept : (fl_jpeg_window){0};
    while (unit < end_unit) {
        uint32_t interval = (line_start + unit) / scan->interval;
        uint32_t restart_unit =
            FL_MIN((interval + 1) * scan->interval, scan->across * scan->lines) - line_start;
        uint32_t stop = FL_MIN(end_unit, restart_unit);
        fl_scan_span span;
        span.blocks[0] = NULL;
        if (unit < kept.left) {
            stop = FL_MIN(stop, kept.left);
        } else if (unit < kept.right) {
            stop = FL_MIN(stop, kept.right);
            aim_span(work, scan, y, unit, &span);
        }
        span.count = stop - unit;
        span.nonzero = nonzero + unit;
        span.scratch = work->scratch;
        if (!work->kernels->read[scan->kind](&scan->coding, &state->cursor, &span) ||
            (stop == restart_unit && !restart(&state->cursor, scan->interval_ends[interval])))
            return false;
        unit = stop;
    }
    return true;
}

static bool read_line(const visit *work, scan_state *state, uint32_t line,
                      const fl_scan_record *filled) {
    const fl_scan *scan = state->scan;
    if (!filled || !fl_scan_record_has_line(filled, scan, line))
        return read_units(work, state, line, 0, scan->across);
    for (uint32_t column = 0, unit = 0; column < filled->columns; column++) {
        uint32_t end_unit = fl_scan_record_unit(filled, scan, column + 1);
        fl_scan_record_put(filled, scan, line, column, &state->cursor);
        if (!read_units(work, state, line, unit, end_unit))
            return false;
        unit = end_unit;
    }
    return true;
}

static bool enter_line(const visit *work, scan_state *state, uint32_t line,
                       const fl_scan_record *record) {
    return !has_line(state->kept, line) ||
           (fl_scan_record_get(record, state->scan, line, state->column, &state->cursor) &&
            read_units(work, state, line, state->first_unit, state->kept.right));
}

static void send_row(const visit *work, uint32_t row) {
    for (int c = 0; c < work->frame->component_count; c++) {
        fl_jpeg_window kept = c ? work->window : work->luma;
        for (uint32_t down = blocks_down(work->frame, c), y = 0; y < down; y++) {
            if (has_line(kept, row * down + y))
                fl_jpeg_planes_add_blocks(work->planes, c, row * down + y, kept.left,
                                          kept.right - kept.left, block_at(work, c, y, kept.left));
        }
    }
    fl_jpeg_planes_complete(work->planes, row);
}

typedef bool line_reader(const visit *work, scan_state *state, uint32_t line,
                         const fl_scan_record *record);

static bool read_rows(visit *work, uint32_t row, uint32_t end_row, line_reader *read,
                      const fl_scan_record *record) {
    for (; row < end_row; row++) {
        memset(work->masks, 0, work->mask_count * sizeof *work->masks);
        for (scan_state *state = work->states; state < work->states + work->scan_count; state++) {
            uint32_t line = row * state->scan->lines_a_row;
            uint32_t end_line = FL_MIN(line + state->scan->lines_a_row, state->scan->lines);
            for (; line < end_line; line++) {
                if (!read(work, state, line, record))
                    return false;
            }
        }
        if (has_line(work->window, row))
            send_row(work, row);
    }
    return true;
}

bool fl_scan_first_visit(const fl_progressive *file, const fl_scan_record *record,
                         const fl_scan_request *request, fl_arena *arena) {
    visit work;
    return begin(&work, file, request, arena) &&
           read_rows(&work, 0, file->frame.mcu_count / file->frame.mcus_across, read_line, record);
}

/* Where only some rows have entries, it reads whole rows from the last of those above the cut. */
static bool enter_above(visit *work, const fl_scan_record *record) {
    uint32_t row = work->window.top / record->row_step * record->row_step;
    for (scan_state *state = work->states; state < work->states + work->scan_count; state++) {
        const fl_scan *scan = state->scan;
        if (!fl_scan_record_get(record, scan, row * scan->lines_a_row, 0, &state->cursor))
            return false;
    }
    return read_rows(work, row, work->window.bottom, read_line, NULL);
}

bool fl_scan_later_visit(const fl_scan_record *record, const fl_scan_request *request,
                         fl_arena *arena) {
    visit work;
    if (!begin(&work, record->file, request, arena))
        return false;
    if (record->row_step > 1)
        return enter_above(&work, record);
    for (scan_state *state = work.states; state < work.states + work.scan_count; state++) {
        while (fl_scan_record_unit(record, state->scan, state->column + 1) <= state->kept.left)
            state->column++;
        state->first_unit = fl_scan_record_unit(record, state->scan, state->column);
    }
    return read_rows(&work, work.window.top, work.window.bottom, enter_line, record);
}
