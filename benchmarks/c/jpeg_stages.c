/* The cost of each stage of the JPEG decoder in one image, beside libjpeg-turbo's, on one core.
 *
 *     FEEDLINE_CACHE_DIR=EMPTY jpeg_stages train|validation|whole PASSES FILE...
 *
 * A pass takes every file through one kind of work, so no file is warm in the caches or the branch
 * predictor. A figure is the mean over the files of the least time that any pass took. */
#include "base/random.h"
#include "base/thread.h"
#include "codec/jpeg/crop.h"
#include "codec/jpeg/decoder.h"
#include "codec/jpeg/survey.h"
#include "codec/libjpeg.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum stage {
    HEADERS,
    HASH,
    UNSTUFF_ALL,
    SURVEY,
    PACK,
    PUT,
    GET,
    UNPACK,
    UNSTUFF_PART,
    FIRST_CROP,
    LATER_CROP,
    WITHOUT_COLOR,
    HUFFMAN,
    FIRST_VISIT,
    LATER_VISIT,
    LIBRARY_CROP,
    LIBRARY_WHOLE,
    STAGES,
} stage;

typedef struct photo {
    fl_bytes file;
    fl_raster shape;
    fl_rect rect;
    size_t stored_bytes;
    int64_t least_ns[STAGES];
} photo;

static fl_arena arena;
static int64_t last_ns;

static void require(bool holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "jpeg_stages: %s\n", otherwise);
        exit(1);
    }
}

/* A loader has just read the file, so it is in the cache. */
static fl_bytes start(const photo *item) {
    fl_arena_reset(&arena);
    char *copy = fl_arena_copy(&arena, item->file.data, item->file.size);
    require(copy, "out of memory");
    last_ns = fl_now_ns();
    return (fl_bytes){(const uint8_t *)copy, item->file.size};
}

static void lap(photo *item, stage done, bool has_worked) {
    int64_t spent_ns = fl_now_ns() - last_ns;
    require(has_worked, "a stage failed; is the cache folder empty and writable?");
    if (!item->least_ns[done] || spent_ns < item->least_ns[done])
        item->least_ns[done] = spent_ns;
    last_ns = fl_now_ns();
}

static void drop_strip(void *user, const fl_strip *strip) {
    (void)user, (void)strip;
}

static void no_idct(int16_t *blocks, size_t block_step, size_t count, const int16_t *quant,
                    uint8_t *pixels, size_t pixel_step, size_t stride_bytes) {
    (void)blocks, (void)block_step, (void)count, (void)quant;
    (void)pixels, (void)pixel_step, (void)stride_bytes;
}

static void no_widen(const uint8_t *near, const uint8_t *far, size_t count, int even_bias,
                     int odd_bias, uint8_t *out) {
    (void)near, (void)far, (void)count, (void)even_bias, (void)odd_bias, (void)out;
}

static void no_rgb(const uint8_t *const ycc[3], size_t count, uint8_t *const rgb[3]) {
    (void)ycc, (void)count, (void)rgb;
}

static const fl_strip_sink nowhere = {drop_strip, NULL};

static void time_first_stages(photo *item, fl_keyed *store) {
    const fl_jpeg_kernels *kernels = fl_jpeg_kernels_for(fl_isa_active());
    fl_jpeg_frame frame;
    fl_jpeg_stream stream;
    lap(item, HEADERS, fl_jpeg_read_frame(&frame, start(item)));
    fl_hash128 key = fl_jpeg_entries_key(&frame);
    lap(item, HASH, true);
    fl_jpeg_huffman *huffman = fl_jpeg_huffman_create(&frame, &arena);
    require(huffman, "out of memory");
    lap(item, UNSTUFF_ALL, fl_jpeg_read_stream(&stream, &frame, UINT32_MAX, kernels, &arena));
    fl_jpeg_entries entries = {fl_jpeg_survey(huffman, &stream, kernels, &arena), 1};
    lap(item, SURVEY, entries.items);
    fl_bytes record;
    bool has_record = fl_jpeg_pack_entries(&frame, entries.items, &arena, &record);
    lap(item, PACK, true);
    item->stored_bytes = has_record ? record.size + FL_KEYED_OVERHEAD_BYTES : 0;
    lap(item, PUT, !has_record || fl_keyed_put(store, key, record));
    lap(item, FIRST_CROP,
        fl_jpeg_decode_crop(huffman, &stream, entries, (fl_jpeg_cut){item->rect, 1}, nowhere,
                            kernels, &arena));
}

/* Huffman tables count towards the stage that needs them. The stages of the crop take turns, so
 * each is timed by leaving it out. */
