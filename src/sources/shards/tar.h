/* Tar archives: V7, ustar, GNU and pax.
 *
 * A member is a header of 512 bytes and its data, padded to a multiple of that. A header holds the
 * name (at byte 0, 100 bytes), the size (124, 12), a checksum (148, 8), the type (156), a magic
 * (257, 6) and, in ustar, the name's front (345, 155). Numbers are octal text, or big-endian binary
 * if the first bit is set. Members of type 'L' (GNU) and 'x' (pax) give the name or the size of the
 * next. A link's target is at (157, 100), or in a member of type 'K' or 'x' before it. Blocks of
 * zeros end the archive. */
#ifndef FL_SOURCES_SHARDS_TAR_H
#define FL_SOURCES_SHARDS_TAR_H

#include "data/strings.h"
#include "io/input.h"
#include "io/output.h"

#define FL_TAR_BLOCK_BYTES 512
#define FL_TAR_MAX_NAME_BYTES 4095
#define FL_TAR_MAX_EXTENSION_BYTES (1 << 20) /* of one 'L' or 'x' member */

/* An input, or if that is NULL, bytes in memory. */
typedef struct fl_tar {
    fl_input *input;
    fl_bytes memory;
} fl_tar;

typedef struct fl_tar_member {
    uint64_t data_offset, size_bytes;
    uint64_t end;      /* where the next member starts */
    bool is_file;      /* and not a link, a folder or the like */
    bool is_hard_link; /* to an earlier member of another name, whose data it shares */
    bool is_symbolic_link;
    size_t name_length;
    char target[FL_TAR_MAX_NAME_BYTES + 1]; /* of a hard link */
    char name[FL_TAR_MAX_NAME_BYTES + 1];
} fl_tar_member;

/* Opens an archive for a caller that skips most of its data. */
fl_status fl_tar_open(const char *uri, fl_revision revision, fl_input **out, fl_error *err);
/* Reads the headers of the member at `offset`. FL_END at a block of zeros, or at the end of memory,
 * within which a member's data is also checked to lie. */
fl_status fl_tar_read(const fl_tar *tar, uint64_t offset, fl_tar_member *out, fl_error *err);
/* Fails unless nothing but padding follows the zeros at `offset`. */
fl_status fl_tar_check_end(fl_input *input, uint64_t offset, fl_error *err);
/* Whether these bytes start with a header whose checksum holds. */
bool fl_is_tar(fl_bytes head);

/* Writes a file with no owner and no time, so that the same files give the same bytes. The name has
 * at most 100 bytes. Both add to *offset. */
fl_status fl_tar_write(fl_output *output, uint64_t *offset, const char *name, fl_bytes data,
                       fl_error *err);
fl_status fl_tar_write_end(fl_output *output, uint64_t *offset, fl_error *err);

#endif
