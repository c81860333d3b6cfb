#include "support/jpeg_cases.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>

static const int luma_across[SAMPLINGS] = {1, 1, 2, 2, 1}, luma_down[SAMPLINGS] = {1, 1, 1, 2, 2};

static uint32_t below(fl_rng *rng, uint32_t bound) {
    return (uint32_t)fl_rng_below(rng, bound);
}

static void *take(fl_arena *arena, size_t size_bytes) {
    void *memory = fl_arena_alloc(arena, size_bytes, 1);
    if (!memory)
        abort();
    return memory;
}

static fl_bytes exact_copy(const void *data, size_t size_bytes, fl_arena *arena) {
    return (fl_bytes){memcpy(take(arena, size_bytes), data, size_bytes), size_bytes};
}

/* Gives the symbols a random order and random lengths, which leave the code of all ones free. A
 * tapered code has only a few of each length, as a photo's has. */
static void make_odd_code(uint8_t counts[16], uint8_t *symbols, uint32_t count, bool is_tapered,
                          fl_rng *rng) {
    for (uint32_t i = count; i > 1; i--) {
        uint32_t other = below(rng, i);
        uint8_t moved = symbols[other];
        symbols[other] = symbols[i - 1];
        symbols[i - 1] = moved;
    }
    memset(counts, 0, 16);
    uint32_t space = 0xFFFF, shortest = 1 + below(rng, 9), spread = 1 + below(rng, 17 - shortest);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t bits = is_tapered ? 1 : shortest + below(rng, spread);
        uint32_t share = is_tapered ? 2 + below(rng, 4) : 0;
        while ((0x10000u >> bits) + (count - 1 - i) > space ||
               (bits < 16 && share * (0x10000u >> bits) > space))
            bits++;
        space -= 0x10000u >> bits;
        counts[bits - 1]++;
    }
}

static JHUFF_TBL *make_odd_table(j_compress_ptr encoder, const JHUFF_TBL *standard, fl_rng *rng) {
    JHUFF_TBL *table = jpeg_alloc_huff_table((j_common_ptr)encoder);
    *table = *standard;
    uint32_t count = 0;
    for (int bits = 1; bits <= 16; bits++)
        count += table->bits[bits];
    make_odd_code(table->bits + 1, table->huffval, count, false, rng);
    return table;
}

static void set_tables(j_compress_ptr encoder, jpeg_tables tables, fl_rng *rng) {
    encoder->optimize_coding = tables == TABLES_OPTIMISED;
    for (int c = 0; c < encoder->num_components && tables >= TABLES_SHARED; c++) {
        int id = tables == TABLES_ODD ? 1 + c : 0;
        encoder->comp_info[c].dc_tbl_no = encoder->comp_info[c].ac_tbl_no = id;
        if (tables == TABLES_ODD) {
            encoder->dc_huff_tbl_ptrs[id] =
                make_odd_table(encoder, encoder->dc_huff_tbl_ptrs[0], rng);
            encoder->ac_huff_tbl_ptrs[id] =
                make_odd_table(encoder, encoder->ac_huff_tbl_ptrs[0], rng);
        }
    }
}

static void paint_row(uint8_t *row, jpeg_recipe recipe, int channels, uint32_t y, uint64_t seed) {
    uint32_t patch_side = 5 + (uint32_t)(seed % 90);
    fl_rng noise = {seed, (uint64_t)y << 32};
    for (uint32_t x = 0; x < (uint32_t)recipe.width; x++) {
        uint64_t patch = fl_mix(seed + x / patch_side + ((uint64_t)(y / patch_side) << 32));
        uint64_t grain = fl_rng_next(&noise);
        for (int c = 0; c < channels; c++, grain >>= 8) {
            uint32_t base = (uint8_t)(patch >> (8 + 8 * c)), ramp = base + x * (uint32_t)c + 2 * y;
            uint32_t kinds[8] = {base,
                                 base,
                                 ramp,
                                 ramp + grain % 4,
                                 ramp + grain % 16,
                                 base + grain % 32,
                                 grain % 256,
                                 grain % 2 * 255};
            *row++ = (uint8_t)kinds[patch % 8];
        }
    }
}

static void say_nothing(j_common_ptr encoder, int level) {
    (void)encoder;
    (void)level;
}

