#include "codec/jpeg/trails.h"

#include "codec/jpeg/codes.h"
#include "codec/jpeg/wide.h"

enum {
    ALL_PAGES_WORDS = 8192, /* of one page for each lane */
    LEAST_ROOM_WORDS = 64,
    WIDE_BURST_ROUNDS = LEAST_ROOM_WORDS / FL_WIDE_MCU_WORDS - 1,
    /* An idle lane takes half of another's work if that is at least this much. */
    LEAST_SPLIT_BITS = 3072,
    /* A lane goes on into the next one's part, by these steps, until the two agree. */
    OVERLAP_STEP_BITS = 768,
    MOST_OVERLAP_BITS = 64 * 1024,
    LEAST_WIDE_BITS = 8 * LEAST_SPLIT_BITS,
    REPEAT_STEP_BITS = 56,
    LEAST_SKIPPED_MCUS = 16,
};

typedef struct walker {
    fl_jpeg_trail *trail;
    const fl_jpeg_trail *successor; /* the first trail of the part after this one */
    uint32_t *page_end;
    uint32_t end_bit; /* where that part starts */
    uint32_t stop_bit;
    uint32_t interval;
} walker;

typedef struct walk {
    fl_wide_lanes lanes; /* four lanes keep their states in `place` */
    walker walkers[FL_WIDE_LANES];
    uint32_t all_lanes;
    const fl_jpeg_huffman *huffman;
    const fl_wide_code *code; /* NULL for four lanes */
    const fl_jpeg_stream *stream;
    const fl_jpeg_kernels *kernels;
    fl_arena *arena;
    fl_jpeg_trail head;
    uint32_t period;
    uint32_t rounds; /* for which every wide lane has room */
    /* What trails may still take. When it is spent, the lanes stop. */
    int64_t budget_bytes;
} walk;

#define EACH_LANE_OF(i, lanes)                                                                     \
    for (uint32_t left = (lanes), i; left && ((i) = (uint32_t)__builtin_ctz(left), true);          \
         left &= left - 1)

static void *allocate(walk *work, size_t size_bytes) {
    work->budget_bytes -= (int64_t)size_bytes;
    void *memory = fl_arena_alloc(work->arena, 1, size_bytes);
    if (!memory)
        work->budget_bytes = -1;
    return memory;
}

static size_t room_words(const walk *work, uint32_t i) {
    return (size_t)(work->walkers[i].page_end - work->lanes.output[i]);
}

static void count_trail(walk *work, uint32_t i) {
    fl_jpeg_trail *own = work->walkers[i].trail;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a busy lane has a trail. */
    own->count = (uint32_t)(work->lanes.output[i] - own->words);
}

/* Gives a lane a new trail, after `before`, that begins with `count` words. */
static bool add_trail(walk *work, uint32_t i, fl_jpeg_trail *before, const uint32_t *words,
                      uint32_t count) {
    walker *self = &work->walkers[i];
    uint32_t *page = work->lanes.output[i];
    if (!page || room_words(work, i) < LEAST_ROOM_WORDS) {
        size_t page_words = ALL_PAGES_WORDS / (work->code ? FL_WIDE_LANES : FL_JPEG_LANES);
        page = allocate(work, page_words * sizeof *page);
        if (!page)
            return false;
        self->page_end = page + page_words;
    }
    memcpy(page, words, count * sizeof *page);
    work->lanes.output[i] = page + count;
    fl_jpeg_trail *added = allocate(work, sizeof *added);
    if (!added)
        return false;
    *added = (fl_jpeg_trail){before->next, page, count};
    before->next = self->trail = added;
    return true;
}

/* Starts a lane on the guess that an MCU begins at `bit`. */
static bool guess(walk *work, uint32_t i, fl_jpeg_trail *before, uint32_t bit) {
    walker *self = &work->walkers[i];
    fl_wide_lanes *lanes = &work->lanes;
    if (bit >= self->end_bit)
        return false;
    while (work->stream->interval_ends[self->interval] <= bit)
        self->interval++;
    lanes->bit[i] = bit;
    lanes->place[i] = lanes->dc[0][i] = lanes->dc[1][i] = lanes->dc[2][i] = 0;
    return add_trail(work, i, before, &bit, 1);
}

uint32_t fl_jpeg_find_mcu(const fl_jpeg_trail *in, uint32_t period, uint32_t bit) {
    uint32_t low = 0, high = (in->count + period - 1) / period;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (in->words[middle * period] < bit)
            low = middle + 1;
        else
            high = middle;
    }
    return low * period;
}

