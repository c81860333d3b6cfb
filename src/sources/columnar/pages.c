#include "sources/columnar/pages.h"

#include "base/interrupt.h"
#include "io/store.h"
#include "sources/columnar/thrift.h"

#include <inttypes.h>
#include <zlib.h>

enum {
    REMOTE_WINDOW_BYTES = 1 << 20,
    PREFETCHED_BYTES = 8 << 20,
    CHECKED_BYTES = 256 << 10,
    USUAL_HEADER_BYTES = 256,
    MOST_HEADER_BYTES = 16 << 20 /* its statistics may hold whole values */
};

static bool lies_in(fl_bytes held, uint64_t held_at, uint64_t offset, size_t size_bytes,
                    fl_bytes *out) {
    uint64_t start = offset - held_at;
    if (!held.data || offset < held_at || start > held.size || size_bytes > held.size - start)
        return false;
    *out = (fl_bytes){held.data + start, held.size - start};
    return true;
}

static void prefetch(fl_page_input *input, fl_extent window) {
    uint64_t end = FL_MIN(window.offset + window.size_bytes + PREFETCHED_BYTES, input->end);
    if (input->prefetched_to > window.offset && input->prefetched_to <= end)
        window.offset = input->prefetched_to;
    if (window.offset >= end)
        return;
    window.size_bytes = end - window.offset;
    input->prefetched_to = end;
    fl_store_prefetch(&window);
}

fl_status fl_page_input_look(fl_page_input *input, uint64_t offset, size_t size_bytes,
                             size_t ahead_bytes, fl_bytes *out, fl_error *err) {
    if (lies_in(input->window, input->window_at, offset, size_bytes, out))
        return FL_OK;
    for (size_t i = 0; i < input->fetched_count; i++) {
        const fl_field *field = &input->fetched[i];
        fl_bytes held = {field->value.data, field->value.size_bytes};
        if (lies_in(held, field->extent.offset, offset, size_bytes, out))
            return FL_OK;
    }
    if (offset > input->revision.size_bytes || size_bytes > input->revision.size_bytes - offset)
        return fl_fail(err, FL_ERR_CORRUPT, "a page runs past the end of the file");
    FL_TRY(fl_check_interrupt(err));
    bool is_remote = fl_is_remote(input->uri);
    uint64_t left_bytes = input->end - FL_MIN(offset, input->end);
    fl_extent extent = {
        input->uri, offset,
        FL_MAX(size_bytes, FL_MIN(is_remote ? REMOTE_WINDOW_BYTES : ahead_bytes, left_bytes)),
        .revision = input->revision};
    if (is_remote)
        prefetch(input, extent);
    fl_arena_reset(&input->arena);
    input->window = (fl_bytes){0};
    FL_TRY(fl_store_read(&extent, true, &input->arena, out, input->io, err));
    input->window = *out;
    input->window_at = offset;
    return FL_OK;
}

/* The header of a data page, a dictionary page or a data page of version 2, by its field's id. */
static void read_details(fl_thrift *in, int64_t kind, fl_parquet_page *page) {
    int64_t numbers[8] = {[7] = true};
    for (fl_thrift_field field = {0}; fl_thrift_next(in, &field);) {
        int64_t number = fl_thrift_number(in, field);
        if (field.id > 0 && field.id < 8)
            numbers[field.id] = number;
    }
    page->value_count = numbers[1];
    page->encoding = numbers[kind == 8 ? 4 : 2];
    page->level_encoding = numbers[3];
    if (kind == 8) {
        /* The columns that are walked have no levels of repetition. */
        page->level_bytes = numbers[6] ? UINT64_MAX : (uint64_t)numbers[5];
        page->is_compressed = numbers[7];
    }
}

static bool read_header(fl_bytes bytes, uint64_t offset, fl_parquet_page *page) {
    fl_thrift in = {bytes, false};
    int64_t numbers[5] = {0};
    *page = (fl_parquet_page){.is_compressed = true};
    for (fl_thrift_field field = {0}; fl_thrift_next(&in, &field);) {
        page->has_checksum |= field.id == 4;
        if (field.id > 0 && field.id < 5)
            numbers[field.id] = fl_thrift_number(&in, field);
        else if (field.id != 5 && field.id != 7 && field.id != 8)
            fl_thrift_skip(&in, field);
        else if (fl_thrift_struct(&in, field))
            read_details(&in, field.id, page);
    }
    page->type = numbers[1];
    page->expanded_bytes = (uint32_t)numbers[2];
    page->stored_bytes = (uint32_t)numbers[3];
    page->checksum = (uint32_t)numbers[4];
    page->offset = offset + (bytes.size - in.rest.size);
    return !in.is_broken;
}

fl_status fl_next_page(fl_page_input *input, const fl_column_chunk *chunk, fl_parquet_page *page,
                       fl_error *err) {
    uint64_t offset = page->offset ? page->offset + page->stored_bytes : chunk->offset;
    input->end = chunk->offset + chunk->stored_bytes;
    if (offset >= input->end)
        return FL_END;
    uint64_t most_bytes = FL_MIN(input->end - offset, MOST_HEADER_BYTES);
    for (size_t size_bytes = USUAL_HEADER_BYTES;; size_bytes *= 16) {
        fl_bytes bytes;
        FL_TRY(
            fl_page_input_look(input, offset, FL_MIN(size_bytes, most_bytes), 4096, &bytes, err));
        if (read_header(bytes, offset, page))
            return FL_OK;
        if (bytes.size >= most_bytes)
            return fl_fail(err, FL_ERR_CORRUPT, "the header of a page is damaged");
    }
}

fl_status fl_verify_page(fl_page_input *input, const fl_parquet_page *page, fl_error *err) {
    uLong sum = 0;
    for (uint64_t done = 0; page->has_checksum && done < page->stored_bytes;) {
        fl_bytes bytes;
        FL_TRY(fl_page_input_look(input, page->offset + done, 1, CHECKED_BYTES, &bytes, err));
        size_t size_bytes = FL_MIN(bytes.size, page->stored_bytes - done);
        sum = crc32_z(sum, bytes.data, size_bytes);
        done += size_bytes;
    }
    return !page->has_checksum || sum == page->checksum
               ? FL_OK
               : fl_fail(err, FL_ERR_CORRUPT, "the checksum of a page is wrong");
}

fl_status fl_check_page_sizes(fl_page_input *input, const fl_column_chunk *chunk, fl_error *err) {
    fl_parquet_page page = {0};
    fl_status status;
    while ((status = fl_next_page(input, chunk, &page, err)) == FL_OK)
        if (page.expanded_bytes > FL_MAX_PAGE_BYTES)
            return fl_fail(err, FL_ERR_LIMIT,
                           "a page expands to %" PRIu64 " bytes, and the limit is 1 GiB",
                           page.expanded_bytes);
    return status == FL_END || status == FL_ERR_CORRUPT ? FL_OK : status;
}
