/* Huffman decoding that starts at a wrong bit soon falls into step with the right one. So lanes
 * start anywhere, guess that an MCU begins there, and leave trails of the places where blocks
 * begin. One pass then goes through the MCUs from the true start. Where it stands on the start of
 * an MCU in a trail, the rest of that trail is true as well; elsewhere it walks by itself. A wrong
 * guess can therefore cost time, but cannot change the result. */
#include "codec/jpeg/survey.h"

enum {
    PAGE_BLOCKS = 2048,
    LEAST_ROOM_BLOCKS = 64,
    /* An idle lane takes half of another's work if that is at least this much. */
    LEAST_SPLIT_BITS = 4096,
    /* A lane goes on into the next one's part, by these steps, until the two agree. */
    OVERLAP_STEP_BITS = 1024,
    MOST_OVERLAP_BITS = 64 * 1024,
};

/* Where valid blocks start, one after another, if the first starts an MCU. The list of trails is
 * roughly in the order of the stream. */
typedef struct trail {
    struct trail *next;
    uint32_t *starts;
    uint32_t count;
} trail;

typedef struct walker {
    trail *trail;           /* NULL when idle */
    const trail *successor; /* the first trail of the part after this one */
    uint32_t *page_end;
    uint32_t end_bit; /* where that part starts */
    uint32_t stop_bit;
    uint32_t interval;
} walker;

typedef struct survey {
    fl_jpeg_lane lanes[FL_JPEG_LANES];
    walker walkers[FL_JPEG_LANES];
    const fl_jpeg_huffman *huffman;
    const fl_jpeg_stream *stream;
    fl_arena *arena;
    trail head;
    uint32_t period; /* the blocks after which the Huffman tables repeat */
    /* What trails may still take. When it is spent the lanes stop, and the last pass does the rest.
     */
    int64_t budget_bytes;
} survey;

static void *allocate(survey *work, size_t size_bytes) {
    work->budget_bytes -= (int64_t)size_bytes;
    void *memory = fl_arena_alloc(work->arena, 1, size_bytes);
    if (!memory)
        work->budget_bytes = -1;
    return memory;
}

static uint32_t *output_of(const fl_jpeg_lane *lane) {
    return (uint32_t *)(void *)lane->output;
}

static size_t room_blocks(const survey *work, int i) {
    return (size_t)(work->walkers[i].page_end - output_of(&work->lanes[i]));
}

static void rest(survey *work, int i) {
    work->walkers[i].trail = NULL;
    work->lanes[i] = (fl_jpeg_lane){work->lanes[i].output, UINT32_MAX, 0, FL_JPEG_IDLE};
}

/* Gives a lane a new trail, after `before`, that begins with the `count` items of `starts`. */
static bool add_trail(survey *work, int i, trail *before, const uint32_t *starts, uint32_t count) {
    walker *self = &work->walkers[i];
    uint32_t *items = output_of(&work->lanes[i]);
    if (!items || room_blocks(work, i) < LEAST_ROOM_BLOCKS) {
        items = allocate(work, PAGE_BLOCKS * sizeof *items);
        if (!items)
            return false;
        self->page_end = items + PAGE_BLOCKS;
    }
    trail *added = allocate(work, sizeof *added);
    if (!added)
        return false;
    memcpy(items, starts, count * sizeof *items);
    *added = (trail){before->next, items, count};
    before->next = self->trail = added;
    work->lanes[i].output = (uint8_t *)(items + count);
    return true;
}

/* Starts a lane on the guess that an MCU begins at `bit`. */
static bool guess(survey *work, int i, trail *before, uint32_t bit) {
    walker *self = &work->walkers[i];
    if (bit >= self->end_bit)
        return false;
    while (work->stream->interval_ends[self->interval] <= bit)
        self->interval++;
    work->lanes[i].bit = bit;
    work->lanes[i].state = 0;
    return add_trail(work, i, before, &bit, 1);
}

/* The place in a trail of the first MCU that starts at `bit` or later, or a place past its end. */
static uint32_t find_mcu(const trail *in, uint32_t period, uint32_t bit) {
    uint32_t low = 0, high = (in->count + period - 1) / period;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (in->starts[middle * period] < bit)
            low = middle + 1;
        else
            high = middle;
    }
    return low * period;
}

static uint32_t last_mcu(const trail *in, uint32_t period) {
    return (in->count - 1) / period * period;
}

static bool has_met_successor(const survey *work, const walker *self) {
    uint32_t bit = self->trail->starts[last_mcu(self->trail, work->period)];
    for (const trail *in = self->successor; in && in->starts[0] <= bit; in = in->next) {
        uint32_t at = find_mcu(in, work->period, bit);
        if (at < in->count && in->starts[at] == bit)
            return true;
    }
    return false;
}

