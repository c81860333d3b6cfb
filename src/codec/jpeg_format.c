/* JPEG: reads the size and the orientation from the header, and chooses the decoder.
 *
 * A marker is 0xFF and a code. Most start a segment, whose 16-bit length counts itself. */
#include "codec/format.h"
#include "codec/jpeg/decoder.h"
#include "codec/jpeg/progressive/decoder.h"
#include "codec/libjpeg.h"
#include "codec/raster.h"

enum {
    MARKER_SOF0 = 0xC0,
    MARKER_SOF2 = 0xC2,
    MARKER_DHT = 0xC4,
    MARKER_SOF9 = 0xC9,
    MARKER_SOF10 = 0xCA,
    MARKER_DAC = 0xCC,
    MARKER_SOF15 = 0xCF,
    MARKER_RST0 = 0xD0,
    MARKER_EOI = 0xD9,
    MARKER_SOS = 0xDA,
    MARKER_APP1 = 0xE1,
};

typedef struct jpeg_file {
    fl_bytes encoded;
    fl_decode_options options;
    fl_raster stored; /* with no pixels */
} jpeg_file;

typedef struct segment {
    uint8_t marker;
    fl_bytes body;
} segment;

/* Passes over stray bytes and markers with no segment, as decoders do. False at the file's end. */
static bool next_segment(fl_bytes *rest, bool stops_at_end_marker, segment *found) {
    const uint8_t *next = rest->data, *end = rest->data + rest->size;
    for (; end - next >= 4 && (next = memchr(next, 0xFF, (size_t)(end - next - 3))); next++) {
        uint8_t marker = next[1];
        if (marker == MARKER_EOI && stops_at_end_marker)
            return false;
        if (marker < MARKER_SOF0 || marker == 0xFF ||
            (marker >= MARKER_RST0 && marker <= MARKER_EOI))
            continue;
        size_t body_bytes = FL_MAX(fl_read_big_endian(next + 2, 2), 2) - 2;
        size_t left_bytes = (size_t)(end - next - 4);
        if (body_bytes > left_bytes)
            return false;
        *found = (segment){marker, {next + 4, body_bytes}};
        *rest = (fl_bytes){next + 4 + body_bytes, left_bytes - body_bytes};
        return true;
    }
    return false;
}

static fl_status read_frame(segment frame, fl_raster *stored, fl_error *err) {
    const uint8_t *body = frame.body.data;
    if (frame.body.size < 6)
        return fl_fail(err, FL_ERR_CORRUPT, "the JPEG file has no frame header");
    int bits = body[0], components = body[5];
    stored->height = (int32_t)fl_read_big_endian(body + 1, 2);
    stored->width = (int32_t)fl_read_big_endian(body + 3, 2);
    FL_TRY(fl_check_image_size(stored->width, stored->height, err));
    if (bits != 8)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "%d-bit JPEG is not supported", bits);
    bool is_arithmetic = frame.marker == MARKER_SOF9 || frame.marker == MARKER_SOF10;
    if (is_arithmetic && !fl_libjpeg_reads_arithmetic())
        return fl_fail(err, FL_ERR_UNSUPPORTED, "this libjpeg-turbo lacks arithmetic coding");
    if (!is_arithmetic && frame.marker > MARKER_SOF2)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "the file is a lossless or hierarchical JPEG");
    if (components != 1 && components != 3 && components != 4)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "JPEG with %d components is not supported",
                       components);
    stored->kind = components == 1   ? FL_RASTER_GRAY
                   : components == 3 ? FL_RASTER_RGB
                                     : FL_RASTER_INVERTED_CMYK;
    return FL_OK;
}

/* An end marker does not end the header, as tables may come first, in a stream of their own. */
static fl_status find_frame(fl_bytes rest, segment *frame, fl_error *err) {
    for (segment next; next_segment(&rest, false, &next);) {
        if (next.marker == MARKER_SOS)
            return FL_OK;
        if (next.marker <= MARKER_SOF15 && next.marker != MARKER_DHT && next.marker != MARKER_DAC)
            *frame = next;
    }
    return fl_fail_truncated(err, "JPEG");
}

