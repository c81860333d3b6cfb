#include "io/input.h"

#include "base/interrupt.h"
#include "data/pointer.h"

#include <inttypes.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>
#ifdef FL_HAVE_ZSTD
#include <zstd.h>
#include <zstd_errors.h>
#endif

/* Pieces start small, so that the first record comes soon, and double while reads follow on. */
enum {
    SPARSE_PIECE_BYTES = 4 << 10,
    FIRST_PIECE_BYTES = 64 << 10,
    LARGEST_PIECE_BYTES = 1 << 20,
    LARGEST_OUTPUT_BYTES = 256 << 10,
    MOST_AHEAD_BYTES = 16 << 20,
    LONG_LINE_BYTES = 16 << 20,
    TEXT_HEAD_BYTES = 1 << 20, /* indexes depend on it */
    ZSTD_WINDOW_BITS = 31      /* for zstd --long=31 */
};

struct fl_input {
    const char *uri; /* NULL for `memory` */
    fl_bytes memory;
    fl_revision revision;
    fl_compression compression;
    bool is_sparse, is_remote;
    bool ends_lines_with_return, is_json_array;
    fl_io io;

    fl_arena arena;
    fl_bytes piece;         /* stored bytes that were read and have yet to be used */
    uint64_t stored_offset; /* of the piece's end */
    uint64_t run_offset;    /* of the last seek */
    uint64_t prefetched_offset;

    z_stream gzip;
    bool has_gzip;
    void *zstd;
    bool is_between_members; /* where compressed data may end */
    bool has_ended;

    uint8_t *buffer;
    size_t length, capacity;
    uint64_t base;  /* the offset of buffer[0] */
    uint64_t floor; /* what lies before it may go */
};

static void prefetch(fl_input *input) {
    uint64_t ahead = FL_MIN(2 * (input->stored_offset - input->run_offset), MOST_AHEAD_BYTES);
    uint64_t start = FL_MAX(input->prefetched_offset, input->stored_offset);
    uint64_t end = FL_MIN(input->stored_offset + ahead, input->revision.size_bytes);
    if (end <= start || ahead < LARGEST_PIECE_BYTES)
        return;
    fl_store_prefetch(
        &(fl_extent){input->uri, start, end - start, input->revision, .is_sequential = true});
    input->prefetched_offset = end;
}

/* Leaves the piece empty at the end of the file. */
static fl_status read_piece(fl_input *input, fl_error *err) {
    uint64_t offset = input->stored_offset, run_bytes = offset - input->run_offset;
    uint64_t least = input->is_sparse && !input->is_remote ? SPARSE_PIECE_BYTES : FIRST_PIECE_BYTES;
    uint64_t size = FL_MIN(FL_MAX(run_bytes, least), LARGEST_PIECE_BYTES);
    input->piece = (fl_bytes){0};
    if (offset >= input->revision.size_bytes)
        return FL_OK;
    size = FL_MIN(size, input->revision.size_bytes - offset);
    input->stored_offset += size;
    if (!input->uri) {
        input->piece = (fl_bytes){input->memory.data + offset, size};
        return FL_OK;
    }
    if (input->is_remote)
        prefetch(input);
    fl_arena_reset(&input->arena);
    fl_extent extent = {input->uri, offset, size, input->revision,
                        .is_sequential = input->is_remote || !input->is_sparse};
    FL_TRY(fl_store_read(&extent, true, &input->arena, &input->piece, &input->io, err));
    if (input->piece.size != size)
        return fl_fail(err, FL_ERR_CHANGED, "the file has shrunk while it was read");
    return FL_OK;
}

static void use_stored(fl_input *input, size_t size_bytes) {
    if (size_bytes)
        input->piece = (fl_bytes){input->piece.data + size_bytes, input->piece.size - size_bytes};
}

static fl_status fail_damaged(const fl_input *input, const char *cause, fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT, "the %s data is damaged near its byte %" PRIu64 ": %s",
                   input->compression == FL_COMPRESSION_GZIP ? "gzip" : "zstd",
                   input->stored_offset - input->piece.size, cause);
}

