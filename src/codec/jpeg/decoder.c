#include "codec/jpeg/decoder.h"

#include "codec/jpeg/crop.h"
#include "codec/jpeg/survey.h"

/* One visit to a file. */
typedef struct visit {
    const fl_jpeg_frame *frame;
    const fl_jpeg_kernels *kernels;
    fl_keyed *store;
    fl_arena *arena;
    fl_hash128 key;
    fl_jpeg_huffman *huffman;
    fl_jpeg_stream stream;
    fl_jpeg_entries entries;
    bool has_record;
} visit;

fl_keyed *fl_jpeg_open_store(void) {
    return fl_keyed_open((fl_cache_kind){"entry-points", FL_JPEG_ENTRIES_VERSION});
}

bool fl_jpeg_open(fl_jpeg *jpeg, fl_bytes encoded, fl_arena *arena) {
    fl_jpeg_frame *frame = fl_arena_alloc(arena, 1, sizeof *frame);
    if (!frame || !fl_jpeg_read_frame(frame, encoded))
        return false;
    *jpeg = (fl_jpeg){frame->width, frame->height, frame->component_count, frame};
    return true;
}

static bool begin(visit *work, const fl_jpeg *jpeg, fl_keyed *store, fl_arena *arena) {
    *work = (visit){.frame = jpeg->frame,
                    .kernels = fl_jpeg_kernels_for(fl_isa_active()),
                    .store = store,
                    .arena = arena,
                    .huffman = fl_jpeg_huffman_create(jpeg->frame, arena)};
    if (store)
        work->key = fl_jpeg_entries_key(work->frame);
    return work->huffman != NULL;
}

static bool load_entries(visit *work) {
    fl_bytes record;
    return fl_keyed_get(work->store, work->key, work->arena, &record) &&
           fl_jpeg_unpack_entries(work->frame, record, work->arena, &work->entries);
}

/* Only a file that is clean to its end marker gets a record, so a record vouches for the parts of a
 * file that a later visit never reads. */
static bool find_entries(visit *work) {
    if (!fl_jpeg_read_stream(&work->stream, work->frame, UINT32_MAX, work->kernels, work->arena))
        return false;
    const fl_jpeg_entry *every_mcu =
        fl_jpeg_survey(work->huffman, &work->stream, work->kernels, work->arena);
    if (!every_mcu)
        return false;
    work->entries = (fl_jpeg_entries){every_mcu, 1};
    fl_bytes record;
    work->has_record =
        work->store && fl_jpeg_pack_entries(work->frame, every_mcu, work->arena, &record);
    if (work->has_record)
        fl_keyed_put(work->store, work->key, record);
    return true;
}

static bool decode(visit *work, fl_jpeg_cut cut, fl_strip_sink sink) {
    return fl_jpeg_decode_crop(work->huffman, &work->stream, work->entries, cut, sink,
                               work->kernels, work->arena);
}

/* Reads the scan only as far as the cut needs. */
static bool decode_from_entries(visit *work, fl_jpeg_cut cut, fl_strip_sink sink) {
    uint32_t end_bit = fl_jpeg_crop_end_bit(work->frame, work->entries, cut);
    return fl_jpeg_read_stream(&work->stream, work->frame, end_bit, work->kernels, work->arena) &&
           decode(work, cut, sink);
}

fl_jpeg_visit fl_jpeg_read(const fl_jpeg *jpeg, fl_rect rect, int32_t shrink, fl_keyed *store,
                           fl_strip_sink sink, fl_arena *arena) {
    visit work;
    if (!begin(&work, jpeg, store, arena))
        return FL_JPEG_DECLINED;
    fl_jpeg_cut cut = {rect, shrink};
    if (load_entries(&work) && decode_from_entries(&work, cut, sink))
        return FL_JPEG_LATER_VISIT;
    return find_entries(&work) && decode(&work, cut, sink) ? FL_JPEG_FIRST_VISIT : FL_JPEG_DECLINED;
}

fl_jpeg_visit fl_jpeg_index(const fl_jpeg *jpeg, fl_keyed *store, fl_arena *arena) {
    visit work;
    if (!begin(&work, jpeg, store, arena))
        return FL_JPEG_DECLINED;
    if (load_entries(&work))
        return FL_JPEG_LATER_VISIT;
    return find_entries(&work) && work.has_record ? FL_JPEG_FIRST_VISIT : FL_JPEG_DECLINED;
}

fl_jpeg_visit fl_jpeg_check(const fl_jpeg *jpeg, fl_keyed *store, fl_arena *arena,
                            fl_jpeg_entries *entries) {
    visit work;
    if (!begin(&work, jpeg, store, arena))
        return FL_JPEG_DECLINED;
    bool is_known = load_entries(&work);
    if (!is_known && !find_entries(&work))
        return FL_JPEG_DECLINED;
    *entries = work.entries;
    return is_known ? FL_JPEG_LATER_VISIT : FL_JPEG_FIRST_VISIT;
}

bool fl_jpeg_read_from(const fl_jpeg *jpeg, fl_jpeg_entries entries, fl_rect rect,
                       fl_strip_sink sink, fl_arena *arena) {
    visit work;
    if (!begin(&work, jpeg, NULL, arena))
        return false;
    work.entries = entries;
    return decode_from_entries(&work, (fl_jpeg_cut){rect, 1}, sink);
}
