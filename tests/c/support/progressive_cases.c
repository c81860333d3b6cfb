#include "support/progressive_cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

enum {
    MOST_SCANS = 64,
    MOST_BANDS = 3,
    MOST_DEPTH = 4
};

typedef struct script {
    jpeg_scan_info scans[MOST_SCANS];
    int count;
} script;

static int below(fl_rng *rng, int bound) {
    return (int)fl_rng_below(rng, (uint64_t)bound);
}

/* `components` is a mask. */
static void add_scan(script *to, int components, int first, int last, int before, int shift) {
    jpeg_scan_info scan = {.Ss = first, .Se = last, .Ah = before, .Al = shift};
    for (int c = 0; c < 3; c++) {
        if (components >> c & 1)
            scan.component_index[scan.comps_in_scan++] = c;
    }
    if (components)
        to->scans[to->count++] = scan;
}

static void write_like_mozjpeg(script *to, int components) {
    for (int c = 0; c < components; c++)
        add_scan(to, 1 << c, 0, 0, 0, 0);
    for (int c = 0; c < components; c++) {
        add_scan(to, 1 << c, 1, c ? 2 : 8, 0, !c);
        add_scan(to, 1 << c, c ? 3 : 9, 63, 0, !c);
    }
    add_scan(to, 1, 1, 63, 1, 0);
}

/* Each bit's scans cut the band anew, so a refinement may span what two first scans sent. */
static void add_bands(script *to, int component, bool is_unfinished, fl_rng *rng) {
    int depth = below(rng, MOST_DEPTH), end = 64;
    for (int shift = depth; shift >= 0; shift--) {
        end = is_unfinished ? end - below(rng, end - 9) : end;
        for (int first = 1, band = 1 + below(rng, MOST_BANDS); first < end; band--) {
            int last = band > 1 ? first + below(rng, 1 + below(rng, end - first)) : end - 1;
            add_scan(to, 1 << component, first, last, shift == depth ? 0 : shift + 1, shift);
            first = last + 1;
        }
    }
}

static bool may_swap(const jpeg_scan_info *earlier, const jpeg_scan_info *later) {
    if (!earlier->Ss)
        return earlier->Ah && later->Ss;
    return !later->Ss || earlier->component_index[0] != later->component_index[0] ||
           earlier->Se < later->Ss || later->Se < earlier->Ss;
}

static void write_at_random(script *to, int components, bool is_unfinished, fl_rng *rng) {
    int all = (1 << components) - 1;
    for (int depth = below(rng, MOST_DEPTH), shift = depth; shift >= 0; shift--) {
        int some = below(rng, all + 1), before = shift == depth ? 0 : shift + 1;
        add_scan(to, some, 0, 0, before, shift);
        add_scan(to, all & ~some, 0, 0, before, shift);
    }
    for (int c = 0; c < components; c++)
        add_bands(to, c, is_unfinished, rng);
    for (int i = 0; i < 300; i++) {
        jpeg_scan_info *pair = &to->scans[below(rng, to->count - 1)], earlier = pair[0];
        if (may_swap(&pair[0], &pair[1])) {
            pair[0] = pair[1];
            pair[1] = earlier;
        }
    }
}

static void say_nothing(j_common_ptr codec, int level) {
    (void)codec, (void)level;
}

fl_bytes progressive_transcode(fl_bytes baseline, scan_script kind, fl_rng *rng, fl_arena *arena) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors)};
    struct jpeg_compress_struct encoder = {.err = &errors};
    errors.emit_message = say_nothing;
    jpeg_create_decompress(&decoder);
    jpeg_create_compress(&encoder);
    jpeg_mem_src(&decoder, baseline.data, baseline.size);
    jpeg_read_header(&decoder, TRUE);
    jvirt_barray_ptr *coefficients = jpeg_read_coefficients(&decoder);
    jpeg_copy_critical_parameters(&decoder, &encoder);

    script own = {0};
    if (kind == SCRIPT_MOZJPEG)
        write_like_mozjpeg(&own, decoder.num_components);
    else if (kind != SCRIPT_LIBJPEG)
        write_at_random(&own, decoder.num_components, kind == SCRIPT_UNFINISHED, rng);
    encoder.scan_info = own.scans;
    encoder.num_scans = own.count;
    if (kind == SCRIPT_LIBJPEG)
        jpeg_simple_progression(&encoder);
    int restarts = below(rng, 4);
    encoder.restart_interval = restarts == 0 ? 1 + (unsigned)below(rng, 1 << below(rng, 9)) : 0;
    encoder.restart_in_rows = restarts == 1 ? 1 + below(rng, 3) : 0;

    unsigned char *bytes = NULL;
    unsigned long size_bytes = 0;
    jpeg_mem_dest(&encoder, &bytes, &size_bytes);
    jpeg_write_coefficients(&encoder, coefficients);
    jpeg_finish_compress(&encoder);
    jpeg_destroy_compress(&encoder);
    jpeg_destroy_decompress(&decoder);
    uint8_t *exact = fl_arena_alloc(arena, size_bytes, 1);
    if (!exact)
        abort();
    memcpy(exact, bytes, size_bytes);
    free(bytes);
    return (fl_bytes){exact, size_bytes};
}

fl_bytes progressive_make_photo(int32_t width, int32_t height, fl_rng *rng, fl_arena *arena) {
    static const int qualities[] = {5, 50, 75, 90, 96, 100};
    jpeg_recipe recipe = {.width = width, .height = height, .sampling = below(rng, SAMPLINGS)};
    recipe.quality = qualities[below(rng, FL_COUNT(qualities))];
    fl_bytes baseline = jpeg_make_photo(recipe, rng, arena);
    return progressive_transcode(baseline, below(rng, SCRIPT_KINDS), rng, arena);
}
