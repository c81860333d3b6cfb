#include "sources/manifest/csv.h"

#include "data/pointer.h"
#include "io/providers/uri.h"
#include "io/whole.h"
#include "sources/errors.h"
#include "sources/slices.h"
#include "sources/unicode.h"

#include <string.h>

static bool is_line_end(char c) {
    return c == '\n' || c == '\r';
}

/* Moves past the LF, CRLF or CR at the cursor. */
static void take_line_end(const fl_csv *csv, fl_csv_cursor *cursor) {
    cursor->at += 1 + (cursor->at[0] == '\r' && cursor->at + 1 < csv->end && cursor->at[1] == '\n');
    cursor->line++;
}

/* The line on which `text` ends. */
static size_t line_of(fl_slice text) {
    size_t line = 1;
    for (size_t i = 0; i < text.size; i++)
        line += text.data[i] == '\r' || (text.data[i] == '\n' && !(i && text.data[i - 1] == '\r'));
    return line;
}

void fl_csv_blame(const fl_csv *csv, size_t line, fl_error *err) {
    if (line == FL_NO_LINE)
        fl_error_prefix(err, "%s: ", csv->file);
    else
        fl_error_prefix(err, "%s, %s %zu: ", csv->file, csv->is_frame ? "row at position" : "line",
                        line);
}

/* ---- Bytes to text --------------------------------------------------------------------------- */

static fl_status refuse_other_formats(const fl_csv *csv, fl_slice text, fl_error *err) {
    static const struct {
        fl_slice magic;
        const char *name;
    } formats[] = {
        {{"PK\3\4", 4}, "a workbook or a zip archive"},
        {{"\xd0\xcf\x11\xe0", 4}, "an Excel workbook"},
        {{"\x1f\x8b", 2}, "compressed with gzip"},
        {{"\x28\xb5\x2f\xfd", 4}, "compressed with zstd"},
        {{"PAR1\x15", 5}, "a Parquet file"},
        {{"\xff\xfe\0\0", 4}, "UTF-32 text"},
        {{"\0\0\xfe\xff", 4}, "UTF-32 text"},
    };
    if (fl_error_in(csv->file,
                    fl_refuse_pointer((fl_bytes){(const uint8_t *)text.data, text.size}, err),
                    err) != FL_OK)
        return FL_ERR_CORRUPT;
    if (fl_starts_with(text, "\xff\xd8\xff") || fl_starts_with(text, "\x89PNG"))
        return fl_fail(err, FL_ERR_ARGUMENT, "%s is an image, not a list of images", csv->file);
    for (size_t i = 0; i < FL_COUNT(formats); i++) {
        fl_slice start = {text.data, FL_MIN(text.size, formats[i].magic.size)};
        if (fl_slice_equals(start, formats[i].magic))
            return fl_fail(err, FL_ERR_UNSUPPORTED,
                           "%s is %s; save the table as plain CSV in UTF-8", csv->file,
                           formats[i].name);
    }
    return FL_OK;
}

/* With no byte-order mark, UTF-16 shows in the zero halves of its first two characters. */
static bool is_utf16(fl_slice text, bool is_big_endian) {
    const char *high = text.data + !is_big_endian, *low = text.data + is_big_endian;
    return fl_starts_with(text, is_big_endian ? "\xfe\xff" : "\xff\xfe") ||
           (text.size >= 4 && !high[0] && !high[2] && low[0] && low[2]);
}

/* NULL for UTF-8. */
static const char *encoding_of(const fl_csv *csv, fl_slice text) {
    if (csv->encoding || !text.size)
        return csv->encoding;
    return is_utf16(text, false) ? "UTF-16LE" : is_utf16(text, true) ? "UTF-16BE" : NULL;
}

static fl_status decode(fl_csv *csv, const char *encoding, fl_error *err) {
    char *encoded = csv->text;
    size_t size_bytes;
    fl_status status =
        fl_decode_text((fl_bytes){(const uint8_t *)encoded, (size_t)(csv->end - encoded)}, encoding,
                       &csv->text, &size_bytes, err);
    fl_free(encoded);
    if (status == FL_OK)
        csv->end = csv->text + size_bytes;
    else
        fl_csv_blame(csv, line_of((fl_slice){csv->text, size_bytes}), err);
    return status;
}