static fl_bytes after_frame(fl_bytes encoded, segment frame) {
    const uint8_t *frame_end = frame.body.data + frame.body.size;
    return (fl_bytes){frame_end, (size_t)(encoded.data + encoded.size - frame_end)};
}

/* The decoder counts too, but each scan may cost it a pass over the whole image. */
static fl_status check_scan_count(fl_bytes rest, fl_error *err) {
    int count = 0;
    for (segment next; next_segment(&rest, true, &next);)
        if (next.marker == MARKER_SOS && ++count > FL_MAX_JPEG_SCANS)
            return fl_fail_jpeg_scans(err);
    return FL_OK;
}

/* Whether a progressive file's scans leave work for block smoothing. The frame has 6 bytes and 3 a
 * component. A scan has 1 byte and 2 a component, then the first and the last coefficient, and in
 * the low half of a byte the number of bits that it leaves out. */
static bool lacks_scans(fl_bytes rest, segment frame) {
    uint16_t whole_by_id[256] = {0};
    for (segment scan; next_segment(&rest, true, &scan);) {
        const uint8_t *body = scan.body.data;
        if (scan.marker != MARKER_SOS)
            continue;
        if (!scan.body.size || scan.body.size != 4 + 2 * (size_t)body[0])
            return false;
        const uint8_t *band = body + scan.body.size - 3;
        unsigned mask = 0;
        for (int i = band[0]; i <= band[1] && i < FL_JPEG_SMOOTHED_COEFFICIENTS; i++)
            mask |= 1u << i;
        for (const uint8_t *id = body + 1; id < band; id += 2)
            whole_by_id[*id] = band[2] & 15 ? whole_by_id[*id] & ~mask : whole_by_id[*id] | mask;
    }
    for (size_t i = 6; i < frame.body.size; i += 3)
        if (whole_by_id[frame.body.data[i]] != (1u << FL_JPEG_SMOOTHED_COEFFICIENTS) - 1)
            return true;
    return false;
}

static bool next_app1(fl_bytes *rest, fl_bytes prefix, fl_bytes *body) {
    for (segment next; next_segment(rest, false, &next) && next.marker != MARKER_SOS;) {
        if (next.marker == MARKER_APP1 && fl_bytes_take(&next.body, prefix)) {
            *body = next.body;
            return true;
        }
    }
    return false;
}

/* EXIF may be split over several segments. Of several XMP packets, the last counts. */
static fl_status read_orientation(fl_bytes encoded, fl_orientation *orientation, fl_arena *arena,
                                  fl_error *err) {
    const fl_bytes exif_prefix = FL_LITERAL("Exif\0\0");
    fl_bytes part = {0}, xmp = {0};
    size_t exif_bytes = 0;
    for (fl_bytes rest = encoded; next_app1(&rest, exif_prefix, &part);)
        exif_bytes += part.size;
    fl_bytes exif = part;
    if (exif_bytes > part.size) {
        uint8_t *joined = fl_arena_alloc(arena, exif_bytes, 1);
        if (!joined)
            return fl_fail_memory(err);
        exif = (fl_bytes){joined, 0};
        for (fl_bytes rest = encoded; next_app1(&rest, exif_prefix, &part); exif.size += part.size)
            memcpy(joined + exif.size, part.data, part.size);
    }
    for (fl_bytes rest = encoded;
         next_app1(&rest, FL_LITERAL("http://ns.adobe.com/xap/1.0/\0"), &part);)
        xmp = part;
    *orientation = fl_find_orientation(exif, xmp);
    return FL_OK;
}

static fl_image_reader read_jpeg;