static void time_later_stages(photo *item, fl_keyed *store, stage crop_stage) {
    fl_jpeg_kernels kernels = *fl_jpeg_kernels_for(fl_isa_active());
    if (crop_stage != LATER_CROP) {
        kernels.widen = no_widen;
        kernels.to_rgb = no_rgb;
    }
    if (crop_stage == HUFFMAN)
        kernels.idct[3] = no_idct;
    fl_jpeg_frame frame;
    fl_jpeg_stream stream;
    fl_jpeg_entries entries;
    fl_bytes record;
    if (!item->stored_bytes || !fl_jpeg_read_frame(&frame, start(item)))
        return;
    fl_hash128 key = fl_jpeg_entries_key(&frame);
    fl_jpeg_huffman *huffman = fl_jpeg_huffman_create(&frame, &arena);
    require(huffman, "out of memory");
    last_ns = fl_now_ns();
    lap(item, GET, fl_keyed_get(store, key, &arena, &record));
    lap(item, UNPACK, fl_jpeg_unpack_entries(&frame, record, &arena, &entries));
    uint32_t end_bit = fl_jpeg_crop_end_bit(&frame, entries, (fl_jpeg_cut){item->rect, 1});
    lap(item, UNSTUFF_PART, fl_jpeg_read_stream(&stream, &frame, end_bit, &kernels, &arena));
    lap(item, crop_stage,
        fl_jpeg_decode_crop(huffman, &stream, entries, (fl_jpeg_cut){item->rect, 1}, nowhere,
                            &kernels, &arena));
}

static void time_visit(photo *item, fl_keyed *store, stage which) {
    fl_jpeg jpeg;
    bool is_later = which == LATER_VISIT && item->stored_bytes;
    lap(item, which,
        fl_jpeg_open(&jpeg, start(item), &arena) &&
            fl_jpeg_read(&jpeg, item->rect, 1, store, nowhere, &arena) ==
                (is_later ? FL_JPEG_LATER_VISIT : FL_JPEG_FIRST_VISIT));
}

static void time_library(photo *item, stage which) {
    fl_rect whole = {0, 0, item->shape.width, item->shape.height};
    fl_error err;
    lap(item, which,
        fl_libjpeg_read(start(item), &item->shape, which == LIBRARY_CROP ? item->rect : whole, 1,
                        nowhere, &arena, &err) == FL_OK);
}

static void run_pass(photo *photos, size_t count, int pass) {
    /* Another version is another store, and an empty one. */
    fl_keyed *store = fl_keyed_open((fl_cache_kind){"stages", pass});
    for (size_t i = 0; i < count; i++)
        time_first_stages(&photos[i], store);
    for (stage which = LATER_CROP; which <= HUFFMAN; which++) {
        for (size_t i = 0; i < count; i++)
            time_later_stages(&photos[i], store, which);
    }
    fl_keyed_close(store);
    store = fl_keyed_open((fl_cache_kind){"visits", pass});
    for (stage which = FIRST_VISIT; which <= LATER_VISIT; which++) {
        for (size_t i = 0; i < count; i++)
            time_visit(&photos[i], store, which);
    }
    fl_keyed_close(store);
    for (stage which = LIBRARY_CROP; which <= LIBRARY_WHOLE; which++) {
        for (size_t i = 0; i < count; i++)
            time_library(&photos[i], which);
    }
}

/* torchvision's RandomResizedCrop, or its Resize(256) and CenterCrop(224). */
static fl_rect choose_rect(const char *recipe, int32_t width, int32_t height, fl_rng *rng) {
    if (strcmp(recipe, "whole") == 0)
        return (fl_rect){0, 0, width, height};
    for (int attempt = 0; attempt < 10 && strcmp(recipe, "train") == 0; attempt++) {
        double area = fl_rng_uniform(rng, 0.08, 1) * width * height;
        double ratio = exp(fl_rng_uniform(rng, log(3. / 4), log(4. / 3)));
        int32_t w = (int32_t)lround(sqrt(area * ratio)), h = (int32_t)lround(sqrt(area / ratio));
        if (w > 0 && h > 0 && w <= width && h <= height)
            return (fl_rect){(int32_t)fl_rng_below(rng, (uint64_t)(width - w) + 1),
                             (int32_t)fl_rng_below(rng, (uint64_t)(height - h) + 1), w, h};
    }
    int32_t side = FL_MAX(FL_MIN(width, height) * 224 / 256, 1);
    return (fl_rect){(width - side) / 2, (height - side) / 2, side, side};
}