static void *allocate_for_zlib(void *user, unsigned count, unsigned item_bytes) {
    (void)user;
    return fl_alloc(count, item_bytes);
}

static void free_for_zlib(void *user, void *memory) {
    (void)user;
    fl_free(memory);
}

static fl_status inflate_gzip(fl_input *input, size_t room, fl_error *err) {
    z_stream *gzip = &input->gzip;
    if (input->is_between_members) {
        /* Tapes and some writers pad the file with zeros. */
        while (input->piece.size && !input->piece.data[0])
            use_stored(input, 1);
        if (!input->piece.size)
            return FL_OK;
        inflateReset(gzip);
    }
    gzip->next_in = input->piece.data;
    gzip->avail_in = (unsigned)input->piece.size;
    gzip->next_out = input->buffer + input->length;
    gzip->avail_out = (unsigned)room;
    int result = inflate(gzip, Z_NO_FLUSH);
    use_stored(input, input->piece.size - gzip->avail_in);
    input->length += room - gzip->avail_out;
    input->is_between_members = result == Z_STREAM_END;
    if (result == Z_MEM_ERROR)
        return fl_fail_memory(err);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
        return fail_damaged(input, gzip->msg ? gzip->msg : "it needs a dictionary", err);
    return FL_OK;
}

#ifdef FL_HAVE_ZSTD
static fl_status inflate_zstd(fl_input *input, size_t room, fl_error *err) {
    if (!input->zstd) {
        if (fl_fault_is_due() || !(input->zstd = ZSTD_createDCtx()))
            return fl_fail_memory(err);
        ZSTD_DCtx_setParameter(input->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS);
    }
    ZSTD_inBuffer in = {input->piece.data, input->piece.size, 0};
    ZSTD_outBuffer out = {input->buffer + input->length, room, 0};
    size_t result = ZSTD_decompressStream(input->zstd, &out, &in);
    if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge)
        return fl_fail(err, FL_ERR_LIMIT,
                       "the zstd data needs a window past the limit of %" PRIu64 " bytes",
                       UINT64_C(1) << ZSTD_WINDOW_BITS);
    if (ZSTD_isError(result))
        return ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation
                   ? fl_fail_memory(err)
                   : fail_damaged(input, ZSTD_getErrorName(result), err);
    use_stored(input, in.pos);
    input->length += out.pos;
    input->is_between_members = result == 0;
    return FL_OK;
}
#else
static fl_status inflate_zstd(fl_input *input, size_t room, fl_error *err) {
    (void)input, (void)room;
    return fl_fail(err, FL_ERR_UNSUPPORTED,
                   "this build cannot read zstd; install libzstd-dev, and build Feedline again");
}
#endif

static fl_status fail_too_much_held(fl_error *err) {
    return fl_fail(err, FL_ERR_LIMIT,
                   "a record, with what is passed over next to it, is longer than the limit of %zu "
                   "bytes",
                   FL_MAX_INPUT_BYTES);
}

/* Bytes are moved only to free as many, so a long record is not moved again and again. */
static fl_status make_room(fl_input *input, size_t size_bytes, fl_error *err) {
    uint64_t dead = input->floor > input->base ? input->floor - input->base : 0;
    dead = FL_MIN(dead, input->length);
    size_t live = input->length - dead;
    if (live >= FL_MAX_INPUT_BYTES)
        return fail_too_much_held(err);
    if (dead && dead >= live) {
        memmove(input->buffer, input->buffer + dead, live);
        input->base += dead;
        input->length = live;
    }
    if (!fl_reserve(&input->buffer, &input->capacity, input->length + size_bytes, 1))
        return fl_fail_memory(err);
    return FL_OK;
}

