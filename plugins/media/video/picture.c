#include "video/picture.h"

#include <libavutil/pixdesc.h>
#include <string.h>

/* Pixels of a turned row that are gathered at a time. */
#define SPAN 512

static const uint8_t *sample_at(const video_picture *self, int plane, const int32_t at[2]) {
    ptrdiff_t x = at[0] >> (plane ? self->chroma_shift[0] : 0);
    ptrdiff_t y = at[1] >> (plane ? self->chroma_shift[1] : 0);
    plane = self->planes == PLANES_GRAY ? 0 : plane;
    return self->frame->data[plane] + y * self->frame->linesize[plane] +
           (self->matrix.depth > 8 ? 2 * x : x);
}

static void convert_row(const video_picture *self, const color_row *row) {
    if (self->planes != PLANES_GBR) {
        self->kernel(&self->matrix, row);
        return;
    }
    const uint8_t *from[] = {row->y, row->u, row->v};
    uint8_t *to[] = {row->green, row->blue, row->red};
    for (int i = 0; i < 3; i++)
        self->kernel(&self->matrix, &(color_row){from[i], from[i], from[i], to[i], to[i], to[i],
                                                 .width = row->width});
}

static void gather(const uint8_t *from, ptrdiff_t step_bytes, int32_t count, bool is_deep,
                   uint16_t *out) {
    if (is_deep)
        for (int32_t i = 0; i < count; i++)
            memcpy(&out[i], from + i * step_bytes, 2);
    else
        for (int32_t i = 0; i < count; i++)
            ((uint8_t *)out)[i] = from[i * step_bytes];
}

/* Converts the part of a shown row that starts at the stored pixel `at`, and runs along an axis. */
static void convert_span(const video_picture *self, const int32_t at[2], int axis, int direction,
                         color_row row) {
    row.is_halved = self->chroma_shift[axis];
    row.is_odd = row.is_halved && (at[axis] & 1) == (direction > 0);
    const uint8_t **samples[] = {&row.y, &row.u, &row.v};
    uint16_t gathered[3][SPAN];
    bool is_deep = self->matrix.depth > 8;
    for (int plane = 0; plane < 3; plane++) {
        *samples[plane] = sample_at(self, plane, at);
        if (!axis && direction > 0)
            continue;
        int stride_bytes = self->frame->linesize[self->planes == PLANES_GRAY ? 0 : plane];
        int32_t count = plane && row.is_halved ? (row.width + row.is_odd + 1) / 2 : row.width;
        gather(*samples[plane], (ptrdiff_t)direction * (axis ? stride_bytes : 1 + is_deep), count,
               is_deep, gathered[plane]);
        *samples[plane] = (const uint8_t *)gathered[plane];
    }
    convert_row(self, &row);
}

/* A span's rows are done together, as those of a turned picture share their cache lines. */
static void convert(void *user, const fl_plugin_pixels *out) {
    const video_picture *self = user;
    int axis = self->orientation & VIDEO_TRANSPOSE ? 1 : 0;
    bool flips_x = self->orientation & VIDEO_FLIP_X, flips_y = self->orientation & VIDEO_FLIP_Y;
    int32_t span = axis || flips_x ? SPAN : out->width;
    for (int32_t x = 0; x < out->width; x += span) {
        for (int32_t y = 0; y < out->height; y++) {
            int32_t at[2];
            at[axis] = flips_x ? self->shown.width - 1 - (out->x + x) : out->x + x;
            at[!axis] = flips_y ? self->shown.height - 1 - (out->y + y) : out->y + y;
            size_t offset = (size_t)y * out->stride_bytes + (size_t)x;
            convert_span(self, at, axis, flips_x ? -1 : 1,
                         (color_row){.red = out->planes[0] + offset,
                                     .green = out->planes[1] + offset,
                                     .blue = out->planes[2] + offset,
                                     .width = FFMIN(span, out->width - x)});
        }
    }
}