fl_bytes jpeg_make_barred_photo(jpeg_recipe recipe, uint32_t bar_rows, fl_rng *rng,
                                fl_arena *arena) {
    struct jpeg_compress_struct encoder;
    struct jpeg_error_mgr errors;
    encoder.err = jpeg_std_error(&errors);
    errors.emit_message = say_nothing;
    jpeg_create_compress(&encoder);
    unsigned char *bytes = NULL;
    unsigned long size_bytes = 0;
    jpeg_mem_dest(&encoder, &bytes, &size_bytes);
    int channels = recipe.sampling == SAMPLING_GREY ? 1 : 3;
    encoder.image_width = (JDIMENSION)recipe.width;
    encoder.image_height = (JDIMENSION)recipe.height;
    encoder.input_components = channels;
    encoder.in_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&encoder);
    jpeg_set_quality(&encoder, recipe.quality, (boolean)below(rng, 2));
    /* The sampling factors of a lone component mean nothing. */
    encoder.comp_info[0].h_samp_factor =
        channels == 1 ? 1 + (int)below(rng, 2) : luma_across[recipe.sampling];
    encoder.comp_info[0].v_samp_factor =
        channels == 1 ? 1 + (int)below(rng, 2) : luma_down[recipe.sampling];
    encoder.restart_interval = recipe.restart_mcus;
    set_tables(&encoder, recipe.tables, rng);
    jpeg_start_compress(&encoder, TRUE);
    uint8_t *row = take(arena, (size_t)recipe.width * 3);
    uint64_t seed = fl_rng_next(rng);
    for (uint32_t y = 0; y < (uint32_t)recipe.height; y++) {
        if (bar_rows && y / bar_rows % 2 == 0)
            memset(row, 255, (size_t)recipe.width * 3);
        else
            paint_row(row, recipe, channels, y, seed);
        jpeg_write_scanlines(&encoder, &row, 1);
    }
    jpeg_finish_compress(&encoder);
    jpeg_destroy_compress(&encoder);
    fl_bytes file = exact_copy(bytes, size_bytes, arena);
    free(bytes);
    return file;
}

fl_bytes jpeg_make_photo(jpeg_recipe recipe, fl_rng *rng, fl_arena *arena) {
    return jpeg_make_barred_photo(recipe, 0, rng, arena);
}

typedef struct writer {
    uint8_t *at;
    uint64_t pending;
    uint32_t pending_bits;
} writer;

typedef struct crafted_code {
    uint32_t count;
    uint8_t symbols[64], lengths[64];
    uint16_t words[64];
} crafted_code;

static void put_bytes(writer *out, const uint8_t *bytes, size_t count) {
    memcpy(out->at, bytes, count);
    out->at += count;
}