static fl_status decompress(fl_input *input, fl_error *err) {
    bool is_drained = !input->piece.size;
    if (is_drained && input->is_between_members) {
        input->has_ended = true;
        return FL_OK;
    }
    size_t room = FL_MIN(FL_MAX(input->base + input->length, 4096), LARGEST_OUTPUT_BYTES);
    FL_TRY(make_room(input, room, err));
    size_t before = input->length;
    FL_TRY(input->compression == FL_COMPRESSION_GZIP ? inflate_gzip(input, room, err)
                                                     : inflate_zstd(input, room, err));
    if (is_drained && input->length == before && !input->is_between_members)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "the compressed data ends early, after %" PRIu64
                       " bytes; was the copy cut short?",
                       input->revision.size_bytes);
    return FL_OK;
}

/* Adds to the buffer, or comes nearer to that or to the end. */
static fl_status advance(fl_input *input, fl_error *err) {
    if (!input->piece.size)
        FL_TRY(read_piece(input, err));
    if (input->compression != FL_COMPRESSION_NONE)
        return decompress(input, err);
    input->has_ended = !input->piece.size;
    if (input->has_ended)
        return FL_OK;
    FL_TRY(make_room(input, input->piece.size, err));
    memcpy(input->buffer + input->length, input->piece.data, input->piece.size);
    input->length += input->piece.size;
    input->piece.size = 0;
    return FL_OK;
}

static void seek_if_worthwhile(fl_input *input, uint64_t offset) {
    uint64_t target = input->is_sparse ? offset : FL_MIN(input->floor, offset);
    uint64_t near_bytes = input->is_remote ? LARGEST_PIECE_BYTES : SPARSE_PIECE_BYTES;
    if (offset >= input->base && target < input->stored_offset + near_bytes)
        return;
    input->base = input->stored_offset = input->run_offset = target;
    input->length = input->piece.size = 0;
    input->has_ended = false;
}

fl_status fl_input_look(fl_input *input, uint64_t offset, size_t size_bytes, fl_bytes *out,
                        fl_error *err) {
    *out = (fl_bytes){(const uint8_t *)"", 0};
    if (input->compression == FL_COMPRESSION_NONE) {
        if (offset >= input->revision.size_bytes)
            return FL_OK;
        seek_if_worthwhile(input, offset);
    }
    if (offset < input->base)
        return fl_fail(err, FL_ERR_ARGUMENT, "byte %" PRIu64 " has been skipped", offset);
    if (offset > FL_MAX(input->base, input->floor) + FL_MAX_INPUT_BYTES && !input->has_ended)
        return fail_too_much_held(err);
    uint64_t end = offset + FL_MIN(size_bytes, UINT64_MAX - offset);
    for (unsigned reads = 1; input->base + input->length < end && !input->has_ended; reads++) {
        if (reads % 32 == 0 && input->uri)
            FL_TRY(fl_check_interrupt(err));
        FL_TRY(advance(input, err));
    }
    if (offset - input->base < input->length)
        *out = (fl_bytes){input->buffer + (offset - input->base),
                          input->length - (offset - input->base)};
    return FL_OK;
}

/* Whether a plain file has a line feed in a range, of which it holds one piece at a time. */
static fl_status seek_line_feed(fl_input *input, uint64_t start, uint64_t end, bool *is_found,
                                fl_error *err) {
    fl_arena arena = {0};
    fl_status status = FL_OK;
    *is_found = false;
    for (; status == FL_OK && !*is_found && start < end; start += LARGEST_PIECE_BYTES) {
        fl_extent extent = {input->uri, start, FL_MIN(end - start, LARGEST_PIECE_BYTES),
                            input->revision, .is_sequential = true};
        fl_bytes piece;
        fl_arena_reset(&arena);
        status = fl_check_interrupt(err);
        if (status == FL_OK)
            status = fl_store_read(&extent, true, &arena, &piece, &input->io, err);
        *is_found = status == FL_OK && memchr(piece.data, '\n', piece.size);
    }
    fl_arena_free(&arena);
    return status;
}