/* Walks to the end of the block, the careful way. */
static bool finish_block(const survey *work, fl_jpeg_lane *lane) {
    uint16_t coefficient;
    do {
        if (!fl_jpeg_step_lane(work->huffman, work->stream, lane, &coefficient))
            return false;
    } while (!fl_jpeg_has_ended_block(lane));
    return true;
}

static void count_trail(survey *work, int i) {
    trail *own = work->walkers[i].trail;
    own->count = (uint32_t)(output_of(&work->lanes[i]) - own->starts);
}

/* Deals with whatever stopped a lane. False if its part is done. */
static bool attend(survey *work, int i) {
    fl_jpeg_lane *lane = &work->lanes[i];
    walker *self = &work->walkers[i];
    uint32_t interval_end = work->stream->interval_ends[self->interval];
    if (fl_jpeg_is_stalled(lane)) {
        uint16_t coefficient;
        if (!fl_jpeg_step_lane(work->huffman, work->stream, lane, &coefficient))
            return guess(work, i, self->trail, FL_MIN(lane->bit + 8, interval_end));
        *output_of(lane) = lane->bit;
        lane->output += fl_jpeg_has_ended_block(lane) ? sizeof lane->bit : 0;
        count_trail(work, i);
    }
    if (lane->bit >= interval_end)
        return guess(work, i, self->trail, interval_end);
    if (lane->bit >= self->stop_bit) {
        if (lane->bit - self->end_bit > MOST_OVERLAP_BITS || has_met_successor(work, self))
            return false;
        self->stop_bit = lane->bit + OVERLAP_STEP_BITS;
    }
    if (room_blocks(work, i) >= LEAST_ROOM_BLOCKS)
        return true;
    uint32_t kept = last_mcu(self->trail, work->period);
    return add_trail(work, i, self->trail, self->trail->starts + kept, self->trail->count - kept);
}

static void take_half(survey *work, int i) {
    walker *self = &work->walkers[i], *busiest = NULL;
    uint32_t most_bits = LEAST_SPLIT_BITS;
    for (int other = 0; other < FL_JPEG_LANES; other++) {
        walker *candidate = &work->walkers[other];
        if (candidate->trail && work->lanes[other].bit + most_bits < candidate->end_bit) {
            most_bits = candidate->end_bit - work->lanes[other].bit;
            busiest = candidate;
        }
    }
    if (!busiest)
        return;
    self->successor = busiest->successor;
    self->end_bit = busiest->end_bit;
    self->stop_bit = busiest->stop_bit;
    self->interval = busiest->interval;
    uint32_t middle = busiest->end_bit - (most_bits - OVERLAP_STEP_BITS) / 2;
    if (!guess(work, i, busiest->trail, middle))
        return;
    busiest->successor = self->trail;
    busiest->end_bit = middle;
    busiest->stop_bit = middle + OVERLAP_STEP_BITS;
}

static void lay_trails(survey *work, const fl_jpeg_kernels *kernels) {
    for (int i = 0; i < FL_JPEG_LANES; i++)
        rest(work, i);
    work->walkers[0].end_bit = work->walkers[0].stop_bit = work->stream->size_bits;
    if (!guess(work, 0, &work->head, 0))
        return;
    for (;;) {
        for (int i = 0; i < FL_JPEG_LANES; i++) {
            if (!work->walkers[i].trail)
                take_half(work, i);
        }
        /* An idle lane writes too, so the kernel gets a copy in which that does no harm. */
        fl_jpeg_lane lanes[FL_JPEG_LANES];
        uint32_t unused;
        size_t rounds = FL_JPEG_BURST_ROUNDS, busy = 0;
        for (int i = 0; i < FL_JPEG_LANES; i++) {
            const walker *self = &work->walkers[i];
            lanes[i] = work->lanes[i];
            if (!self->trail) {
                lanes[i].output = (uint8_t *)&unused;
                continue;
            }
            lanes[i].limit = FL_MIN(self->stop_bit, work->stream->interval_ends[self->interval]);
            rounds = FL_MIN(rounds, (room_blocks(work, i) - 1) / FL_JPEG_ROUND_STEPS);
            busy++;
        }
        if (!busy || work->budget_bytes < 0)
            return;
        kernels->walk(&work->huffman->machine, work->stream->data, lanes, (uint32_t)rounds);
        for (int i = 0; i < FL_JPEG_LANES; i++) {
            if (work->walkers[i].trail) {
                work->lanes[i] = lanes[i];
                count_trail(work, i);
            }
        }
        for (int i = 0; i < FL_JPEG_LANES; i++) {
            if (work->walkers[i].trail && !attend(work, i))
                rest(work, i);
        }
    }
}