/* False for a file that the decoder declines. */
static bool load(photo *item, const char *path, fl_arena *files) {
    FILE *in = fopen(path, "rb");
    require(in && fseek(in, 0, SEEK_END) == 0, path);
    size_t size_bytes = (size_t)ftell(in);
    uint8_t *bytes = fl_arena_alloc(files, size_bytes, 1);
    require(bytes && fseek(in, 0, SEEK_SET) == 0 && fread(bytes, 1, size_bytes, in) == size_bytes,
            path);
    fclose(in);
    *item = (photo){.file = {bytes, size_bytes}};
    fl_jpeg jpeg;
    if (!fl_jpeg_open(&jpeg, start(item), &arena) ||
        fl_jpeg_read(&jpeg, (fl_rect){0, 0, 1, 1}, 1, NULL, nowhere, &arena) == FL_JPEG_DECLINED)
        return false;
    item->shape = (fl_raster){.width = jpeg.width,
                              .height = jpeg.height,
                              .kind = jpeg.channels == 1 ? FL_RASTER_GRAY : FL_RASTER_RGB};
    return true;
}

static void print_row(const char *name, double first_us, double later_us) {
    printf("%-34s%8.1f%8.1f\n", name, first_us, later_us);
}

static void report(const photo *photos, size_t count) {
    double us[STAGES] = {0}, file_bytes = 0, stored_bytes = 0, area = 0;
    for (const photo *item = photos; item < photos + count; item++) {
        for (int which = 0; which < STAGES; which++)
            us[which] += (double)item->least_ns[which] / 1e3 / (double)count;
        file_bytes += (double)item->file.size;
        stored_bytes += (double)item->stored_bytes;
        area +=
            (double)item->rect.width * item->rect.height / item->shape.width / item->shape.height;
    }
    printf("%zu files of %.0f kB, crops of %.0f%%, entry points of %.1f%%, %s kernels\n", count,
           file_bytes / 1e3 / (double)count, 100 * area / (double)count,
           100 * stored_bytes / file_bytes, fl_isa_name(fl_isa_active()));
    printf("%-34s%8s%8s\n", "microseconds an image", "first", "later");
    double idct_us = us[WITHOUT_COLOR] - us[HUFFMAN], color_us = us[LATER_CROP] - us[WITHOUT_COLOR];
    print_row("headers", us[HEADERS], us[HEADERS]);
    print_row("hash", us[HASH], us[HASH]);
    print_row("unstuffing", us[UNSTUFF_ALL], us[UNSTUFF_PART]);
    print_row("survey of the whole scan", us[SURVEY], 0);
    print_row("packing or unpacking entry points", us[PACK], us[UNPACK]);
    print_row("the store", us[PUT], us[GET]);
    print_row("Huffman decoding of the crop", us[FIRST_CROP] - idct_us - color_us, us[HUFFMAN]);
    print_row("IDCT", idct_us, idct_us);
    print_row("upsampling and colour", color_us, color_us);
    print_row("all, timed as one call", us[FIRST_VISIT], us[LATER_VISIT]);
    print_row("libjpeg-turbo, cropped", us[LIBRARY_CROP], us[LIBRARY_CROP]);
    print_row("libjpeg-turbo, whole", us[LIBRARY_WHOLE], us[LIBRARY_WHOLE]);
}

int main(int argc, char **argv) {
    long passes = argc > 3 ? strtol(argv[2], NULL, 10) : 0;
    require(passes > 0 && getenv("FEEDLINE_CACHE_DIR") &&
                (strcmp(argv[1], "train") == 0 || strcmp(argv[1], "validation") == 0 ||
                 strcmp(argv[1], "whole") == 0),
            "usage: FEEDLINE_CACHE_DIR=EMPTY jpeg_stages train|validation|whole PASSES FILE...");
    fl_arena files = {0};
    photo *photos = fl_arena_alloc(&files, (size_t)argc, sizeof *photos);
    require(photos, "out of memory");
    size_t count = 0;
    fl_rng rng = {0};
    for (int i = 3; i < argc; i++) {
        photo *item = &photos[count];
        if (!load(item, argv[i], &files)) {
            printf("declined: %s\n", argv[i]);
            continue;
        }
        item->rect = choose_rect(argv[1], item->shape.width, item->shape.height, &rng);
        count++;
    }
    require(count > 0, "no file to time");
    for (int pass = 1; pass <= passes; pass++)
        run_pass(photos, count, pass);
    report(photos, count);
    fl_arena_free(&files);
    fl_arena_free(&arena);
    return 0;
}
