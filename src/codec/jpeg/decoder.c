#include "codec/jpeg/decoder.h"

bool fl_jpeg_open(fl_jpeg *jpeg, fl_bytes encoded, fl_arena *arena) {
    (void)jpeg, (void)encoded, (void)arena;
    return false;
}

fl_jpeg_visit fl_jpeg_read(const fl_jpeg *jpeg, fl_rect rect, bool use_entry_points,
                           fl_strip_sink sink, fl_arena *arena) {
    (void)jpeg, (void)rect, (void)use_entry_points, (void)sink, (void)arena;
    return FL_JPEG_DECLINED;
}

fl_jpeg_visit fl_jpeg_index(const fl_jpeg *jpeg, fl_arena *arena) {
    (void)jpeg, (void)arena;
    return FL_JPEG_DECLINED;
}