static fl_status fail_long_line(size_t most_bytes, fl_error *err) {
    return fl_fail(err, FL_ERR_LIMIT, "it is longer than the limit of %zu bytes", most_bytes);
}

/* For a text in which CR, LF and CRLF all end lines. */
static fl_status find_any_line_end(fl_input *input, uint64_t offset, size_t most_bytes,
                                   fl_bytes *out, fl_error *err) {
    *out = (fl_bytes){0};
    for (size_t at = 0; at <= most_bytes; at++) {
        if (at + 2 > out->size)
            FL_TRY(fl_input_look(input, offset, at + 2, out, err));
        if (at == out->size)
            return at ? FL_OK : FL_END;
        if (out->data[at] == '\n' || out->data[at] == '\r') {
            at += out->data[at] == '\r' && at + 1 < out->size && out->data[at + 1] == '\n';
            out->size = at + 1;
            return FL_OK;
        }
    }
    return fail_long_line(most_bytes, err);
}

fl_status fl_input_line(fl_input *input, uint64_t offset, size_t most_bytes, fl_bytes *out,
                        fl_error *err) {
    if (input->ends_lines_with_return)
        return find_any_line_end(input, offset, most_bytes, out, err);
    /* Many threads index at once, so none should hold a line that it will have to refuse. */
    bool may_seek = input->compression == FL_COMPRESSION_NONE && input->uri && !input->is_remote &&
                    input->revision.size_bytes > offset + most_bytes;
    bool may_fit = true;
    for (size_t searched = 0; may_fit; searched = out->size) {
        FL_TRY(fl_input_look(input, offset, searched + 1, out, err));
        if (out->size == searched)
            return searched ? FL_OK : FL_END;
        size_t end = FL_MIN(out->size, most_bytes + 1);
        const uint8_t *feed = memchr(out->data + searched, '\n', end - searched);
        if (feed) {
            out->size = (size_t)(feed + 1 - out->data);
            return FL_OK;
        }
        may_fit = end <= most_bytes;
        if (may_fit && may_seek && end >= LONG_LINE_BYTES) {
            may_seek = false;
            FL_TRY(seek_line_feed(input, offset + end, offset + most_bytes + 1, &may_fit, err));
        }
    }
    return fail_long_line(most_bytes, err);
}

void fl_input_skip_to(fl_input *input, uint64_t offset) {
    input->floor = FL_MAX(input->floor, offset);
}

static bool starts_with(fl_bytes head, const char *magic, size_t size_bytes) {
    return head.size >= size_bytes && memcmp(head.data, magic, size_bytes) == 0;
}

static fl_status sniff(fl_bytes head, fl_compression *out, fl_error *err) {
    bool is_skippable_frame =
        head.size >= 4 && head.data[0] >> 4 == 5 && memcmp(head.data + 1, "\x2a\x4d\x18", 3) == 0;
    bool is_bzip2 =
        head.size >= 10 && starts_with(head, "BZh", 3) && memcmp(head.data + 4, "1AY&SY", 6) == 0;
    if (starts_with(head, "\x1f\x8b", 2))
        *out = FL_COMPRESSION_GZIP;
    else if (starts_with(head, "\x28\xb5\x2f\xfd", 4) || is_skippable_frame)
        *out = FL_COMPRESSION_ZSTD;
    else if (is_bzip2 || starts_with(head, "\3757zXZ\0", 6) ||
             starts_with(head, "\x04\x22\x4d\x18", 4) || starts_with(head, "PK\3\4", 4))
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "this is %s file; unpack it, or compress it with gzip or zstd instead",
                       is_bzip2              ? "a bzip2"
                       : head.data[0] == 4   ? "an LZ4"
                       : head.data[1] == 'K' ? "a zip"
                                             : "an xz");
    return FL_OK;
}

static size_t skip_spaces(fl_bytes text, size_t at) {
    while (at < text.size && text.data[at] && strchr(" \t\r\n", text.data[at]))
        at++;
    return at;
}

