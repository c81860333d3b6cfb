#include "pipeline/plugins/frames.h"

#include "pipeline/clips.h"
#include "pipeline/dataset.h"

fl_status fl_plugin_declare_clip(fl_plugin_call *call, const char *name, int64_t clips,
                                 int64_t frames) {
    if (!fl_plugin_allows(call, call->schema && clips >= 0 && (frames > 0 || frames == FL_FREE_DIM),
                          "declare_clip"))
        return call->reported;
    const int64_t shape[] = {clips, frames, FL_FREE_DIM, FL_FREE_DIM, 3};
    fl_value type = fl_array_value(FL_UINT8, clips ? 5 : 4, shape + !clips, NULL);
    call->schema->has_clips = true;
    return fl_plugin_functions.declare(call, name, &type, false);
}

static void convert(const void *user, fl_rect rect, uint8_t *const planes[3], size_t stride_bytes) {
    const fl_plugin_frame *frame = user;
    fl_plugin_pixels out = {sizeof out,  rect.x,      rect.y,
                            rect.width,  rect.height, {planes[0], planes[1], planes[2]},
                            stride_bytes};
    frame->convert(frame->user, &out);
}

fl_status fl_plugin_put_frame(fl_plugin_call *call, const char *name, int64_t index, int64_t count,
                              const fl_plugin_frame *given) {
    fl_plugin_frame own = {.size = sizeof own};
    if (call->must_fail ||
        fl_plugin_fatal(call, fl_read_options(&own, given, call->err)) != FL_OK ||
        !fl_plugin_allows(call, call->clip && own.convert, "put_frame"))
        return call->reported;
    fl_frame frame = {own.width, own.height, convert, &own};
    return fl_plugin_fatal(call,
                           fl_clip_put_frame(call->clip, name, index, count, &frame, call->err));
}
