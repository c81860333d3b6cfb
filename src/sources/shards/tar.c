#include "sources/shards/tar.h"

#include "sources/slices.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    BLOCK = FL_TAR_BLOCK_BYTES,
    NAME_BYTES = 100,
    SIZE_AT = 124,
    SIZE_BYTES = 12,
    CHECKSUM_AT = 148,
    CHECKSUM_BYTES = 8,
    TYPE_AT = 156,
    TARGET_AT = 157,
    MAGIC_AT = 257,
    PREFIX_AT = 345,
    PREFIX_BYTES = 155,
    TAPE_RECORD_BYTES = 20 * BLOCK,
    MOST_EXTENSIONS = 16,
    MOST_PADDING_BYTES = 16 << 20
};
#define LARGEST_SIZE (UINT64_C(1) << 56)

static const uint8_t zeros[TAPE_RECORD_BYTES];

/* What the members before a header say about it. */
typedef struct overrides {
    bool has_name, has_size, has_target;
    uint64_t size_bytes;
} overrides;

static fl_status look(const fl_tar *tar, uint64_t offset, size_t size_bytes, fl_bytes *out,
                      fl_error *err) {
    if (tar->input)
        return fl_input_look(tar->input, offset, size_bytes, out, err);
    offset = FL_MIN(offset, tar->memory.size);
    *out = (fl_bytes){tar->memory.data + offset, tar->memory.size - offset};
    return FL_OK;
}

static bool read_number(const uint8_t *field, size_t size_bytes, uint64_t *out) {
    size_t at = 0;
    *out = 0;
    if (field[0] == 0x80) {
        for (at = 1; at < size_bytes && *out < LARGEST_SIZE; at++)
            *out = *out << 8 | field[at];
        return *out < LARGEST_SIZE;
    }
    while (at < size_bytes && field[at] == ' ')
        at++;
    for (; at < size_bytes && field[at] >= '0' && field[at] <= '7'; at++)
        *out = *out << 3 | (uint64_t)(field[at] - '0');
    return at == size_bytes || field[at] == ' ' || !field[at];
}

/* The checksum's own bytes count as spaces. */
static uint32_t sum_header(const uint8_t *header, uint8_t flip) {
    uint32_t sum = 0;
    for (size_t i = 0; i < BLOCK; i++)
        sum += (uint8_t)(header[i] ^ flip);
    for (size_t i = CHECKSUM_AT; i < CHECKSUM_AT + CHECKSUM_BYTES; i++)
        sum += (uint32_t)(' ' ^ flip) - (uint8_t)(header[i] ^ flip);
    return sum;
}

bool fl_is_tar(fl_bytes head) {
    uint64_t stated;
    /* Some old writers summed signed bytes. */
    return head.size >= BLOCK && read_number(head.data + CHECKSUM_AT, CHECKSUM_BYTES, &stated) &&
           (stated == sum_header(head.data, 0) ||
            stated + UINT64_C(128) * BLOCK == sum_header(head.data, 128));
}

fl_status fl_tar_open(const char *uri, fl_revision revision, fl_input **out, fl_error *err) {
    fl_input_options options = {.revision = revision, .is_plain = fl_is_tar, .is_sparse = true};
    return fl_input_open(uri, &options, out, err);
}

static fl_slice text_field(const uint8_t *field, size_t size_bytes) {
    return (fl_slice){(const char *)field, strnlen((const char *)field, size_bytes)};
}

static fl_status set_name(fl_tar_member *member, fl_slice name, fl_error *err) {
    if (name.size > FL_TAR_MAX_NAME_BYTES)
        return fl_fail(err, FL_ERR_LIMIT, "a member's name is longer than the limit of %d bytes",
                       FL_TAR_MAX_NAME_BYTES);
    memcpy(member->name, name.data, name.size);
    member->name[member->name_length = name.size] = 0;
    return FL_OK;
}

/* One that is too long is cut, and then names no member. */
static void set_target(fl_tar_member *member, fl_slice name) {
    name.size = FL_MIN(name.size, FL_TAR_MAX_NAME_BYTES);
    memcpy(member->target, name.data, name.size);
    member->target[name.size] = 0;
}