static inline uint16_t dc_difference(const fl_jpeg_huffman *huffman, const fl_jpeg_stream *stream,
                                     int component, uint32_t bit) {
    uint64_t bits = fl_jpeg_peek(stream, bit);
    return fl_jpeg_coefficient(
        fl_jpeg_read_symbol(&huffman->machine, &huffman->dc[component], bits), bits);
}

/* From `entries[0]` and the true starts of the blocks after it, writes `mcus` more entries. */
static void add_entries(const survey *work, const uint32_t *starts, uint32_t mcus,
                        fl_jpeg_entry *entries) {
    const fl_jpeg_huffman *huffman = work->huffman;
    const fl_jpeg_stream stream = *work->stream;
    uint32_t luma_blocks = huffman->frame->luma_across * huffman->frame->luma_down;
    bool has_chroma = huffman->frame->component_count > 1;
    uint16_t luma = entries->dc[0], cb = entries->dc[1], cr = entries->dc[2];
    for (uint32_t mcu = 1; mcu <= mcus; mcu++) {
        for (uint32_t block = 0; block < luma_blocks; block++)
            luma += dc_difference(huffman, &stream, 0, *starts++);
        if (has_chroma) {
            cb += dc_difference(huffman, &stream, 1, *starts++);
            cr += dc_difference(huffman, &stream, 2, *starts++);
        }
        entries[mcu] = (fl_jpeg_entry){*starts, {luma, cb, cr}};
    }
}

/* Writes from 1 to `most_mcus` entries after `entries[0]`, and returns how many. 0 is a failure. */
static uint32_t extend_entries(survey *work, uint32_t most_mcus, fl_jpeg_entry *entries) {
    uint32_t phases = work->huffman->frame->phases, bit = entries->bit;
    const trail *in = work->head.next;
    while (in && in->starts[last_mcu(in, work->period)] <= bit)
        in = work->head.next = in->next;
    uint32_t at = in ? find_mcu(in, work->period, bit) : 0;
    if (in && at + phases < in->count && in->starts[at] == bit) {
        uint32_t mcus = FL_MIN(most_mcus, (in->count - 1 - at) / phases);
        add_entries(work, in->starts + at, mcus, entries);
        return mcus;
    }
    uint32_t starts[FL_JPEG_PHASES + 1] = {bit};
    fl_jpeg_lane lane = {.bit = bit};
    for (uint32_t phase = 0; phase < phases; phase++) {
        if (!finish_block(work, &lane))
            return 0;
        starts[phase + 1] = lane.bit;
    }
    add_entries(work, starts, 1, entries);
    return 1;
}

/* If all components share their tables, nothing would bring a wrong guess of the phase into step,
 * and nothing depends on it. */
static uint32_t find_period(const fl_jpeg_frame *frame) {
    const fl_jpeg_component *all = frame->components;
    for (int c = 1; c < frame->component_count; c++) {
        if (all[c].dc.counts != all[0].dc.counts || all[c].ac.counts != all[0].ac.counts)
            return frame->phases;
    }
    return 1;
}

const fl_jpeg_entry *fl_jpeg_survey(const fl_jpeg_huffman *huffman, const fl_jpeg_stream *stream,
                                    const fl_jpeg_kernels *kernels, fl_arena *arena) {
    const fl_jpeg_frame *frame = huffman->frame;
    fl_jpeg_entry *entries = fl_arena_alloc(arena, frame->mcu_count + 1, sizeof *entries);
    if (!entries)
        return NULL;
    size_t mcu_bytes = 2 * (sizeof(trail) + frame->phases * sizeof(uint32_t));
    size_t first_pages_bytes = 2 * FL_JPEG_LANES * sizeof(uint32_t) * PAGE_BLOCKS;
    survey work = {.huffman = huffman,
                   .stream = stream,
                   .arena = arena,
                   .period = find_period(frame),
                   .budget_bytes = (int64_t)(frame->mcu_count * mcu_bytes + first_pages_bytes)};
    lay_trails(&work, kernels);

    entries[0] = (fl_jpeg_entry){0};
    for (uint32_t mcu = 0, interval = 0; mcu < frame->mcu_count; interval++) {
        uint32_t end_mcu = FL_MIN(mcu + frame->interval_mcus, frame->mcu_count);
        while (mcu < end_mcu) {
            uint32_t added = extend_entries(&work, end_mcu - mcu, entries + mcu);
            if (!added)
                return NULL;
            mcu += added;
        }
        if (!fl_jpeg_is_at_end(entries[mcu].bit, stream->interval_ends[interval]))
            return NULL;
        entries[mcu] = (fl_jpeg_entry){.bit = stream->interval_ends[interval]};
    }
    return entries;
}
