#include "sources/shards/reader.h"

#include "base/hash.h"
#include "sources/errors.h"

#include <inttypes.h>

/* Later records are still compared with these. */
#define MOST_SEEN_NAMES ((size_t)1 << 20)
#define SIGNATURE_HASH_BITS 26

typedef struct fl_seen_name {
    uint64_t name, parts;
} seen_name;

void fl_blame_record(const fl_shard_format *format, fl_record_place place, fl_error *err) {
    fl_error_prefix(err, "%s %" PRIu64 ", at byte %" PRIu64 ": ",
                    format->unit ? format->unit : "record",
                    (uint64_t)(place.number + place.blanks) + (format->unit != NULL), place.offset);
}

static fl_status locate(const fl_record_reader *reader, fl_status status, fl_error *err) {
    if (status > FL_PENDING) {
        fl_blame_record(reader->format, reader->place, err);
        fl_error_prefix(err, "%s: ", reader->name);
    }
    return status;
}

fl_status fl_reader_open(fl_record_reader *reader, const fl_shard_format *format,
                         const fl_shard *shard, bool is_sparse, fl_error *err) {
    *reader = (fl_record_reader){.format = format, .name = shard->name};
    fl_input_options options = {shard->revision, format->is_plain, is_sparse, format->is_text};
    return fl_error_in(shard->name, fl_input_open(shard->uri, &options, &reader->input, err), err);
}

/* The size of the record before a place, and a hash of its digest and of the shard's stored size.
 * Saved states hold it, so it can never change. */
static int64_t make_signature(const fl_record_reader *reader, uint64_t record_bytes,
                              uint32_t digest) {
    uint64_t hash = fl_hash_add(fl_input_revision(reader->input).size_bytes, digest);
    return (int64_t)(record_bytes << SIGNATURE_HASH_BITS | hash >> (64 - SIGNATURE_HASH_BITS));
}

static fl_status check_signature(fl_record_reader *reader, fl_error *err) {
    fl_record_place place = reader->place;
    uint64_t size = (uint64_t)place.signature >> SIGNATURE_HASH_BITS;
    fl_bytes last = {0};
    if (size <= FL_MIN(place.offset, FL_MAX_RECORD_BYTES)) {
        fl_input_skip_to(reader->input, place.offset - size);
        FL_TRY(fl_input_look(reader->input, place.offset - size, size, &last, err));
    }
    if (size && last.size >= size &&
        make_signature(reader, size, reader->format->digest((fl_bytes){last.data, size})) ==
            place.signature)
        return FL_OK;
    return fl_fail(err, FL_ERR_STATE,
                   "the saved state goes on from here, but the shard has changed since. Put the "
                   "old shards back, or start without the state");
}

fl_status fl_reader_resume(fl_record_reader *reader, fl_record_place place, fl_error *err) {
    reader->place = place;
    return place.offset || place.number ? locate(reader, check_signature(reader, err), err) : FL_OK;
}

static seen_name *find_name(seen_name *slots, size_t capacity, uint64_t name) {
    size_t at = name & (capacity - 1);
    while (slots[at].name && slots[at].name != name)
        at = (at + 1) & (capacity - 1);
    return &slots[at];
}

static fl_status grow_names(fl_record_reader *reader, fl_error *err) {
    size_t capacity = FL_MAX(2 * reader->seen_capacity, 256);
    seen_name *slots = fl_alloc_zeroed(capacity, sizeof *slots);
    if (!slots)
        return fl_fail_memory(err);
    for (size_t i = 0; i < reader->seen_capacity; i++)
        if (reader->seen[i].name)
            *find_name(slots, capacity, reader->seen[i].name) = reader->seen[i];
    fl_free(reader->seen);
    reader->seen = slots;
    reader->seen_capacity = capacity;
    return FL_OK;
}

static fl_status check_name(fl_record_reader *reader, const fl_record_frame *frame, fl_error *err) {
    bool has_room = reader->seen_count < MOST_SEEN_NAMES;
    if (has_room && 2 * reader->seen_count >= reader->seen_capacity)
        FL_TRY(grow_names(reader, err));
    seen_name *seen = find_name(reader->seen, reader->seen_capacity, frame->name);
    if (seen->name && seen->parts != frame->parts)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "its key came earlier with other members. The members of a sample must lie "
                       "next to each other; make the archive with `tar --sort=name`");
    if (!seen->name && has_room) {
        *seen = (seen_name){frame->name, frame->parts};
        reader->seen_count++;
    }
    return FL_OK;
}

static fl_status read_record(fl_record_reader *reader, fl_record_frame *frame, fl_bytes *record,
                             fl_error *err) {
    const fl_shard_format *format = reader->format;
    *frame = (fl_record_frame){0};
    fl_input_skip_to(reader->input, reader->place.offset);
    FL_TRY(format->frame(reader->input, reader->place.offset, frame, err));
    uint64_t size = frame->end - frame->start;
    if (size > FL_MAX_RECORD_BYTES)
        return fl_fail(err, FL_ERR_LIMIT, "it has %" PRIu64 " bytes, and the limit is %" PRIu64,
                       size, FL_MAX_RECORD_BYTES);
    if (reader->place.number + 1 >= INT64_C(1) << FL_RECORD_BITS)
        return fl_fail(err, FL_ERR_LIMIT, "a shard must have fewer than 2^%d records",
                       FL_RECORD_BITS);
    if (frame->name)
        FL_TRY(check_name(reader, frame, err));

    fl_bytes bytes = {0};
    if (record)
        FL_TRY(fl_input_look(reader->input, frame->start, size, &bytes, err));
    if (record ? bytes.size < size : frame->end > fl_input_revision(reader->input).size_bytes)
        return fl_fail(err, FL_ERR_CORRUPT, "it runs past the end; was the copy cut short?");
    bytes.size = size;
    if (record)
        *record = bytes;
    frame->blanks += reader->place.blanks;
    reader->place = (fl_record_place){.number = reader->place.number + 1,
                                      .offset = frame->end,
                                      .blanks = frame->blanks,
                                      .signature = make_signature(reader, size, frame->digest)};
    return FL_OK;
}

fl_status fl_reader_next(fl_record_reader *reader, fl_record_frame *frame, fl_bytes *record,
                         fl_error *err) {
    return locate(reader, read_record(reader, frame, record, err), err);
}

void fl_reader_close(fl_record_reader *reader) {
    fl_input_close(reader->input);
    fl_free(reader->seen);
    *reader = (fl_record_reader){0};
}