static void set_own_name(fl_tar_member *member, const uint8_t *header) {
    fl_slice name = text_field(header, NAME_BYTES), front = {0};
    if (memcmp(header + MAGIC_AT, "ustar", 6) == 0) /* GNU keeps other things there */
        front = text_field(header + PREFIX_AT, PREFIX_BYTES);
    size_t at = front.size ? front.size + 1 : 0;
    if (at) {
        memcpy(member->name, front.data, front.size);
        member->name[front.size] = '/';
    }
    memcpy(member->name + at, name.data, name.size);
    member->name[member->name_length = at + name.size] = 0;
}

/* Takes the digits off the front of *text. */
static bool read_decimal(fl_slice *text, uint64_t *out) {
    fl_slice digits = fl_take_digits(text);
    int64_t value = 0;
    bool fits = fl_append_digits(digits, 1, &value);
    *out = (uint64_t)value;
    return digits.size && fits && *out < LARGEST_SIZE;
}

static fl_status fail_sparse(fl_error *err) {
    return fl_fail(err, FL_ERR_UNSUPPORTED,
                   "a member is sparse, or split between volumes; make the archive without "
                   "--sparse and --multi-volume");
}

/* Entries of the form "LENGTH key=value\n", where the length counts all of that. */
static fl_status read_pax(fl_slice text, overrides *next, fl_tar_member *member, fl_error *err) {
    while (text.size && text.data[0]) {
        fl_slice entry = text;
        uint64_t length;
        if (!read_decimal(&entry, &length) || !fl_take_prefix(&entry, " ") || length > text.size ||
            length <= text.size - entry.size || text.data[length - 1] != '\n')
            return fl_fail(err, FL_ERR_CORRUPT, "a pax header is damaged");
        entry.size -= text.size - length + 1;
        text = (fl_slice){text.data + length, text.size - length};
        if (fl_take_prefix(&entry, "GNU.sparse."))
            return fail_sparse(err);
        if (fl_take_prefix(&entry, "path=")) {
            next->has_name = entry.size > 0;
            FL_TRY(set_name(member, text_field((const uint8_t *)entry.data, entry.size), err));
        } else if (fl_take_prefix(&entry, "linkpath=")) {
            next->has_target = entry.size > 0;
            set_target(member, entry);
        } else if (fl_take_prefix(&entry, "size=") && entry.size) {
            next->has_size = true;
            if (!read_decimal(&entry, &next->size_bytes) || entry.size)
                return fl_fail(err, FL_ERR_CORRUPT, "a pax header has a bad size");
        }
    }
    return FL_OK;
}

static fl_status fail_cut(uint64_t offset, fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT,
                   "the archive lacks its end, and has no whole header at byte %" PRIu64
                   "; was the copy cut short?",
                   offset);
}

static fl_status read_extension(const fl_tar *tar, char type, overrides *next,
                                fl_tar_member *member, fl_error *err) {
    if (member->size_bytes > FL_TAR_MAX_EXTENSION_BYTES)
        return fl_fail(err, FL_ERR_LIMIT, "an extended header is larger than the limit of %d bytes",
                       FL_TAR_MAX_EXTENSION_BYTES);
    fl_bytes data;
    FL_TRY(look(tar, member->data_offset, member->size_bytes, &data, err));
    if (data.size < member->size_bytes)
        return fail_cut(member->end, err);
    if (type == 'K') {
        next->has_target = true;
        set_target(member, text_field(data.data, member->size_bytes));
        return FL_OK;
    }
    if (type != 'L')
        return read_pax((fl_slice){(const char *)data.data, member->size_bytes}, next, member, err);
    next->has_name = true;
    return set_name(member, text_field(data.data, member->size_bytes), err);
}

static fl_status fail_header(fl_bytes header, uint64_t offset, fl_error *err) {
    if (!offset && !header.size)
        return fl_fail(err, FL_ERR_CORRUPT, "the file is empty; was the copy cut short?");
    if (!offset)
        return fl_fail(err, FL_ERR_CORRUPT, "this is not a tar file, or its start is damaged");
    if (header.size < BLOCK)
        return fail_cut(offset, err);
    return fl_fail(err, FL_ERR_CORRUPT, "the header at byte %" PRIu64 " is damaged", offset);
}

