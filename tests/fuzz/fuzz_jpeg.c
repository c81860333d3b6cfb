/* Our JPEG decoder against libjpeg-turbo. Whatever file it accepts, libjpeg-turbo must find clean
 * and decode to the same pixels, on a first visit and from a record. A damaged record must stay in
 * bounds. The CUDA kernels, run on the host, must give our decoder's pixels.
 *
 * An input that starts like a JPEG is one. Any other seeds a crafted file and edits it, since few
 * random changes leave a scan valid. The stages are called directly, so that each instruction set
 * runs and no store fills up. The sanitizers cannot see into assembly, but they do see the scalar
 * lanes. */
#include "codec/jpeg/crop.h"
#include "codec/jpeg/survey.h"
#include "kernels/cuda/batch.h"
#include "ops/image/device_job.h"
#include "support/jpeg_cases.h"

#include <stdio.h>
#include <stdlib.h>

#define MOST_PIXELS (1 << 19)

#define REQUIRE(holds) ((holds) ? (void)0 : (fputs("failed: " #holds "\n", stderr), abort()))

typedef struct trial {
    fl_arena arena;
    fl_rng rng;
    fl_jpeg jpeg;
    jpeg_reference reference;
    fl_jpeg_huffman *huffman;
} trial;

static uint32_t below(trial *run, size_t bound) {
    return (uint32_t)fl_rng_below(&run->rng, bound);
}

static fl_bytes craft(trial *run, const uint8_t *data, size_t size_bytes) {
    size_t seed_bytes = FL_MIN(size_bytes, 8);
    run->rng.key = fl_hash_bytes(0, data, seed_bytes);
    jpeg_recipe recipe = {.width = 1 + (int32_t)below(run, 100)};
    recipe.height = 1 + (int32_t)below(run, 100);
    recipe.sampling = below(run, SAMPLINGS);
    recipe.tables = below(run, 2) ? TABLES_OPTIMISED : TABLES_ODD;
    recipe.restart_mcus = below(run, 2) ? below(run, 20) : 0;
    fl_bytes file = jpeg_make_crafted(recipe, &run->rng, &run->arena);
    for (size_t i = seed_bytes; i + 3 <= size_bytes && i < 24; i += 3)
        ((uint8_t *)file.data)[(size_t)(data[i] << 8 | data[i + 1]) % file.size] ^= data[i + 2];
    return file;
}

static bool is_exact(const jpeg_comparison *seen) {
    return seen->rows == seen->rect.height &&
           (seen->wrong_samples == 0 || !jpeg_reference_overflows_alike(seen->reference->shrink));
}

static jpeg_comparison random_crop(trial *run) {
    return (jpeg_comparison){
        .reference = &run->reference,
        .rect = jpeg_random_rect(run->reference.width, run->reference.height, &run->rng)};
}

static const fl_jpeg_kernels *random_kernels(trial *run) {
    fl_isa isa = (fl_isa)below(run, FL_ISA_NEON + 1);
    return fl_jpeg_kernels_for(fl_isa_is_supported(isa) ? isa : fl_isa_active());
}

static const fl_jpeg_entry *survey(trial *run, const fl_jpeg_kernels *kernels) {
    fl_jpeg_stream stream;
    if (!fl_jpeg_read_stream(&stream, run->jpeg.frame, UINT32_MAX, kernels, &run->arena))
        return NULL;
    return fl_jpeg_survey(run->huffman, &stream, kernels, &run->arena);
}

static bool visit_later(trial *run, const fl_jpeg_frame *frame, fl_bytes record,
                        jpeg_comparison *seen) {
    const fl_jpeg_kernels *kernels = random_kernels(run);
    fl_jpeg_cut cut = {seen->rect, seen->reference->shrink};
    fl_jpeg_entries entries;
    fl_jpeg_stream stream;
    return fl_jpeg_unpack_entries(frame, record, &run->arena, &entries) &&
           fl_jpeg_read_stream(&stream, frame, fl_jpeg_crop_end_bit(frame, entries, cut), kernels,
                               &run->arena) &&
           fl_jpeg_decode_crop(run->huffman, &stream, entries, cut, jpeg_comparing_sink(seen),
                               kernels, &run->arena);
}

static fl_bytes damage(trial *run, fl_bytes record) {
    size_t size_bytes = below(run, 8) ? record.size : below(run, record.size + 9);
    uint8_t *bytes = fl_arena_alloc(&run->arena, size_bytes, 1);
    REQUIRE(bytes);
    for (size_t i = 0; i < size_bytes; i++)
        bytes[i] = record.data[i % record.size];
    for (uint32_t edits = 1u << below(run, 5); size_bytes && edits > 0; edits--) {
        uint8_t *edited = &bytes[below(run, size_bytes)];
        *edited ^= (uint8_t)(1 << below(run, 8));
    }
    return (fl_bytes){bytes, size_bytes};
}