static fl_status refuse_zero_bytes(const fl_csv *csv, fl_slice text, size_t from, fl_error *err) {
    const char *zero = memchr(text.data + from, 0, text.size - from);
    if (!zero)
        return FL_OK;
    return fl_csv_fail(csv, line_of((fl_slice){text.data, (size_t)(zero - text.data)}), err,
                       FL_ERR_CORRUPT,
                       "there is a zero byte, so the file is damaged or is not text");
}

/* A file that is no manifest may be larger than the memory, so it is refused as it comes. */
static fl_status screen(void *user, fl_bytes so_far, fl_error *err) {
    _Static_assert(FL_SCREENED_BYTES > 2 * FL_CSV_MAX_RECORD_BYTES, "too long even as UTF-16");
    const fl_csv *csv = user;
    fl_slice text = {(const char *)so_far.data, so_far.size};
    size_t from = text.size - FL_SCREENED_BYTES;
    FL_TRY(refuse_other_formats(csv, text, err));
    if (!encoding_of(csv, text))
        FL_TRY(refuse_zero_bytes(csv, text, from, err));
    if (memchr(text.data + from, '\n', FL_SCREENED_BYTES) ||
        memchr(text.data + from, '\r', FL_SCREENED_BYTES))
        return FL_OK;
    return fl_fail(err, FL_ERR_LIMIT,
                   "%s: the row at byte %zu is longer than the limit of %zu bytes", csv->file, from,
                   FL_CSV_MAX_RECORD_BYTES);
}

/* Excel reads and writes a first line such as "sep=;". */
static void take_separator_line(fl_csv *csv) {
    const char *at = csv->cursor.at;
    at += at < csv->end && *at == '"';
    if (csv->end - at < 5 || !fl_slice_matches((fl_slice){at, 4}, "sep=") ||
        !strchr(",;\t|:", at[4]))
        return;
    csv->delimiter = at[4];
    while (csv->cursor.at < csv->end && !is_line_end(*csv->cursor.at))
        csv->cursor.at++;
}

fl_status fl_csv_open(fl_csv *csv, const char *file, const char *encoding, fl_error *err) {
    *csv = (fl_csv){.encoding = encoding};
    csv->file = fl_shown_uri(file, &csv->arena);
    if (!csv->file)
        return fl_fail_memory(err);
    size_t size_bytes;
    FL_TRY(fl_read_file(file, screen, csv, &csv->text, &size_bytes, err));
    csv->end = csv->text + size_bytes;
    fl_slice raw = {csv->text, size_bytes};
    FL_TRY(refuse_other_formats(csv, raw, err));
    if ((encoding = encoding_of(csv, raw)))
        FL_TRY(decode(csv, encoding, err));

    FL_TRY(refuse_zero_bytes(csv, (fl_slice){csv->text, (size_t)(csv->end - csv->text)}, 0, err));
    /* DOS tools end a file with Ctrl-Z. */
    csv->end -= csv->end > csv->text && csv->end[-1] == '\x1a';
    csv->cursor = (fl_csv_cursor){csv->text, 1};
    if (fl_starts_with((fl_slice){csv->text, (size_t)(csv->end - csv->text)}, FL_UTF8_BOM))
        csv->cursor.at += strlen(FL_UTF8_BOM);
    take_separator_line(csv);

    csv->cells = fl_alloc(FL_CSV_MAX_COLUMNS, sizeof *csv->cells);
    csv->unquoted = fl_alloc(FL_MIN((size_t)(csv->end - csv->text), FL_CSV_MAX_RECORD_BYTES), 1);
    return csv->cells && csv->unquoted ? FL_OK : fl_fail_memory(err);
}

void fl_csv_close(fl_csv *csv) {
    fl_free(csv->text);
    fl_free(csv->cells);
    fl_free(csv->unquoted);
    fl_arena_free(&csv->arena);
    *csv = (fl_csv){0};
}

/* ---- Text to records ------------------------------------------------------------------------- */

/* The length of the padding character at one end of `text`, or 0. */
static size_t padding_bytes(fl_slice text, bool at_end) {
    static const char *const wide[] = {"\xc2\xa0", FL_UTF8_BOM, "\xe2\x80\x8b", "\xe3\x80\x80"};
    if (!text.size)
        return 0;
    unsigned char edge = (unsigned char)text.data[at_end ? text.size - 1 : 0];
    if (edge < 0x80)
        return edge == ' ' || edge == '\t' || edge == '\n';
    for (size_t i = 0; i < FL_COUNT(wide); i++)
        if (at_end ? fl_ends_with(text, wide[i]) : fl_starts_with(text, wide[i]))
            return strlen(wide[i]);
    return 0;
}

