#include "codec/jpeg/decoder.h"

bool fl_jpeg_open(fl_jpeg *jpeg, fl_bytes encoded, fl_arena *arena) {
    (void)jpeg, (void)encoded, (void)arena;
    return false;
}

fl_jpeg_visit fl_jpeg_read(const fl_jpeg *jpeg, fl_rect rect, fl_keyed *store, fl_strip_sink sink,
                           fl_arena *arena) {
    (void)jpeg, (void)rect, (void)store, (void)sink, (void)arena;
    return FL_JPEG_DECLINED;
}

fl_jpeg_visit fl_jpeg_index(const fl_jpeg *jpeg, fl_keyed *store, fl_arena *arena) {
    (void)jpeg, (void)store, (void)arena;
    return FL_JPEG_DECLINED;
}

fl_keyed *fl_jpeg_open_store(void) {
    return NULL;
}