static bool has_met_successor(walk *work, const walker *self) {
    EACH_LANE_OF(i, work->lanes.busy)
        count_trail(work, i);
    uint32_t bit = self->trail->words[fl_jpeg_last_mcu(self->trail, work->period)];
    for (const fl_jpeg_trail *in = self->successor; in && in->words[0] <= bit; in = in->next) {
        uint32_t at = fl_jpeg_find_mcu(in, work->period, bit);
        if (at < in->count && in->words[at] == bit)
            return true;
    }
    return false;
}

uint32_t fl_jpeg_count_repeats(const fl_jpeg_stream *stream, uint32_t start, uint32_t end,
                               uint32_t limit) {
    uint32_t length = end - start, bit = end;
    while (length <= REPEAT_STEP_BITS && bit + REPEAT_STEP_BITS <= limit &&
           !((fl_jpeg_peek(stream, bit) ^ fl_jpeg_peek(stream, bit - length)) >>
             (64 - REPEAT_STEP_BITS)))
        bit += REPEAT_STEP_BITS;
    return bit > end ? (bit - end) / length : 0;
}

/* In a flat area lanes are slow and never fall into step, so they leave it to the last pass. Gives
 * the bit at which to go on, or 0 if the lane is in no such area. */
static uint32_t skip_flat_area(const walk *work, const walker *self, uint32_t limit) {
    uint32_t last = fl_jpeg_last_mcu(self->trail, work->period);
    if (last == 0)
        return 0;
    uint32_t start = self->trail->words[last - work->period], end = self->trail->words[last];
    uint32_t repeats = fl_jpeg_count_repeats(work->stream, start, end, limit);
    return repeats < LEAST_SKIPPED_MCUS ? 0 : end + repeats * (end - start);
}

/* Deals with whatever stopped a lane. False if its part is done. */
static bool attend(walk *work, uint32_t i, bool is_lost) {
    walker *self = &work->walkers[i];
    uint32_t bit = work->lanes.bit[i], interval_end = work->stream->interval_ends[self->interval];
    count_trail(work, i);
    if (is_lost || bit >= interval_end)
        return guess(work, i, self->trail, FL_MIN(bit + 8, interval_end));
    uint32_t after_flat = skip_flat_area(work, self, FL_MIN(self->stop_bit, interval_end));
    if (after_flat > bit)
        return guess(work, i, self->trail, after_flat);
    if (bit >= self->stop_bit) {
        if (bit - self->end_bit > MOST_OVERLAP_BITS || has_met_successor(work, self))
            return false;
        self->stop_bit = bit + OVERLAP_STEP_BITS;
    }
    if (room_words(work, i) >= LEAST_ROOM_WORDS)
        return true;
    uint32_t kept = fl_jpeg_last_mcu(self->trail, work->period);
    return add_trail(work, i, self->trail, self->trail->words + kept, self->trail->count - kept);
}

/* Lets a lane run to its next stop, or rest. */
static void employ(walk *work, uint32_t i, bool is_busy) {
    const walker *self = &work->walkers[i];
    work->lanes.busy = (work->lanes.busy & ~(UINT32_C(1) << i)) | (uint32_t)is_busy << i;
    work->lanes.end_bit[i] = FL_MIN(self->stop_bit, work->stream->interval_ends[self->interval]);
}

static bool take_half(walk *work, uint32_t i) {
    uint32_t most_bits = LEAST_SPLIT_BITS, busiest = i;
    EACH_LANE_OF(other, work->lanes.busy) {
        uint32_t end_bit = work->walkers[other].end_bit,
                 bit = FL_MIN(work->lanes.bit[other], end_bit);
        busiest = end_bit - bit > most_bits ? other : busiest;
        most_bits = FL_MAX(most_bits, end_bit - bit);
    }
    if (busiest == i)
        return false;
    walker *self = &work->walkers[i], *giver = &work->walkers[busiest];
    self->successor = giver->successor;
    self->end_bit = giver->end_bit;
    self->stop_bit = giver->stop_bit;
    self->interval = giver->interval;
    uint32_t middle = giver->end_bit - (most_bits - OVERLAP_STEP_BITS) / 2;
    if (!guess(work, i, giver->trail, middle))
        return false;
    giver->successor = self->trail;
    giver->end_bit = middle;
    giver->stop_bit = middle + OVERLAP_STEP_BITS;
    employ(work, i, true);
    employ(work, busiest, true);
    return true;
}

/* Both of these run the lanes, and take those that stalled over their symbols. They return the
 * lanes to attend to, and set those that met an invalid code in *lost. */