fl_slice fl_csv_trim(fl_slice cell) {
    for (size_t size; (size = padding_bytes(cell, false));)
        cell = (fl_slice){cell.data + size, cell.size - size};
    for (size_t size; (size = padding_bytes(cell, true));)
        cell.size -= size;
    return cell;
}

/* The record being read may use the text up to `limit`, and its unquoted cells start at `next`. */
typedef struct record_buffer {
    const char *limit;
    char *next;
} record_buffer;

static const char *find_cell_end(const fl_csv *csv, const char *at, const char *limit) {
    char delimiter = csv->delimiter;
    while (at < limit && *at != delimiter && !is_line_end(*at))
        at++;
    return at;
}

/* Reads from just past an opening quote to the end of the cell. False, with nothing read, unless
 * the quote closes and only padding follows it. */
static bool take_quoted(fl_csv *csv, const char *start, record_buffer *buffer, fl_slice *cell) {
    fl_csv_cursor cursor = {start, csv->cursor.line};
    char *out = buffer->next;
    for (;;) {
        if (cursor.at >= buffer->limit)
            return false;
        char c = *cursor.at;
        if (is_line_end(c)) {
            take_line_end(csv, &cursor);
            *out++ = '\n';
            continue;
        }
        cursor.at++;
        if (c == '"' && (cursor.at == buffer->limit || *cursor.at != '"'))
            break;
        cursor.at += c == '"';
        *out++ = c;
    }
    const char *end = find_cell_end(csv, cursor.at, buffer->limit);
    if (fl_csv_trim((fl_slice){cursor.at, (size_t)(end - cursor.at)}).size)
        return false;
    *cell = (fl_slice){buffer->next, (size_t)(out - buffer->next)};
    buffer->next = out;
    csv->has_line_break |= cursor.line != csv->cursor.line;
    csv->cursor = (fl_csv_cursor){end, cursor.line};
    return true;
}

static fl_status take_cell(fl_csv *csv, record_buffer *buffer, fl_slice *cell, fl_error *err) {
    const char *start = csv->cursor.at, *end = find_cell_end(csv, start, buffer->limit);
    *cell = fl_csv_trim((fl_slice){start, (size_t)(end - start)});
    if (cell->size && cell->data[0] == '"' && csv->delimiter != FL_CSV_WHOLE_LINES) {
        if (take_quoted(csv, cell->data + 1, buffer, cell))
            return FL_OK;
        /* Many TSV files know no quoting, so there a quote that encloses no cell is a letter. */
        if (csv->delimiter != '\t')
            return fl_csv_fail(csv, csv->cursor.line, err, FL_ERR_CORRUPT,
                               "the quote that opens %.*s does not close at the end of a cell; "
                               "within quotes, write a quote twice",
                               FL_SHOWN(*cell));
    }
    csv->cursor.at = end;
    return FL_OK;
}

static fl_status take_record(fl_csv *csv, fl_error *err) {
    size_t left_bytes = (size_t)(csv->end - csv->cursor.at);
    record_buffer buffer = {csv->cursor.at + FL_MIN(left_bytes, FL_CSV_MAX_RECORD_BYTES),
                            csv->unquoted};
    csv->line = csv->cursor.line;
    csv->count = csv->filled_count = 0;
    csv->has_line_break = false;
    for (;; csv->cursor.at++) {
        fl_slice cell;
        FL_TRY(take_cell(csv, &buffer, &cell, err));
        if (csv->count < FL_CSV_MAX_COLUMNS)
            csv->cells[csv->count++] = cell;
        else if (cell.size)
            return fl_csv_fail(csv, csv->line, err, FL_ERR_LIMIT,
                               "the row has more than the limit of %d columns", FL_CSV_MAX_COLUMNS);
        if (fl_csv_trim(cell).size)
            csv->filled_count = csv->count;
        if (csv->cursor.at == csv->end)
            return FL_OK;
        if (is_line_end(*csv->cursor.at)) {
            take_line_end(csv, &csv->cursor);
            return FL_OK;
        }
        if (csv->cursor.at == buffer.limit)
            return fl_csv_fail(csv, csv->line, err, FL_ERR_LIMIT,
                               "the row is longer than the limit of %zu bytes",
                               FL_CSV_MAX_RECORD_BYTES);
    }
}

fl_status fl_csv_next(fl_csv *csv, fl_error *err) {
    while (csv->cursor.at < csv->end) {
        FL_TRY(take_record(csv, err));
        if (csv->filled_count)
            return FL_OK;
    }
    return FL_END;
}
