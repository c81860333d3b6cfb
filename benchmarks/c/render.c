/* Times the renderer on one core, set-up included, with every instruction set that the CPU has.
 *
 *     render [WORDS [ISA]]    only the cases whose name holds WORDS
 *
 * Each figure is the thread's CPU time for one image, over many short rounds. */
#include "kernels/render.h"
#include "base/random.h"
#include "kernels/pad.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ROUNDS 41
#define ROUND_NS 2e6
#define STRIP_ROWS 16
#define PADDING 4
/* A batch of 256 float32 images of 224 pixels, which no cache holds. */
#define BATCH_BYTES ((size_t)256 * 3 * 224 * 224 * 4)
#define SOURCE_BYTES ((size_t)1 << 20)

enum {
    INTERLEAVED = 1 << 0, /* the input */
    GREY = 1 << 1,
    HWC = 1 << 2, /* the output */
    FLIP = 1 << 3,
    BICUBIC = 1 << 4,
    NEAREST = 1 << 5,
    BATCH = 1 << 6,    /* each image goes to the next place in the batch, not to the same one */
    STREAMED = 1 << 7, /* with is_final */
    PADDED = 1 << 8,   /* after a padded crop */
    LANCZOS = 1 << 9,
    FINAL = BATCH | STREAMED,
};

typedef struct bench_case {
    const char *name;
    int32_t source_width, source_height, resized_width, resized_height;
    int32_t window; /* the side of a central square */
    fl_dtype dtype;
    unsigned flags;
} bench_case;

static const bench_case cases[] = {
    {"train 300x280 uint8", 300, 280, 224, 224, 224, FL_UINT8, FLIP},
    {"train 300x280 float32 cached", 300, 280, 224, 224, 224, FL_FLOAT32, FLIP},
    {"train 300x280 float32 batch", 300, 280, 224, 224, 224, FL_FLOAT32, FLIP | BATCH},
    {"train 300x280 float32 streamed", 300, 280, 224, 224, 224, FL_FLOAT32, FLIP | FINAL},
    {"train 300x280 float32 hwc", 300, 280, 224, 224, 224, FL_FLOAT32, HWC | FINAL},
    {"train 300x280 float16", 300, 280, 224, 224, 224, FL_FLOAT16, FINAL},
    {"train 300x280 bfloat16", 300, 280, 224, 224, 224, FL_BFLOAT16, FINAL},
    {"train 300x280 uint8 hwc", 300, 280, 224, 224, 224, FL_UINT8, HWC | FINAL},
    {"train 300x280 interleaved", 300, 280, 224, 224, 224, FL_FLOAT32, INTERLEAVED | FINAL},
    {"train 300x280 grey", 300, 280, 224, 224, 224, FL_FLOAT32, GREY | FINAL},
    {"train 300x280 bicubic", 300, 280, 224, 224, 224, FL_FLOAT32, BICUBIC | FINAL},
    {"train 300x280 nearest", 300, 280, 224, 224, 224, FL_FLOAT32, NEAREST | FINAL},
    {"train 300x280 to 227", 300, 280, 227, 227, 227, FL_FLOAT32, FINAL},
    {"train 180x160 enlarged", 180, 160, 224, 224, 224, FL_FLOAT32, FINAL},
    {"train 250x320 down first", 250, 320, 224, 224, 224, FL_FLOAT32, FINAL},
    {"train 430x350", 430, 350, 224, 224, 224, FL_FLOAT32, FINAL},
    {"validate 500x375", 500, 375, 341, 256, 224, FL_FLOAT32, FINAL},
    {"large 640x560", 640, 560, 224, 224, 224, FL_FLOAT32, FINAL},
    {"large 880x800", 880, 800, 224, 224, 224, FL_FLOAT32, FINAL},
    {"large 1500x1300", 1500, 1300, 224, 224, 224, FL_FLOAT32, FINAL},
    {"large 3360x3000", 3360, 3000, 224, 224, 224, FL_FLOAT32, FINAL},
    {"lanczos 375x375", 375, 375, 224, 224, 224, FL_FLOAT32, LANCZOS | FINAL},
    {"lanczos 500x375 to 512", 500, 375, 683, 512, 512, FL_FLOAT32, LANCZOS | FINAL},
    {"lanczos 375x500 to 512", 375, 500, 512, 683, 512, FL_FLOAT32, LANCZOS | FINAL},
    {"lanczos 1024x768 to 512", 1024, 768, 683, 512, 512, FL_FLOAT32, LANCZOS | FINAL},
    {"lanczos 1200x1600 to 512", 1200, 1600, 512, 683, 512, FL_FLOAT32, LANCZOS | FINAL},
    {"lanczos 1600x1200 to 512", 1600, 1200, 683, 512, 512, FL_FLOAT32, LANCZOS | FINAL},
    {"lanczos 4000x3000 to 512", 4000, 3000, 683, 512, 512, FL_FLOAT32, LANCZOS | FINAL},
    {"copy 224x224 streamed", 224, 224, 224, 224, 224, FL_FLOAT32, FINAL},
    {"tiny 32x32 cached", 32, 32, 32, 32, 32, FL_FLOAT32, INTERLEAVED | FLIP},
    {"tiny 32x32 batch", 32, 32, 32, 32, 32, FL_FLOAT32, INTERLEAVED | FLIP | BATCH},
    {"tiny 32x32 streamed", 32, 32, 32, 32, 32, FL_FLOAT32, INTERLEAVED | FLIP | FINAL},
    {"tiny 32x32 padded cached", 32, 32, 32, 32, 32, FL_FLOAT32, INTERLEAVED | FLIP | PADDED},
};