static uint32_t run_four_lanes(walk *work, uint32_t *lost) {
    fl_wide_lanes *all = &work->lanes;
    fl_jpeg_lane lanes[FL_JPEG_LANES];
    uint32_t unused; /* an idle lane writes too */
    size_t rounds = FL_JPEG_BURST_ROUNDS;
    for (int i = 0; i < FL_JPEG_LANES; i++)
        lanes[i] = (fl_jpeg_lane){(uint8_t *)&unused, UINT32_MAX, 0, FL_JPEG_IDLE};
    EACH_LANE_OF(i, all->busy) {
        lanes[i] =
            (fl_jpeg_lane){(uint8_t *)all->output[i], all->end_bit[i], all->bit[i], all->place[i]};
        rounds = FL_MIN(rounds, (room_words(work, i) - 1) / FL_JPEG_ROUND_STEPS);
    }
    work->kernels->walk(&work->huffman->machine, work->stream->data, lanes, (uint32_t)rounds);
    EACH_LANE_OF(i, all->busy) {
        fl_jpeg_lane *lane = &lanes[i];
        all->output[i] = (void *)lane->output;
        uint16_t coefficient;
        if (fl_jpeg_is_stalled(lane)) {
            if (!fl_jpeg_step_lane(work->huffman, work->stream, lane, &coefficient))
                *lost |= UINT32_C(1) << i;
            else if (fl_jpeg_has_ended_block(lane))
                *all->output[i]++ = lane->bit;
        }
        all->bit[i] = lane->bit;
        all->place[i] = (uint16_t)lane->state;
    }
    return all->busy;
}

static uint32_t run_wide_lanes(walk *work, uint32_t *lost) {
    fl_wide_lanes *lanes = &work->lanes;
    uint32_t due = work->kernels->walk_wide(work->code, work->stream->data, lanes, &work->rounds);
    EACH_LANE_OF(i, due) {
        uint32_t place = lanes->place[i];
        uint16_t coefficient;
        if (lanes->bit[i] >= lanes->end_bit[i])
            continue;
        if (!fl_jpeg_step_wide_lane(work->huffman->frame, work->code, work->stream, lanes, (int)i,
                                    &coefficient))
            *lost |= UINT32_C(1) << i;
        else if (place % 64 == 0)
            lanes->dc[fl_wide_component(work->code, place)][i] += coefficient;
    }
    if (work->rounds)
        return due;
    work->rounds = WIDE_BURST_ROUNDS;
    return lanes->busy;
}

static void run(walk *work) {
    work->walkers[0].end_bit = work->walkers[0].stop_bit = work->stream->size_bits;
    employ(work, 0, guess(work, 0, &work->head, 0));
    /* Parts only shrink, so once none is worth splitting, none will be. */
    for (bool may_split = true; work->lanes.busy && work->budget_bytes >= 0;) {
        EACH_LANE_OF(i, may_split ? work->all_lanes & ~work->lanes.busy : 0)
            may_split = may_split && take_half(work, i);
        uint32_t lost = 0,
                 due = work->code ? run_wide_lanes(work, &lost) : run_four_lanes(work, &lost);
        EACH_LANE_OF(i, due)
            employ(work, i, attend(work, i, lost >> i & 1));
    }
    EACH_LANE_OF(i, work->lanes.busy)
        count_trail(work, i);
}

/* If all components share their tables, nothing would bring a wrong guess of the phase into step.
 * Nothing that four lanes note depends on it. */
static uint32_t count_distinct_phases(const fl_jpeg_frame *frame) {
    for (int c = 1; c < frame->component_count; c++) {
        if (!fl_jpeg_share_codes(&frame->components[c], &frame->components[0]))
            return frame->phases;
    }
    return 1;
}

fl_jpeg_trails fl_jpeg_lay_trails(fl_jpeg_huffman *huffman, const fl_jpeg_stream *stream,
                                  const fl_jpeg_kernels *kernels, fl_arena *arena) {
    const fl_jpeg_frame *frame = huffman->frame;
    size_t mcu_words = FL_MAX(frame->phases, FL_WIDE_MCU_WORDS);
    size_t mcu_bytes = 2 * (sizeof(fl_jpeg_trail) + mcu_words * sizeof(uint32_t));
    size_t first_pages_bytes = 2 * sizeof(uint32_t) * ALL_PAGES_WORDS;
    walk work = {.all_lanes = (1 << FL_JPEG_LANES) - 1,
                 .huffman = huffman,
                 .stream = stream,
                 .kernels = kernels,
                 .arena = arena,
                 .period = count_distinct_phases(frame),
                 .rounds = WIDE_BURST_ROUNDS,
                 .budget_bytes = (int64_t)(frame->mcu_count * mcu_bytes + first_pages_bytes)};
    if (kernels->walk_wide && stream->size_bits >= LEAST_WIDE_BITS && work.period == frame->phases)
        work.code = fl_jpeg_wide_code(huffman);
    if (work.code) {
        work.all_lanes = UINT32_MAX;
        work.period = FL_WIDE_MCU_WORDS;
    } else {
        fl_jpeg_prepare_to_walk(huffman);
    }
    run(&work);
    return (fl_jpeg_trails){work.head.next, work.period, work.code != NULL};
}
