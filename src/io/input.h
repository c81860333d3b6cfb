/* A file or an object, read from front to back through a buffer, and decompressed on the way.
 * Offsets count decompressed bytes. Calls may wait. One thread at a time.
 *
 * Compressed data that is cut short or damaged is an error, and never an early end. The messages do
 * not name the file; the caller does. After a failure, an input is good only for closing. */
#ifndef FL_IO_INPUT_H
#define FL_IO_INPUT_H

#include "io/store.h"

/* The most that an input holds at once, which bounds a record and what decompression may make. */
#define FL_MAX_INPUT_BYTES ((size_t)1 << 30)
/* The first bytes of a file that are enough to tell its compression and its format. */
#define FL_SNIFF_BYTES 512

typedef enum fl_compression {
    FL_COMPRESSION_NONE,
    FL_COMPRESSION_GZIP, /* of one member or many */
    FL_COMPRESSION_ZSTD, /* of one frame or many, with windows of up to 2 GiB */
} fl_compression;

typedef struct fl_input fl_input;

static inline bool fl_starts_with_bom(fl_bytes text) {
    return text.size >= 3 && text.data[0] == 0xef && text.data[1] == 0xbb && text.data[2] == 0xbf;
}

/* A zeroed struct has the defaults. */
typedef struct fl_input_options {
    fl_revision revision; /* if its tag is 0, the store is asked */
    /* Vouches for a file that is not compressed, whatever its first bytes look like. Or NULL. */
    bool (*is_plain)(fl_bytes head);
    /* The caller will jump over most bytes, so a plain local file is read in small pieces. */
    bool is_sparse;
    /* Its start is looked at, for how its lines end and for fl_input_is_json_array(). */
    bool is_text;
} fl_input_options;

/* The content decides the compression. `uri` must outlive the input. `options` may be NULL. */
fl_status fl_input_open(const char *uri, const fl_input_options *options, fl_input **out,
                        fl_error *err);
/* The same for stored bytes in memory, which must outlive the input. */
fl_status fl_input_over(fl_bytes stored, const fl_input_options *options, fl_input **out,
                        fl_error *err);
/* Takes NULL. */
void fl_input_close(fl_input *input);

/* All that is buffered from `offset` on: at least `size_bytes`, unless the data ends first, and
 * nothing past its end. The bytes last until the next call. FL_ERR_LIMIT if this would hold more
 * than FL_MAX_INPUT_BYTES. */
fl_status fl_input_look(fl_input *input, uint64_t offset, size_t size_bytes, fl_bytes *out,
                        fl_error *err);
/* The line at `offset`, with its end if it has one. The bytes last until the next call. FL_END at
 * the end of the data, and FL_ERR_LIMIT if more than `most_bytes` precede the line's end.
 *
 * A line feed ends a line. Corpora have stray carriage returns within their lines, so one of those
 * ends a line only in a text whose first MiB has no line feed, unless as the text's last byte. */
fl_status fl_input_line(fl_input *input, uint64_t offset, size_t most_bytes, fl_bytes *out,
                        fl_error *err);
/* No byte before `offset` will be looked at again. It may lie far ahead, and a plain file then
 * seeks. Until this is called, everything that was read is held. */
void fl_input_skip_to(fl_input *input, uint64_t offset);

/* Whether a text starts as a JSON array of objects does. */
bool fl_input_is_json_array(const fl_input *input);
fl_compression fl_input_compression(const fl_input *input);
fl_revision fl_input_revision(const fl_input *input);
/* Adds what reading has taken since the last call to *io. */
void fl_input_account(fl_input *input, fl_io *io);

#endif
