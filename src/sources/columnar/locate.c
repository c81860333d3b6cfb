/* A plain page has the definition levels of its rows, and then each value that is not null after
 * its size. A dictionary page has only such values, and the pages after it have their numbers. */
#include "sources/columnar/locate.h"

#include "sources/columnar/snappy.h"
#include "sources/varint.h"

#include <string.h>

enum {
    PLAIN = 0,
    PLAIN_DICTIONARY = 2,
    RLE = 3,
    RLE_DICTIONARY = 8,
    MOST_SKIPPED_BYTES = 2 * FL_SNAPPY_HISTORY_BYTES,
    MOST_NUMBER_BYTES = 64 << 20, /* of a page's levels, or of its numbers in the dictionary */
    MOST_DICTIONARY_VALUES = 1 << 22
};

typedef struct locating {
    fl_page_input *input;
    fl_snappy_walk *walk; /* if the chunk is compressed */
    bool is_walking;      /* the page at hand is too */
    uint64_t at, end;     /* otherwise, in the file */
    fl_location *dictionary;
    size_t dictionary_count;
    fl_arena scratch; /* of the page */
} locating;

static fl_status fail_damaged(fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT, "a page is damaged");
}

static fl_status fail_unusual(fl_error *err) {
    return fl_fail(err, FL_ERR_UNSUPPORTED, "its values cannot be read alone");
}

/* ---- The content of a page, front to back ---- */

static fl_status enter(locating *self, const fl_parquet_page *page, fl_error *err) {
    self->at = page->offset + page->level_bytes;
    self->end = page->offset + page->stored_bytes;
    self->is_walking = self->walk && page->is_compressed && self->at < self->end;
    if (!self->is_walking)
        return page->stored_bytes == page->expanded_bytes ? FL_OK : fail_damaged(err);
    return fl_snappy_start(self->walk, self->input, self->at, self->end - self->at,
                           page->expanded_bytes - page->level_bytes, err);
}

static uint64_t bytes_left(const locating *self) {
    return self->is_walking ? self->walk->out_end - self->walk->at.out : self->end - self->at;
}

static fl_status take(locating *self, size_t size_bytes, void *into, fl_error *err) {
    if (size_bytes > bytes_left(self))
        return fail_damaged(err);
    if (self->is_walking)
        return fl_snappy_take(self->walk, size_bytes, into, err);
    fl_bytes bytes;
    FL_TRY(fl_page_input_look(self->input, self->at, size_bytes, 512, &bytes, err));
    memcpy(into, bytes.data, size_bytes);
    self->at += size_bytes;
    return FL_OK;
}

static fl_status take_copy(locating *self, uint64_t size_bytes, fl_bytes *out, fl_error *err) {
    if (size_bytes > FL_MIN(MOST_NUMBER_BYTES, bytes_left(self)))
        return fail_unusual(err);
    uint8_t *copy = fl_arena_alloc(&self->scratch, size_bytes, 1);
    *out = (fl_bytes){copy, size_bytes};
    return copy ? take(self, size_bytes, copy, err) : fl_fail_memory(err);
}

static fl_status locate_next(locating *self, fl_location *out, fl_error *err) {
    uint32_t size_bytes;
    FL_TRY(take(self, sizeof size_bytes, &size_bytes, err));
    if (size_bytes > bytes_left(self))
        return fail_damaged(err);
    if (size_bytes > FL_MAX_PAGE_BYTES)
        return fail_unusual(err);
    *out = (fl_location){self->at, size_bytes, size_bytes, .stored_as = FL_STORED_PLAIN};
    if (!self->is_walking) {
        self->at += size_bytes;
        return FL_OK;
    }
    if (!size_bytes)
        return FL_OK;
    uint64_t start = self->walk->at.out;
    fl_snappy_point entry;
    FL_TRY(fl_snappy_pass(self->walk, size_bytes, &entry, err));
    if (start - entry.out > MOST_SKIPPED_BYTES)
        return fail_unusual(err);
    out->offset = entry.in;
    out->stored_bytes = (uint32_t)(self->walk->at.in - entry.in);
    out->skipped_bytes = (uint32_t)(start - entry.out);
    out->literal_left = (uint32_t)entry.literal_left;
    if (out->skipped_bytes || entry.literal_left < size_bytes)
        out->stored_as = FL_STORED_SNAPPY;
    return FL_OK;
}