typedef struct bench {
    fl_arena arena;
    fl_rng rng;
    uint8_t *source, *batch;
    size_t batch_used_bytes;
} bench;

static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void *checked(void *memory) {
    if (!memory) {
        fputs("render: out of memory\n", stderr);
        exit(1);
    }
    return memory;
}

static uint8_t *next_out(bench *b, const bench_case *c) {
    size_t item_bytes = c->dtype == FL_UINT8 ? 1 : c->dtype == FL_FLOAT32 ? 4 : 2;
    size_t size_bytes = (size_t)c->window * (size_t)c->window * 3 * item_bytes;
    if (!(c->flags & BATCH) || b->batch_used_bytes + size_bytes > BATCH_BYTES)
        b->batch_used_bytes = 0;
    b->batch_used_bytes += size_bytes;
    return b->batch + b->batch_used_bytes - size_bytes;
}

/* Every strip comes from the same memory, which is in cache as a decoder's strip is. */
static void feed(bench *b, const bench_case *c, fl_renderer *renderer) {
    fl_rect input = fl_renderer_input(renderer);
    fl_strip strip = {.is_interleaved = c->flags & INTERLEAVED};
    size_t width = (size_t)input.width;
    strip.stride_bytes = strip.is_interleaved ? 3 * width : fl_round_up(width, FL_CACHE_LINE);
    for (size_t p = 0; p < 3; p++)
        strip.plane[p] = b->source + (c->flags & GREY ? 0 : p * STRIP_ROWS * strip.stride_bytes);
    if (c->flags & PADDED) {
        static const uint8_t black[FL_MAX_CHANNELS];
        uint8_t *cropped =
            checked(fl_arena_alloc(&b->arena, strip.stride_bytes, (size_t)input.height));
        input.x += (int32_t)fl_rng_below(&b->rng, 2 * PADDING + 1) - PADDING;
        input.y += (int32_t)fl_rng_below(&b->rng, 2 * PADDING + 1) - PADDING;
        fl_crop_padded(b->source, strip.stride_bytes, input.width, input.height, 3, input,
                       FL_PAD_CONSTANT, black, cropped);
        strip.plane[0] = cropped;
    }
    int32_t most_rows = input.height <= 2 * STRIP_ROWS ? input.height : STRIP_ROWS;
    for (; strip.first_row < input.height; strip.first_row += strip.rows) {
        strip.rows = FL_MIN(most_rows, input.height - strip.first_row);
        fl_renderer_write(renderer, &strip);
    }
}

static double time_round_ns(bench *b, const bench_case *c, fl_isa isa, int images) {
    fl_pixel_format format = {
        c->dtype, !(c->flags & HWC), {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
    fl_render_spec spec = {
        .channels = 3,
        .source_width = c->source_width,
        .source_height = c->source_height,
        .resized_width = c->resized_width,
        .resized_height = c->resized_height,
        .filter = c->flags & BICUBIC   ? FL_FILTER_BICUBIC
                  : c->flags & LANCZOS ? FL_FILTER_LANCZOS
                  : c->flags & NEAREST ? FL_FILTER_NEAREST
                                       : FL_FILTER_BILINEAR,
        .window = {(c->resized_width - c->window) / 2, (c->resized_height - c->window) / 2,
                   c->window, c->window},
        .flip_x = c->flags & FLIP,
        .format = &format,
        .is_final = c->flags & STREAMED,
    };
    double start_ns = cpu_ns();
    for (int i = 0; i < images; i++) {
        fl_arena_reset(&b->arena);
        spec.out = next_out(b, c);
        feed(b, c, checked(fl_renderer_create_for(isa, &spec, &b->arena)));
    }
    return (cpu_ns() - start_ns) / images;
}

static int compare_doubles(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static void time_case(bench *b, const bench_case *c, fl_isa isa) {
    b->batch_used_bytes = 0;
    time_round_ns(b, c, isa, 2);
    int images = 1 + (int)(ROUND_NS / FL_MAX(time_round_ns(b, c, isa, 2), 100));
    double rounds_ns[ROUNDS];
    for (size_t i = 0; i < ROUNDS; i++)
        rounds_ns[i] = time_round_ns(b, c, isa, images);
    qsort(rounds_ns, ROUNDS, sizeof *rounds_ns, compare_doubles);
    printf("%-32s %-7s %10.2f %10.2f\n", c->name, fl_isa_name(isa), rounds_ns[0] / 1e3,
           rounds_ns[ROUNDS / 2] / 1e3);
}

int main(int argc, char **argv) {
    bench b = {.source = checked(fl_alloc_block(SOURCE_BYTES)),
               .batch = checked(fl_alloc_block(BATCH_BYTES))};
    for (size_t i = 0; i < SOURCE_BYTES; i++)
        b.source[i] = (uint8_t)fl_rng_next(&b.rng);
    memset(b.batch, 1, BATCH_BYTES);

    printf("%-32s %-7s %10s %10s\n", "case", "kernels", "least us", "median us");
    for (size_t i = 0; i < FL_COUNT(cases); i++)
        for (fl_isa isa = FL_ISA_SCALAR; isa <= FL_ISA_NEON; isa++)
            if (fl_isa_is_supported(isa) && (argc < 2 || strstr(cases[i].name, argv[1])) &&
                (argc < 3 || strcmp(fl_isa_name(isa), argv[2]) == 0))
                time_case(&b, &cases[i], isa);

    fl_arena_free(&b.arena);
    fl_free_block(b.source, SOURCE_BYTES);
    fl_free_block(b.batch, BATCH_BYTES);
    return 0;
}