static void try_records(trial *run, const fl_jpeg_entry *every_mcu) {
    /* The file's size sets only the budget, and a small file would get no record. */
    fl_jpeg_frame frame = *run->jpeg.frame;
    frame.file.size = 1700 + below(run, 100 * (size_t)frame.mcu_count + 200);
    fl_bytes record;
    if (!fl_jpeg_pack_entries(&frame, every_mcu, &run->arena, &record))
        return;
    jpeg_comparison seen = random_crop(run);
    REQUIRE(visit_later(run, &frame, record, &seen) && is_exact(&seen));
    for (int i = 0; i < 3; i++) {
        seen = random_crop(run);
        REQUIRE(!visit_later(run, &frame, damage(run, record), &seen) ||
                seen.rows == seen.rect.height);
    }
}

static void try_device(trial *run, fl_bytes file) {
    fl_meter meter = {0};
    fl_view view = {.arena = &run->arena, .env.meter = &meter};
    fl_decode_options options = {.apply_exif_orientation = true};
    fl_bytes job;
    REQUIRE(fl_view_of_encoded(&view, file, &options, NULL) == FL_OK);
    fl_rect rect = jpeg_random_rect(view.window.width, view.window.height, &run->rng);
    REQUIRE(fl_view_crop(&view, rect, NULL) == FL_OK);
    REQUIRE(fl_device_job_of(&view, true, NULL, &job, NULL) == FL_OK);
    fl_cuda_batch *batch = fl_arena_alloc(&run->arena, fl_cuda_batch_bytes(&job, 1), 1);
    REQUIRE(batch);
    fl_cuda_pack(&job, 1, 0, batch);
    fl_cuda_launch memory = {(const uint8_t *)batch,
                             fl_arena_alloc(&run->arena, batch->scratch_bytes, 1),
                             fl_arena_alloc(&run->arena, batch->image_bytes, 1), 0};
    int64_t wrong;
    REQUIRE(fl_cuda_launch_all(batch, memory, fl_cuda_launch_on_host, &run->rng.key, NULL) ==
            FL_OK);
    REQUIRE(fl_cuda_find_difference(batch, memory.out, &wrong, NULL) == FL_OK && wrong < 0);
}

static void try_file(trial *run, fl_bytes file) {
    if (!fl_jpeg_open(&run->jpeg, file, &run->arena))
        return;
    const fl_jpeg_frame *frame = run->jpeg.frame;
    run->huffman = fl_jpeg_huffman_create(frame, &run->arena);
    REQUIRE(run->huffman);
    const fl_jpeg_entry *every_mcu = survey(run, &fl_jpeg_scalar_kernels);
    const fl_jpeg_entry *again = survey(run, random_kernels(run));
    REQUIRE(!again == !every_mcu);
    for (uint32_t mcu = 0; again && mcu < frame->mcu_count; mcu++)
        REQUIRE(again[mcu].bit == every_mcu[mcu].bit &&
                memcmp(again[mcu].dc, every_mcu[mcu].dc, sizeof again->dc) == 0);
    if (!every_mcu || (int64_t)frame->width * frame->height > MOST_PIXELS)
        return;

    int32_t shrink = below(run, 3) ? 1 : 2 << below(run, 3);
    run->reference = jpeg_decode_reference(file, shrink, &run->arena);
    REQUIRE(run->reference.pixels && !run->reference.has_bad_scan);
    REQUIRE(run->reference.width == (frame->width - 1) / shrink + 1);
    REQUIRE(run->reference.height == (frame->height - 1) / shrink + 1);
    jpeg_comparison seen = random_crop(run);
    if (below(run, 2))
        seen.rect = (fl_rect){0, 0, run->reference.width, run->reference.height};
    REQUIRE(fl_jpeg_read(&run->jpeg, seen.rect, shrink, NULL, jpeg_comparing_sink(&seen),
                         &run->arena) == FL_JPEG_FIRST_VISIT);
    REQUIRE(is_exact(&seen));
    try_records(run, every_mcu);
    if (below(run, 4) == 0)
        try_device(run, file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    static trial run;
    fl_arena_reset(&run.arena);
    run.rng = (fl_rng){0};
    bool is_jpeg = size_bytes >= 2 && data[0] == 0xFF && data[1] == 0xD8;
    fl_bytes file = is_jpeg ? (fl_bytes){data, size_bytes} : craft(&run, data, size_bytes);
    run.rng = (fl_rng){fl_hash_bytes(0, data, size_bytes), 0};
    try_file(&run, file);
    return 0;
}
