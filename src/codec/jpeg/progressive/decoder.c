#include "codec/jpeg/progressive/decoder.h"

#include "codec/jpeg/progressive/rows.h"

#include <string.h>

static bool load_record(fl_scan_record *record, fl_keyed *store, fl_hash128 key, fl_arena *arena) {
    fl_bytes stored;
    if (!fl_keyed_get(store, key, arena, &stored) || stored.size != record->size_bytes)
        return false;
    record->bytes = (uint8_t *)stored.data;
    return true;
}

/* Only a file that is clean to its end marker gets a record, so a record vouches for the parts of a
 * file that a later visit never reads. */
static fl_jpeg_visit make_record(fl_scan_record *record, fl_keyed *store, fl_hash128 key,
                                 const fl_scan_request *request, fl_arena *arena) {
    record->bytes = fl_arena_alloc(arena, record->size_bytes, 1);
    if (!record->bytes)
        return FL_JPEG_DECLINED;
    memset(record->bytes, 0, record->size_bytes);
    if (!fl_scan_first_visit(record->file, record, request, arena))
        return FL_JPEG_DECLINED;
    fl_keyed_put(store, key, (fl_bytes){record->bytes, record->size_bytes});
    return FL_JPEG_FIRST_VISIT;
}

fl_jpeg_visit fl_progressive_read(const fl_progressive *file, fl_rect rect, int32_t shrink,
                                  fl_keyed *store, fl_strip_sink sink, fl_arena *arena) {
    fl_scan_request request = {{rect, shrink}, sink, fl_scan_kernels_for(fl_isa_active())};
    fl_scan_record record;
    if (!store || !fl_scan_record_plan(&record, file))
        return fl_scan_first_visit(file, NULL, &request, arena) ? FL_JPEG_FIRST_VISIT
                                                                : FL_JPEG_DECLINED;
    fl_hash128 key = fl_scan_record_key(file);
    if (load_record(&record, store, key, arena) && fl_scan_later_visit(&record, &request, arena))
        return FL_JPEG_LATER_VISIT;
    return make_record(&record, store, key, &request, arena);
}

fl_jpeg_visit fl_progressive_index(const fl_progressive *file, fl_keyed *store, fl_arena *arena) {
    fl_scan_request no_pixels = {.kernels = fl_scan_kernels_for(fl_isa_active())};
    fl_scan_record record;
    if (!store || !fl_scan_record_plan(&record, file))
        return FL_JPEG_DECLINED;
    fl_hash128 key = fl_scan_record_key(file);
    return load_record(&record, store, key, arena)
               ? FL_JPEG_LATER_VISIT
               : make_record(&record, store, key, &no_pixels, arena);
}
