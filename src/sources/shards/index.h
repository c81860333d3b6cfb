/* Where the records of shards lie, and the stored form of that. Version 1 must be read for ever.
 *
 * Numbers are little-endian, and zeros pad each part to a multiple of 8 bytes. A hash is
 * fl_hash_bytes(), from 0 unless another start is given.
 *
 *     header   "FEEDLIDX", version (u64), the format's name (32 bytes), the number of shards (u64)
 *     for each shard:
 *       facts    u64 each: the shard's size, its revision's tag, its records, the body's hash, the
 *                name's size, the body's size
 *       name     its path from the folder that the shards have in common
 *       body:
 *         marks    for every 32nd record, u64 each: where the record before it ends (0 for the
 *                  first), and where it is among the spans
 *         digests  u32 a record: see fl_shard_format
 *         spans    for each record, in LEB128: twice its size, plus 1 if there is a gap before it;
 *                  and then the gap, if there is one. The 1 is also there if the count of blank
 *                  lines before the record differs from that of the last, or at a mark from 0;
 *                  then 0 and that count come before the gap, which may be 0
 *     checksum (u64): the hash of the header, carried on over each shard's facts and padded name
 *
 * A portable index has tags of 0, and so says nothing of where or when the shards were written. The
 * cache holds the same form, with tags, and with hashes of the whole URIs as names. */
#ifndef FL_SOURCES_SHARDS_INDEX_H
#define FL_SOURCES_SHARDS_INDEX_H

#include "data/strings.h"
#include "sources/shards/format.h"

#define FL_INDEX_MAGIC "FEEDLIDX"
#define FL_INDEX_VERSION 1

/* Of one shard. */
typedef struct fl_shard_index {
    fl_slice name;
    fl_revision revision;
    int64_t records;
    uint64_t hash; /* of the body */
    fl_bytes body; /* NULL until the shard is indexed */
    void *owned;   /* the body, for fl_free(), unless it lies in stored bytes */
} fl_shard_index;

/* False if the index breaks its format. `record` is below index->records. */
bool fl_index_find(const fl_shard_index *index, int64_t record, fl_record_frame *out);

/* A zeroed struct is empty. */
typedef struct fl_index_builder {
    struct fl_index_part {
        uint8_t *data;
        size_t size, capacity;
    } marks, digests, spans;
    int64_t records;
    uint64_t end;
    int64_t blanks;
} fl_index_builder;

/* Both are false if memory ran out. The second sets all but the name and the revision. */
bool fl_index_add(fl_index_builder *builder, const fl_record_frame *frame);
bool fl_index_finish(const fl_index_builder *builder, fl_shard_index *out);
void fl_index_builder_free(fl_index_builder *builder);

/* The stored form of those that have a body, as pieces to write end to end. They lie in the arena
 * and in the bodies. NULL if memory ran out. */
fl_bytes *fl_index_lay_out(const char *format, const fl_shard_index *shards, size_t count,
                           fl_arena *arena, size_t *piece_count);
/* Verifies stored bytes. *out lies in the arena and points into them; with no arena, it is not set.
 * The message does not name the file. */
fl_status fl_index_parse(fl_bytes stored, const char *format, fl_arena *arena, fl_shard_index **out,
                         size_t *count, fl_error *err);

#endif