#define PUT(out, ...)                                                                              \
    put_bytes(out, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

static void put_bits(writer *out, uint32_t value, uint32_t bits) {
    out->pending = out->pending << bits | value;
    for (out->pending_bits += bits; out->pending_bits >= 8; out->pending_bits -= 8) {
        uint8_t byte = (uint8_t)(out->pending >> (out->pending_bits - 8));
        *out->at++ = byte;
        if (byte == 0xFF)
            *out->at++ = 0;
    }
}

static void put_marker(writer *out, uint8_t marker, fl_rng *rng) {
    uint32_t padding_bits = (8 - out->pending_bits) % 8;
    put_bits(out, (1u << padding_bits) - 1, padding_bits);
    if (below(rng, 8) == 0)
        PUT(out, 0xFF);
    PUT(out, 0xFF, marker);
}

static crafted_code put_code(writer *out, int id, bool is_ac, uint32_t most_size, bool is_tapered,
                             fl_rng *rng) {
    crafted_code code = {.count = 1 + below(rng, is_ac ? 64 : 16)};
    uint32_t most_run = is_ac ? below(rng, 16) : 0;
    for (uint32_t i = 0; i < code.count; i++) {
        uint32_t run = is_ac && below(rng, 16) == 0 ? 15 : below(rng, most_run + 1);
        code.symbols[i] = (uint8_t)(run << 4 | below(rng, most_size + 1));
    }
    uint8_t counts[16];
    make_odd_code(counts, code.symbols, code.count, is_tapered, rng);
    for (uint32_t bits = 1, i = 0, word = 0; bits <= 16; bits++, word *= 2) {
        for (uint32_t n = 0; n < counts[bits - 1]; n++, i++) {
            code.lengths[i] = (uint8_t)bits;
            code.words[i] = (uint16_t)word++;
        }
    }
    PUT(out, 0xFF, 0xC4, 0, (uint8_t)(19 + code.count), (uint8_t)(is_ac << 4 | id));
    put_bytes(out, counts, sizeof counts);
    put_bytes(out, code.symbols, code.count);
    return code;
}

static uint8_t put_symbol(writer *out, const crafted_code *code, fl_rng *rng) {
    uint32_t i = below(rng, 1 + below(rng, code->count)), size = code->symbols[i] & 15;
    put_bits(out, code->words[i], code->lengths[i]);
    put_bits(out, below(rng, 1u << size), size);
    return code->symbols[i];
}

static void put_block(writer *out, const crafted_code *dc, const crafted_code *ac, fl_rng *rng) {
    put_symbol(out, dc, rng);
    for (int k = 1; k < 64;) {
        uint8_t symbol = put_symbol(out, ac, rng);
        k += symbol % 16 == 0 && symbol != 0xF0 ? 64 : symbol / 16 + 1;
    }
}

fl_bytes jpeg_make_crafted(jpeg_recipe recipe, fl_rng *rng, fl_arena *arena) {
    int components = recipe.sampling == SAMPLING_GREY ? 1 : 3;
    int across = luma_across[recipe.sampling], down = luma_down[recipe.sampling];
    int mcus = ((recipe.width - 1) / (8 * across) + 1) * ((recipe.height - 1) / (8 * down) + 1);
    uint8_t *bytes = take(arena, 2048 + (size_t)mcus * 6 * 520);
    writer out = {.at = bytes};
    PUT(&out, 0xFF, 0xD8, 0xFF, 0xDB, 0, 131, 0x10);
    uint32_t most_quant = 1u << below(rng, 17), most_size = 1 + below(rng, 15);
    for (int k = 0; k < 64; k++) {
        uint32_t quant = 1 + below(rng, most_quant);
        PUT(&out, (uint8_t)(quant >> 8), (uint8_t)quant);
    }
    PUT(&out, 0xFF, 0xC1, 0, (uint8_t)(8 + 3 * components), 8, (uint8_t)(recipe.height >> 8),
        (uint8_t)recipe.height, (uint8_t)(recipe.width >> 8), (uint8_t)recipe.width,
        (uint8_t)components);
    for (int c = 0; c < components; c++)
        PUT(&out, (uint8_t)(7 * c), c ? 0x11 : (uint8_t)(across << 4 | down), 0);
    bool is_usual = recipe.tables == TABLES_OPTIMISED;
    int ids[3] = {0, 1, is_usual ? 1 : 2};
    crafted_code dc[3], ac[3];
    for (int id = 0; id <= ids[components - 1]; id++) {
        dc[id] = put_code(&out, id, false, most_size, is_usual, rng);
        ac[id] = put_code(&out, id, true, most_size, is_usual, rng);
    }
    PUT(&out, 0xFF, 0xDD, 0, 4, (uint8_t)(recipe.restart_mcus >> 8), (uint8_t)recipe.restart_mcus);
    PUT(&out, 0xFF, 0xDA, 0, (uint8_t)(6 + 2 * components), (uint8_t)components);
    for (int c = 0; c < components; c++)
        PUT(&out, (uint8_t)(7 * c), (uint8_t)(ids[c] << 4 | ids[c]));
    PUT(&out, 0, 63, 0);
    for (unsigned mcu = 0; mcu < (unsigned)mcus; mcu++) {
        if (recipe.restart_mcus && mcu && mcu % recipe.restart_mcus == 0)
            put_marker(&out, (uint8_t)(0xD0 + (mcu / recipe.restart_mcus - 1) % 8), rng);
        for (int c = 0; c < components; c++) {
            for (int block = 0; block < (c ? 1 : across * down); block++)
                put_block(&out, &dc[ids[c]], &ac[ids[c]], rng);
        }
    }
    put_marker(&out, 0xD9, rng);
    return exact_copy(bytes, (size_t)(out.at - bytes), arena);
}

typedef struct reference_run {
    struct jpeg_decompress_struct decoder;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    jpeg_reference result;
} reference_run;

static void escape(j_common_ptr decoder) {
    longjmp(((reference_run *)decoder)->escape, 1);
}

static void note_warning(j_common_ptr decoder, int level) {
    if (level < 0 && decoder->err->msg_code != JWRN_JFIF_MAJOR)
        ((reference_run *)decoder)->result.has_bad_scan = true;
}

static bool is_our_kind(j_decompress_ptr decoder) {
    if (decoder->arith_code || jpeg_has_multiple_scans(decoder) || decoder->data_precision != 8)
        return false;
    if (decoder->jpeg_color_space != JCS_YCbCr)
        return decoder->jpeg_color_space == JCS_GRAYSCALE;
    const jpeg_component_info *all = decoder->comp_info;
    return all[0].h_samp_factor <= 2 && all[0].v_samp_factor <= 2 &&
           all[1].h_samp_factor * all[1].v_samp_factor == 1 &&
           all[2].h_samp_factor * all[2].v_samp_factor == 1;
}

static void run_reference(reference_run *run, fl_bytes file, fl_arena *arena) {
    j_decompress_ptr decoder = &run->decoder;
    if (setjmp(run->escape))
        return;
    jpeg_mem_src(decoder, file.data, file.size);
    jpeg_read_header(decoder, TRUE);
    run->result.is_our_kind = is_our_kind(decoder);
    decoder->scale_num = 1;
    decoder->scale_denom = (unsigned)run->result.shrink;
    decoder->dct_method = JDCT_ISLOW;
    decoder->do_fancy_upsampling = TRUE;
    jpeg_start_decompress(decoder);
    run->result.width = (int32_t)decoder->output_width;
    run->result.height = (int32_t)decoder->output_height;
    run->result.channels = decoder->output_components;
    size_t row_bytes = (size_t)decoder->output_width * (size_t)decoder->output_components;
    uint8_t *pixels = take(arena, row_bytes * decoder->output_height);
    while (decoder->output_scanline < decoder->output_height) {
        uint8_t *row = pixels + row_bytes * decoder->output_scanline;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    jpeg_finish_decompress(decoder);
    run->result.pixels = pixels;
}

jpeg_reference jpeg_decode_reference(fl_bytes file, int32_t shrink, fl_arena *arena) {
    reference_run run = {.result.shrink = shrink};
    run.decoder.err = jpeg_std_error(&run.errors);
    run.errors.error_exit = escape;
    run.errors.emit_message = note_warning;
    jpeg_create_decompress(&run.decoder);
    run_reference(&run, file, arena);
    jpeg_destroy_decompress(&run.decoder);
    return run.result;
}

bool jpeg_reference_overflows_alike(int32_t shrink) {
#if defined(__x86_64__) && defined(WITH_SIMD)
    return shrink == 1 && !getenv("JSIMD_FORCENONE");
#else
    (void)shrink;
    return false;
#endif
}

static void random_span(int32_t side, fl_rng *rng, int32_t *start, int32_t *size) {
    uint32_t most = below(rng, 4) ? (uint32_t)side : FL_MIN((uint32_t)side, 3);
    *size = 1 + (int32_t)below(rng, most);
    int32_t last = side - *size, anywhere = (int32_t)below(rng, (uint32_t)last + 1);
    int32_t starts[] = {0,        last,     anywhere / 16 * 16,
                        anywhere, anywhere, FL_MAX((anywhere + *size) / 16 * 16 - *size, 0)};
    *start = starts[below(rng, FL_COUNT(starts))];
}

fl_rect jpeg_random_rect(int32_t width, int32_t height, fl_rng *rng) {
    fl_rect rect;
    random_span(width, rng, &rect.x, &rect.width);
    random_span(height, rng, &rect.y, &rect.height);
    return rect;
}

static void compare_strip(void *user, const fl_strip *strip) {
    jpeg_comparison *seen = user;
    const jpeg_reference *reference = seen->reference;
    if (strip->first_row == 0)
        *seen = (jpeg_comparison){.reference = reference, .rect = seen->rect};
    if (strip->first_row != seen->rows || strip->rows <= 0 || strip->is_interleaved ||
        strip->first_row + strip->rows > seen->rect.height) {
        seen->rows = -1;
        return;
    }
    size_t channels = (size_t)reference->channels, width = (size_t)seen->rect.width;
    for (int32_t y = 0; y < strip->rows; y++, seen->rows++) {
        size_t first = (size_t)(seen->rect.y + seen->rows) * (size_t)reference->width;
        const uint8_t *wanted = reference->pixels + (first + (size_t)seen->rect.x) * channels;
        for (size_t c = 0; c < 3; c++) {
            const uint8_t *row = strip->plane[c] + (size_t)y * strip->stride_bytes;
            const uint8_t *samples = wanted + c % channels;
            int64_t wrong = 0;
            for (size_t x = 0; x < width; x++)
                wrong += row[x] != samples[x * channels];
            seen->wrong_samples += wrong;
            /* The address sanitizer objects if the promised slack is not there. */
            (void)*(const volatile uint8_t *)&row[width + FL_STRIP_SLACK_BYTES - 1];
        }
    }
}

fl_strip_sink jpeg_comparing_sink(jpeg_comparison *comparison) {
    return (fl_strip_sink){compare_strip, comparison};
}