/* A video that states no matrix gets BT.601, as from FFmpeg. */
static bool find_luma_shares(int space, double *red, double *blue) {
    static const struct {
        int space;
        double red, blue;
    } known[] = {{AVCOL_SPC_UNSPECIFIED, 0.299, 0.114}, {AVCOL_SPC_RESERVED, 0.299, 0.114},
                 {AVCOL_SPC_RGB, 0.299, 0.114},         {AVCOL_SPC_BT470BG, 0.299, 0.114},
                 {AVCOL_SPC_SMPTE170M, 0.299, 0.114},   {AVCOL_SPC_BT709, 0.2126, 0.0722},
                 {AVCOL_SPC_FCC, 0.30, 0.11},           {AVCOL_SPC_SMPTE240M, 0.212, 0.087},
                 {AVCOL_SPC_BT2020_NCL, 0.2627, 0.0593}};
    for (size_t i = 0; i < FF_ARRAY_ELEMS(known); i++) {
        *red = known[i].red;
        *blue = known[i].blue;
        if (known[i].space == space)
            return true;
    }
    return false;
}

static fl_status choose_matrix(fl_plugin_call *call, const video_header *header,
                               const AVPixFmtDescriptor *format, video_picture *self) {
    const AVFrame *frame = self->frame;
    int space =
        frame->colorspace != AVCOL_SPC_UNSPECIFIED ? (int)frame->colorspace : header->color_space;
    int range = frame->color_range ? (int)frame->color_range : header->color_range;
    bool is_full_range = range == AVCOL_RANGE_JPEG || self->planes == PLANES_GBR ||
                         !strncmp(format->name, "yuvj", 4);
    self->matrix = color_matrix_of_gray(is_full_range, format->comp[0].depth);
    if (self->planes != PLANES_YUV)
        return FL_OK;
    double red, blue;
    if (!find_luma_shares(space, &red, &blue)) {
        const char *name = av_color_space_name((enum AVColorSpace)space);
        return fl->fail(call, FL_ERR_UNSUPPORTED,
                        "the video's colour matrix is %s, which is not supported",
                        name ? name : "unknown");
    }
    self->matrix = color_matrix_of(red, blue, is_full_range, format->comp[0].depth);
    return FL_OK;
}

static bool is_supported(const AVPixFmtDescriptor *format) {
    uint64_t allowed = AV_PIX_FMT_FLAG_PLANAR | AV_PIX_FMT_FLAG_RGB | AV_PIX_FMT_FLAG_ALPHA;
    int depth = format->comp[0].depth;
    return !(format->flags & ~allowed) && depth >= 8 && depth <= 14 && !format->comp[0].shift &&
           format->log2_chroma_w <= 1 && format->log2_chroma_h <= 1 &&
           (format->nb_components == 1 ||
            (format->nb_components >= 3 && format->comp[1].plane != format->comp[2].plane));
}

fl_status video_picture_of(fl_plugin_call *call, const video_header *header, const AVFrame *frame,
                           color_kernel *kernel, video_picture *out) {
    const AVPixFmtDescriptor *format = av_pix_fmt_desc_get(frame->format);
    if (!format || !is_supported(format))
        return fl->fail(call, FL_ERR_UNSUPPORTED,
                        "the video's pixel format is %s, which is not supported",
                        format ? format->name : "unknown");
    bool is_transposed = header->orientation & VIDEO_TRANSPOSE;
    *out = (video_picture){
        .shown = {sizeof out->shown, is_transposed ? frame->height : frame->width,
                  is_transposed ? frame->width : frame->height, convert, out},
        .frame = frame,
        .orientation = header->orientation,
        .kernel = kernel,
        .planes = format->nb_components == 1            ? PLANES_GRAY
                  : format->flags & AV_PIX_FMT_FLAG_RGB ? PLANES_GBR
                                                        : PLANES_YUV,
        .chroma_shift = {format->log2_chroma_w, format->log2_chroma_h},
    };
    return choose_matrix(call, header, format, out);
}
