/* Huffman decoding that starts at a wrong bit soon falls into step with the right one, so most of
 * what the trails say is true. One pass goes through the MCUs from the true start. Where it stands
 * on the start of an MCU in a trail, the rest of that trail is true as well; elsewhere it walks by
 * itself. A wrong guess can therefore cost time, but cannot change the result. */
#include "codec/jpeg/survey.h"

#include "codec/jpeg/trails.h"

typedef struct survey {
    fl_jpeg_huffman *huffman;
    const fl_jpeg_stream *stream;
    fl_jpeg_trails trails;
    bool has_machine;
} survey;

/* Walks to the end of the block, the careful way. */
static bool finish_block(const survey *work, fl_jpeg_lane *lane) {
    uint16_t coefficient;
    do {
        if (!fl_jpeg_step_lane(work->huffman, work->stream, lane, &coefficient))
            return false;
    } while (!fl_jpeg_has_ended_block(lane));
    return true;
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

/* The same from the words of wide lanes. */
static void add_wide_entries(const uint32_t *words, uint32_t mcus, fl_jpeg_entry *entries) {
    uint16_t luma = entries->dc[0], cb = entries->dc[1], cr = entries->dc[2];
    for (uint32_t mcu = 1; mcu <= mcus; mcu++, words += FL_WIDE_MCU_WORDS) {
        luma += (uint16_t)words[1];
        cb += (uint16_t)(words[1] >> 16);
        cr += (uint16_t)words[2];
        entries[mcu] = (fl_jpeg_entry){words[3], {luma, cb, cr}};
    }
}

static bool walk_mcu(survey *work, fl_jpeg_entry *entries) {
    if (!work->has_machine)
        fl_jpeg_prepare_to_decode(work->huffman);
    work->has_machine = true;
    uint32_t starts[FL_JPEG_PHASES + 1] = {entries->bit};
    fl_jpeg_lane lane = {.bit = entries->bit};
    for (uint32_t phase = 0; phase < work->huffman->frame->phases; phase++) {
        if (!finish_block(work, &lane))
            return false;
        starts[phase + 1] = lane.bit;
    }
    add_entries(work, starts, 1, entries);
    return true;
}

/* Writes an entry for each copy of the MCU between the first two, up to `most_mcus` of them. */
static uint32_t add_repeats(const survey *work, uint32_t most_mcus, fl_jpeg_entry *entries) {
    fl_jpeg_entry before = entries[0], after = entries[1];
    uint32_t length = after.bit - before.bit;
    uint64_t limit = FL_MIN(after.bit + (uint64_t)most_mcus * length, work->stream->size_bits);
    uint32_t mcus = fl_jpeg_count_repeats(work->stream, before.bit, after.bit, (uint32_t)limit);
    for (uint32_t i = 1; i <= mcus; i++) {
        entries[1 + i].bit = after.bit + i * length;
        for (int c = 0; c < FL_JPEG_COMPONENTS; c++)
            entries[1 + i].dc[c] =
                (uint16_t)(after.dc[c] + i * (uint16_t)(after.dc[c] - before.dc[c]));
    }
    return mcus;
}

/* Writes from 1 to `most_mcus` entries after `entries[0]`, and returns how many. 0 is a failure. */
static uint32_t extend_entries(survey *work, uint32_t most_mcus, fl_jpeg_entry *entries) {
    fl_jpeg_trails *trails = &work->trails;
    uint32_t mcu_words = trails->is_wide ? FL_WIDE_MCU_WORDS : work->huffman->frame->phases;
    uint32_t bit = entries->bit;
    const fl_jpeg_trail *in = trails->first;
    while (in && in->words[fl_jpeg_last_mcu(in, trails->period)] <= bit)
        in = trails->first = in->next;
    uint32_t at = in ? fl_jpeg_find_mcu(in, trails->period, bit) : 0;
    if (!in || at + mcu_words >= in->count || in->words[at] != bit)
        return walk_mcu(work, entries) ? 1 + add_repeats(work, most_mcus - 1, entries) : 0;
    uint32_t mcus = FL_MIN(most_mcus, (in->count - 1 - at) / mcu_words);
    if (trails->is_wide)
        add_wide_entries(in->words + at, mcus, entries);
    else
        add_entries(work, in->words + at, mcus, entries);
    return mcus;
}

const fl_jpeg_entry *fl_jpeg_survey(fl_jpeg_huffman *huffman, const fl_jpeg_stream *stream,
                                    const fl_jpeg_kernels *kernels, fl_arena *arena) {
    const fl_jpeg_frame *frame = huffman->frame;
    fl_jpeg_entry *entries = fl_arena_alloc(arena, frame->mcu_count + 1, sizeof *entries);
    if (!entries)
        return NULL;
    fl_jpeg_trails trails = fl_jpeg_lay_trails(huffman, stream, kernels, arena);
    survey work = {huffman, stream, trails, .has_machine = !trails.is_wide};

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
