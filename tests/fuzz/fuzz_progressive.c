/* Our progressive decoder against libjpeg-turbo. Whatever file it accepts, libjpeg-turbo must find
 * clean and decode to the same pixels, on a first visit and from a record. A damaged record must
 * stay in bounds.
 *
 * An input that starts like a JPEG is one. Any other seeds a file with a scan script of its own,
 * and edits it. The stages are called directly, so that each instruction set runs and no store
 * fills up. */
#include "codec/jpeg/progressive/rows.h"
#include "support/progressive_cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_PIXELS (1 << 19)

#define REQUIRE(holds) ((holds) ? (void)0 : (fputs("failed: " #holds "\n", stderr), abort()))

static fl_arena arena;
static fl_rng rng;

static int32_t below(size_t bound) {
    return (int32_t)fl_rng_below(&rng, bound);
}

static fl_bytes craft(const uint8_t *data, size_t size_bytes) {
    size_t seed_bytes = FL_MIN(size_bytes, 8);
    rng = (fl_rng){fl_hash_bytes(0, data, seed_bytes), 0};
    int32_t width = 1 + below(150);
    fl_bytes file = progressive_make_photo(width, 1 + below(50), &rng, &arena);
    for (size_t i = seed_bytes; i + 3 <= size_bytes && i < 24; i += 3)
        ((uint8_t *)file.data)[(size_t)(data[i] << 8 | data[i + 1]) % file.size] ^= data[i + 2];
    return file;
}

static fl_scan_request any_request(const jpeg_reference *reference, jpeg_comparison *seen) {
    *seen = (jpeg_comparison){.reference = reference,
                              .rect = jpeg_random_rect(reference->width, reference->height, &rng)};
    if (below(3) == 0)
        seen->rect = (fl_rect){0, 0, reference->width, reference->height};
    return (fl_scan_request){{seen->rect, reference->shrink},
                             jpeg_comparing_sink(seen),
                             fl_scan_kernels_for(below(2) ? fl_isa_active() : FL_ISA_SCALAR)};
}

static bool is_exact(const jpeg_comparison *seen) {
    return seen->rows == seen->rect.height &&
           (seen->wrong_samples == 0 || !jpeg_reference_overflows_alike(seen->reference->shrink));
}

static void try_record(fl_progressive file, const jpeg_reference *reference) {
    /* The file's size sets only the budget, and a small file would get no record. */
    file.frame.file.size = 1700 + (size_t)below((size_t)1000 << below(8));
    fl_scan_record record;
    if (!fl_scan_record_plan(&record, &file))
        return;
    record.bytes = fl_arena_alloc(&arena, record.size_bytes, 1);
    REQUIRE(record.bytes);
    memset(record.bytes, 0, record.size_bytes);
    jpeg_comparison seen;
    fl_scan_request request = any_request(reference, &seen);
    REQUIRE(fl_scan_first_visit(&file, &record, &request, &arena) && is_exact(&seen));
    request = any_request(reference, &seen);
    REQUIRE(fl_scan_later_visit(&record, &request, &arena) && is_exact(&seen));
    for (int edits = 1; edits <= 64; edits *= 8) {
        for (int i = 0; i < edits; i++) {
            uint8_t *edited = &record.bytes[below(record.size_bytes)];
            *edited ^= (uint8_t)(1 << below(8));
        }
        request = any_request(reference, &seen);
        REQUIRE(!fl_scan_later_visit(&record, &request, &arena) || seen.rows == seen.rect.height);
    }
}

static bool is_clean(const fl_progressive *file, fl_isa isa) {
    return fl_scan_first_visit(file, NULL, &(fl_scan_request){.kernels = fl_scan_kernels_for(isa)},
                               &arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    fl_arena_reset(&arena);
    bool is_jpeg = size_bytes >= 2 && data[0] == 0xFF && data[1] == 0xD8;
    fl_bytes encoded = is_jpeg ? (fl_bytes){data, size_bytes} : craft(data, size_bytes);
    rng = (fl_rng){fl_hash_bytes(0, data, size_bytes), 0};
    const fl_progressive *file = fl_progressive_open(encoded, &arena);
    if (!file)
        return 0;
    bool is_accepted = is_clean(file, FL_ISA_SCALAR);
    REQUIRE(is_clean(file, fl_isa_active()) == is_accepted);
    if (!is_accepted || (int64_t)file->frame.width * file->frame.height > MOST_PIXELS)
        return 0;
    int32_t shrink = below(3) ? 1 : 2 << below(3);
    jpeg_reference reference = jpeg_decode_reference(encoded, shrink, &arena);
    REQUIRE(reference.pixels && !reference.has_bad_scan);
    try_record(*file, &reference);
    return 0;
}