/* It reads no further than it must, which is mostly the first line. The result does not depend on
 * how much that is. */
static fl_status examine_text(fl_input *input, fl_error *err) {
    fl_bytes head;
    const uint8_t *feed;
    size_t first, second;
    for (size_t wanted = 1;; wanted = FL_MIN(2 * head.size, TEXT_HEAD_BYTES)) {
        FL_TRY(fl_input_look(input, 0, wanted, &head, err));
        head.size = FL_MIN(head.size, TEXT_HEAD_BYTES);
        feed = head.size ? memchr(head.data, '\n', head.size - 1) : NULL;
        first = skip_spaces(head, fl_starts_with_bom(head) ? 3 : 0);
        second = skip_spaces(head, first + 1);
        if ((feed && second < head.size) || head.size < wanted || head.size == TEXT_HEAD_BYTES)
            break;
    }
    input->ends_lines_with_return = !feed && memchr(head.data, '\r', head.size);
    input->is_json_array = second < head.size && head.data[first] == '[' &&
                           (head.data[second] == '{' || head.data[second] == ']');
    return FL_OK;
}

static fl_status start(fl_input *input, const fl_input_options *options, fl_error *err) {
    if (input->uri && !input->revision.tag)
        FL_TRY(fl_store_stat(input->uri, &input->revision, err));
    FL_TRY(read_piece(input, err));
    fl_bytes head = {input->piece.data, FL_MIN(input->piece.size, FL_SNIFF_BYTES)};
    if (input->uri)
        FL_TRY(fl_refuse_pointer(head, err));
    if (head.size && !(options->is_plain && options->is_plain(head)))
        FL_TRY(sniff(head, &input->compression, err));
    if (input->compression == FL_COMPRESSION_GZIP) {
        input->gzip = (z_stream){.zalloc = allocate_for_zlib, .zfree = free_for_zlib};
        input->has_gzip = inflateInit2(&input->gzip, 16 + MAX_WBITS) == Z_OK;
        if (!input->has_gzip)
            return fl_fail_memory(err);
    }
    return options->is_text ? examine_text(input, err) : FL_OK;
}

static fl_status create(const char *uri, fl_bytes memory, const fl_input_options *options,
                        fl_input **out, fl_error *err) {
    const fl_input_options defaults = {0};
    options = options ? options : &defaults;
    fl_input *input = *out = fl_alloc_zeroed(1, sizeof *input);
    if (!input)
        return fl_fail_memory(err);
    input->uri = uri;
    input->memory = memory;
    input->revision = uri ? options->revision : (fl_revision){memory.size, 1};
    input->is_sparse = options->is_sparse;
    input->is_remote = uri && fl_is_remote(uri);
    fl_status status = start(input, options, err);
    if (status != FL_OK) {
        fl_input_close(input);
        *out = NULL;
    }
    return status;
}

fl_status fl_input_open(const char *uri, const fl_input_options *options, fl_input **out,
                        fl_error *err) {
    return create(uri, (fl_bytes){0}, options, out, err);
}

fl_status fl_input_over(fl_bytes stored, const fl_input_options *options, fl_input **out,
                        fl_error *err) {
    return create(NULL, stored, options, out, err);
}

void fl_input_close(fl_input *input) {
    if (!input)
        return;
    if (input->has_gzip)
        inflateEnd(&input->gzip);
#ifdef FL_HAVE_ZSTD
    ZSTD_freeDCtx(input->zstd);
#endif
    fl_arena_free(&input->arena);
    fl_free(input->buffer);
    fl_free(input);
}

bool fl_input_is_json_array(const fl_input *input) {
    return input->is_json_array;
}

fl_compression fl_input_compression(const fl_input *input) {
    return input->compression;
}

fl_revision fl_input_revision(const fl_input *input) {
    return input->revision;
}

void fl_input_account(fl_input *input, fl_io *io) {
    if (!input->io.bytes)
        return;
    fl_io_add(io, &input->io);
    input->io = (fl_io){0};
}