/* ---- Levels and numbers: runs of one value, and groups of eight in packed bits ---- */

static bool unpack_numbers(fl_bytes rest, unsigned bits, size_t count, uint32_t *out) {
    for (size_t done = 0; done < count;) {
        uint64_t head;
        if (bits > 32 || !fl_take_varint(&rest, 5, &head) || head < 2)
            return false;
        bool is_packed = head & 1;
        size_t length = FL_MIN((head >> 1) * (is_packed ? 8 : 1), count - done);
        size_t size_bytes = ((is_packed ? length : 1) * bits + 7) / 8;
        if (size_bytes > rest.size)
            return false;
        for (size_t i = 0; i < length; i++) {
            size_t bit = is_packed ? i * bits : 0;
            uint64_t word = 0;
            memcpy(&word, rest.data + bit / 8, FL_MIN(sizeof word, size_bytes - bit / 8));
            out[done++] = (uint32_t)(word >> bit % 8 & ((UINT64_C(1) << bits) - 1));
        }
        rest = (fl_bytes){rest.data + size_bytes, rest.size - size_bytes};
    }
    return true;
}

/* Also enters the page, and leaves it at its values. */
static fl_status read_levels(locating *self, const fl_parquet_page *page, int level,
                             uint32_t *levels, fl_error *err) {
    fl_bytes packed = {0};
    if (page->type == FL_DATA_PAGE_V2) {
        if (page->level_bytes > FL_MIN(page->stored_bytes, page->expanded_bytes))
            return fail_damaged(err);
        self->is_walking = false;
        self->at = page->offset;
        self->end = page->offset + page->level_bytes;
        FL_TRY(take_copy(self, page->level_bytes, &packed, err));
    }
    FL_TRY(enter(self, page, err));
    if (page->type == FL_DATA_PAGE && level) {
        uint32_t size_bytes;
        if (page->level_encoding != RLE)
            return fail_unusual(err);
        FL_TRY(take(self, sizeof size_bytes, &size_bytes, err));
        FL_TRY(take_copy(self, size_bytes, &packed, err));
    }
    size_t count = (size_t)page->value_count;
    memset(levels, 0, count * sizeof *levels);
    /* The levels 1 and 2 take that many bits. */
    return !level || unpack_numbers(packed, (unsigned)level, count, levels) ? FL_OK
                                                                            : fail_damaged(err);
}

/* ---- Pages ---- */

static fl_status read_dictionary(locating *self, const fl_parquet_page *page, fl_error *err) {
    size_t count = (size_t)page->value_count;
    if ((page->encoding != PLAIN && page->encoding != PLAIN_DICTIONARY) || self->dictionary ||
        page->level_bytes || count > MOST_DICTIONARY_VALUES)
        return fail_unusual(err);
    if (!(self->dictionary = fl_alloc(count, sizeof *self->dictionary)))
        return fl_fail_memory(err);
    FL_TRY(enter(self, page, err));
    for (; self->dictionary_count < count; self->dictionary_count++)
        FL_TRY(locate_next(self, &self->dictionary[self->dictionary_count], err));
    return FL_OK;
}

static fl_status read_numbers(locating *self, size_t count, uint32_t *numbers, fl_error *err) {
    uint8_t bits;
    fl_bytes packed;
    FL_TRY(take(self, 1, &bits, err));
    FL_TRY(take_copy(self, bytes_left(self), &packed, err));
    return unpack_numbers(packed, bits, count, numbers) ? FL_OK : fail_damaged(err);
}