fl_status fl_open_jpeg(fl_image *image, fl_bytes encoded, const fl_decode_options *options,
                       fl_arena *arena, fl_error *err) {
    jpeg_file *file = fl_arena_alloc(arena, 1, sizeof *file);
    if (!file)
        return fl_fail_memory(err);
    *file = (jpeg_file){encoded, *options, {.orientation = FL_UPRIGHT}};
    segment frame = {0};
    FL_TRY(find_frame(encoded, &frame, err));
    /* The orientation comes first, as it also holds for a file that the fallback decoder gets. */
    fl_orientation stated;
    FL_TRY(read_orientation(encoded, &stated, arena, err));
    fl_raster_orient(&file->stored, stated, options, image);
    FL_TRY(read_frame(frame, &file->stored, err));
    fl_raster_describe(&file->stored, options->mode, image);
    image->decoder = file;
    image->read = read_jpeg;
    image->can_shrink = true;
    if (frame.marker != MARKER_SOF2 && frame.marker != MARKER_SOF10)
        return FL_OK;
    fl_bytes scans = after_frame(encoded, frame);
    FL_TRY(check_scan_count(scans, err));
    if (!fl_libjpeg_smooths_like_pillow() && lacks_scans(scans, frame))
        image->route = FL_ROUTE_FALLBACK;
    return FL_OK;
}

/* Opening reads no more than the header, and fails unless all of that is there. */
bool fl_measure_jpeg(fl_image *image, fl_bytes start, bool is_whole,
                     const fl_decode_options *options, fl_arena *arena) {
    (void)is_whole;
    return fl_open_jpeg(image, start, options, arena, NULL) == FL_OK;
}

static fl_decode_route route_of(fl_jpeg_visit visit) {
    if (visit == FL_JPEG_DECLINED)
        return FL_ROUTE_LIBRARY;
    return visit == FL_JPEG_FIRST_VISIT ? FL_ROUTE_FIRST_VISIT : FL_ROUTE_ENTRY_POINTS;
}

/* The rectangle and the sink were sized from our reading of the header. */
static bool is_as_stored(const fl_jpeg_frame *frame, const fl_raster *stored) {
    return frame->width == stored->width && frame->height == stored->height &&
           (size_t)frame->component_count == fl_raster_pixel_bytes(stored->kind);
}

static fl_jpeg_visit read_by_ourselves(const jpeg_file *file, fl_rect rect, int32_t shrink,
                                       fl_strip_sink sink, fl_arena *arena) {
    fl_keyed *store = file->options.entry_points;
    fl_jpeg baseline;
    if (fl_jpeg_open(&baseline, file->encoded, arena) &&
        is_as_stored(baseline.frame, &file->stored))
        return fl_jpeg_read(&baseline, rect, shrink, store, sink, arena);
    const fl_progressive *progressive = fl_progressive_open(file->encoded, arena);
    if (progressive && is_as_stored(&progressive->frame, &file->stored))
        return fl_progressive_read(progressive, rect, shrink, store, sink, arena);
    return FL_JPEG_DECLINED;
}

/* Sends the file's own channels, as they are stored. Grey is planar. */
static fl_status read_stored(fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                             fl_arena *arena, fl_error *err) {
    const jpeg_file *file = image->decoder;
    fl_jpeg_visit visit = read_by_ourselves(file, rect, shrink, sink, arena);
    image->route = route_of(visit);
    if (visit != FL_JPEG_DECLINED)
        return FL_OK;
    return fl_libjpeg_read(file->encoded, &file->stored, rect, shrink, sink, arena, err);
}

static fl_status read_jpeg(fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                           fl_arena *arena, fl_error *err) {
    const jpeg_file *file = image->decoder;
    return fl_raster_read(&file->stored, file->options.mode, read_stored, image, rect, shrink, sink,
                          arena, err);
}

fl_decode_route fl_index_jpeg(fl_bytes encoded, fl_keyed *entry_points, fl_arena *arena) {
    fl_jpeg baseline;
    if (fl_jpeg_open(&baseline, encoded, arena))
        return route_of(fl_jpeg_index(&baseline, entry_points, arena));
    const fl_progressive *progressive = fl_progressive_open(encoded, arena);
    return progressive ? route_of(fl_progressive_index(progressive, entry_points, arena))
                       : FL_ROUTE_LIBRARY;
}