fl_status fl_tar_read(const fl_tar *tar, uint64_t offset, fl_tar_member *out, fl_error *err) {
    overrides next = {0};
    for (int count = 0; count <= MOST_EXTENSIONS; count++, offset = out->end) {
        fl_bytes header;
        FL_TRY(look(tar, offset, BLOCK, &header, err));
        if (!count && (header.size < BLOCK ? !tar->input && !header.size
                                           : memcmp(header.data, zeros, BLOCK) == 0))
            return FL_END;
        if (!fl_is_tar(header) || !read_number(header.data + SIZE_AT, SIZE_BYTES, &out->size_bytes))
            return fail_header(header, offset, err);
        char type = (char)header.data[TYPE_AT];
        bool is_extension = type == 'L' || type == 'K' || type == 'x' || type == 'X';
        if (type == 'S' || type == 'M')
            return fail_sparse(err);
        if (!is_extension && next.has_size)
            out->size_bytes = next.size_bytes;
        if (type >= '1' && type <= '6') /* links, devices, folders and pipes have no data */
            out->size_bytes = 0;
        out->data_offset = offset + BLOCK;
        out->end = out->data_offset + fl_round_up(out->size_bytes, BLOCK);
        if (!tar->input && out->end > tar->memory.size)
            return fail_cut(out->end, err);
        if (is_extension) {
            FL_TRY(read_extension(tar, type, &next, out, err));
            continue;
        }
        if (!next.has_name)
            set_own_name(out, header.data);
        out->is_file = type == '0' || type == '7' || !type;
        out->is_symbolic_link = type == '2';
        if (type == '1' && !next.has_target)
            set_target(out, text_field(header.data + TARGET_AT, NAME_BYTES));
        /* GNU tar stores a file that it is given twice as a link to itself. */
        out->is_hard_link = type == '1' && strcmp(out->target, out->name) != 0;
        return FL_OK;
    }
    return fl_fail(err, FL_ERR_LIMIT, "a member has more than %d extended headers",
                   MOST_EXTENSIONS);
}

fl_status fl_tar_check_end(fl_input *input, uint64_t offset, fl_error *err) {
    fl_bytes rest;
    for (uint64_t at = offset; at - offset <= MOST_PADDING_BYTES; at += rest.size) {
        FL_TRY(fl_input_look(input, at, sizeof zeros, &rest, err));
        rest.size = FL_MIN(rest.size, sizeof zeros);
        if (!rest.size)
            return FL_OK;
        if (memcmp(rest.data, zeros, rest.size) != 0)
            return fl_fail(err, FL_ERR_CORRUPT,
                           "zeros end the archive at byte %" PRIu64
                           ", and more follows. Either that part is damaged, or archives were "
                           "joined with cat and not with `tar -A`",
                           offset);
    }
    return fl_fail(err, FL_ERR_CORRUPT,
                   "from byte %" PRIu64 " on there are more zeros than end an archive; is the "
                   "download complete?",
                   offset);
}

static fl_status put(fl_output *output, uint64_t *offset, const void *data, size_t size_bytes,
                     fl_error *err) {
    *offset += size_bytes;
    return fl_output_write(output, data, size_bytes, err);
}

fl_status fl_tar_write(fl_output *output, uint64_t *offset, const char *name, fl_bytes data,
                       fl_error *err) {
    if (strlen(name) > NAME_BYTES || data.size >> 33)
        return fl_fail(err, FL_ERR_LIMIT, "%s does not fit a ustar header", name);
    char header[BLOCK] = {0};
    memcpy(header, name, strnlen(name, NAME_BYTES));
    /* The mode, the owner, the group, the size and the time. */
    snprintf(header + NAME_BYTES, CHECKSUM_AT - NAME_BYTES, "%07o%c%07o%c%07o%c%011zo%c%011o", 0644,
             0, 0, 0, 0, 0, data.size, 0, 0);
    header[TYPE_AT] = '0';
    snprintf(header + MAGIC_AT, 9, "ustar%c00", 0);
    snprintf(header + CHECKSUM_AT, CHECKSUM_BYTES, "%06o",
             sum_header((const uint8_t *)header, 0) & 0777777);
    header[CHECKSUM_AT + CHECKSUM_BYTES - 1] = ' ';
    FL_TRY(put(output, offset, header, BLOCK, err));
    FL_TRY(put(output, offset, data.data, data.size, err));
    return put(output, offset, zeros, fl_round_up(data.size, BLOCK) - data.size, err);
}

fl_status fl_tar_write_end(fl_output *output, uint64_t *offset, fl_error *err) {
    FL_TRY(put(output, offset, zeros, (size_t)2 * BLOCK, err));
    return put(output, offset, zeros, fl_round_up(*offset, TAPE_RECORD_BYTES) - *offset, err);
}