static fl_status read_data(locating *self, const fl_parquet_page *page, int level, fl_location *out,
                           fl_error *err) {
    size_t count = (size_t)page->value_count, present = 0;
    bool has_numbers = page->encoding == PLAIN_DICTIONARY || page->encoding == RLE_DICTIONARY;
    if ((!has_numbers && page->encoding != PLAIN) ||
        (page->type == FL_DATA_PAGE && page->level_bytes))
        return fail_unusual(err);
    fl_arena_reset(&self->scratch);
    uint32_t *levels = fl_arena_alloc(&self->scratch, 2 * count, sizeof *levels);
    if (!levels)
        return fl_fail_memory(err);
    uint32_t *numbers = levels + count;
    FL_TRY(read_levels(self, page, level, levels, err));
    for (size_t i = 0; i < count; i++)
        present += levels[i] == (uint32_t)level;
    if (has_numbers && present)
        FL_TRY(read_numbers(self, present, numbers, err));
    for (size_t i = 0; i < count; i++) {
        if (levels[i] < (uint32_t)level)
            out[i] = (fl_location){.stored_as = FL_STORED_NULL};
        else if (levels[i] > (uint32_t)level || (has_numbers && *numbers >= self->dictionary_count))
            return fail_damaged(err);
        else if (has_numbers)
            out[i] = self->dictionary[*numbers++];
        else
            FL_TRY(locate_next(self, &out[i], err));
    }
    /* In a page with no checksum, this is what shows a damaged size. */
    return has_numbers || !bytes_left(self) ? FL_OK : fail_damaged(err);
}

static fl_status read_pages(locating *self, const fl_column_chunk *chunk, int level, size_t rows,
                            fl_location *out, fl_error *err) {
    fl_parquet_page page = {0};
    for (size_t done = 0; done < rows;) {
        fl_status status = fl_next_page(self->input, chunk, &page, err);
        if (status == FL_END ||
            (status == FL_OK && page.offset + page.stored_bytes > self->input->end))
            return fail_damaged(err);
        FL_TRY(status);
        FL_TRY(fl_verify_page(self->input, &page, err));
        if (page.type == FL_DICTIONARY_PAGE) {
            FL_TRY(read_dictionary(self, &page, err));
        } else if (page.type == FL_DATA_PAGE || page.type == FL_DATA_PAGE_V2) {
            if ((uint64_t)page.value_count > rows - done)
                return fail_damaged(err);
            FL_TRY(read_data(self, &page, level, out + done, err));
            done += (size_t)page.value_count;
        }
    }
    return FL_OK;
}

fl_status fl_locate_values(fl_page_input *input, const fl_column_chunk *chunk, int level,
                           size_t rows, fl_location *out, fl_error *err) {
    if (chunk->codec != FL_PARQUET_UNCOMPRESSED && chunk->codec != FL_PARQUET_SNAPPY)
        return fail_unusual(err);
    locating self = {.input = input};
    if (chunk->codec == FL_PARQUET_SNAPPY && !(self.walk = fl_alloc_zeroed(1, sizeof *self.walk)))
        return fl_fail_memory(err);
    fl_status status = read_pages(&self, chunk, level, rows, out, err);
    if (self.walk)
        fl_free(self.walk->entries);
    fl_free(self.walk);
    fl_free(self.dictionary);
    fl_arena_free(&self.scratch);
    return status;
}

fl_status fl_located_value(const fl_location *location, fl_bytes stored, fl_arena *arena,
                           fl_value *out, fl_error *err) {
    if (location->stored_as == FL_STORED_SNAPPY) {
        size_t size_bytes = (size_t)location->skipped_bytes + location->size_bytes;
        uint8_t *decoded = fl_arena_alloc(arena, size_bytes, 1);
        if (!decoded)
            return fl_fail_memory(err);
        if (!fl_snappy_decode_from(stored, location->literal_left, decoded, size_bytes))
            return fail_damaged(err);
        stored = (fl_bytes){decoded + location->skipped_bytes, location->size_bytes};
    }
    *out = fl_bytes_value(FL_KIND_BYTES, stored.data, stored.size);
    return FL_OK;
}
