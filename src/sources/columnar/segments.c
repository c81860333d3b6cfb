#include "sources/columnar/segments.h"

#include "base/interrupt.h"
#include "cache/account.h"
#include "data/arrow.h"
#include "io/fetch.h"
#include "io/store.h"
#include "sources/columnar/locate.h"

#include <inttypes.h>
#include <string.h>

enum {
    /* A larger segment is read piece by piece, by the thread that decodes it. */
    MOST_FETCHED_BYTES = 32 << 20,
    LOCATING_BYTES = 4 << 20,
    MOST_LOCATED_ROWS = 1 << 22,
    BATCH_BYTES = 4 << 20,
    MOST_BATCH_ROWS = 2048
};

static const fl_shard *file_of(const fl_column_segment *segment) {
    return &segment->table->base.files.shards[segment->file];
}

static const char *name_of(const fl_column_segment *segment) {
    return segment->table->base.table.schema.fields[segment->field].name;
}

static fl_status blame(const fl_column_segment *segment, fl_status status, fl_error *err) {
    if (status == FL_OK)
        return status;
    if (segment->group_count > 1)
        fl_error_prefix(err, "%s: column '%s', row groups %" PRIu32 " to %" PRIu32 ": ",
                        file_of(segment)->name, name_of(segment), segment->first_group,
                        segment->first_group + segment->group_count - 1);
    else
        fl_error_prefix(err, "%s: column '%s', row group %" PRIu32 ": ", file_of(segment)->name,
                        name_of(segment), segment->first_group);
    return status;
}

static fl_hash128 key_of(const fl_column_segment *segment) {
    const uint64_t facts[] = {segment->column, segment->part, segment->first_group,
                              segment->group_count,
                              fl_hash_text(0, fl_type_name(segment->type).text)};
    return fl_index_key_add(fl_hash_bytes128(0, facts, sizeof facts),
                            fl_store_identity(file_of(segment)->uri), file_of(segment)->revision);
}

/* ---- Planning. Its sample gets the footer, and then the locations or the chunks' extents ---- */

static const char FOOTER[] = "footer", LOCATIONS[] = "locations", PAGES[] = "pages";

/* The chunks of a segment, by its file's footer. */
typedef struct layout {
    fl_footer footer;
    const fl_parquet_column *column;
    size_t *groups, *leaves;
    size_t group_count, leaf_count;
} layout;

static fl_status find_layout(const fl_column_segment *segment, fl_bytes end, fl_arena *arena,
                             layout *out, fl_error *err) {
    *out = (layout){0};
    FL_TRY(fl_footer_parse(end, file_of(segment)->revision.size_bytes, arena, &out->footer, err));
    /* Only a server that names no revisions can let this happen. */
    if (fl_hash_bytes(0, end.data, end.size) != segment->table->files[segment->file].footer_hash)
        return fl_fail(err, FL_ERR_CHANGED, "the file has changed; make the dataset again");
    const fl_parquet_column *column = out->column = &out->footer.columns[segment->column];
    out->groups = fl_arena_alloc(arena, segment->group_count, sizeof *out->groups);
    out->leaves = fl_arena_alloc(arena, column->leaf_count, sizeof *out->leaves);
    if (!out->groups || !out->leaves)
        return fl_fail_memory(err);
    for (size_t group = segment->first_group; group < segment->first_group + segment->group_count;
         group++)
        if (out->footer.group_rows[group])
            out->groups[out->group_count++] = group;
    for (size_t leaf = column->first_leaf; leaf < column->first_leaf + column->leaf_count; leaf++)
        if (fl_part_has_leaf(segment->part, column, leaf))
            out->leaves[out->leaf_count++] = leaf;
    return FL_OK;
}

static const fl_column_chunk *chunk_at(const layout *chunks, size_t index) {
    return fl_footer_chunk(&chunks->footer, chunks->groups[index / chunks->leaf_count],
                           chunks->leaves[index % chunks->leaf_count]);
}

static fl_page_input input_of(const fl_column_segment *segment, fl_io *io) {
    return (fl_page_input){file_of(segment)->uri, file_of(segment)->revision, .io = io};
}

/* FL_END where the decoder has to take the segment. It then says what is wrong, if anything. */
static fl_status locate(const fl_column_segment *segment, const layout *chunks, fl_sample *stored,
                        fl_error *err) {
    if (segment->part != FL_LARGE_LEAF || segment->rows > MOST_LOCATED_ROWS)
        return FL_END;
    fl_location *locations =
        fl_arena_alloc(stored->arena, (size_t)segment->rows, sizeof *locations);
    if (!locations)
        return fl_fail_memory(err);
    fl_page_input input = input_of(segment, stored->io);
    fl_status status = FL_OK;
    for (size_t i = 0, done = 0; status == FL_OK && i < chunks->group_count; i++) {
        size_t rows = (size_t)chunks->footer.group_rows[chunks->groups[i]];
        status = fl_locate_values(&input, chunk_at(chunks, i), chunks->column->file_level, rows,
                                  locations + done, err);
        done += rows;
    }
    fl_arena_free(&input.arena);
    if (status != FL_OK)
        return status == FL_ERR_CORRUPT || status == FL_ERR_UNSUPPORTED ? FL_END : status;
    fl_value value =
        fl_bytes_value(FL_KIND_BYTES, locations, (size_t)segment->rows * sizeof *locations);
    return fl_sample_append(stored, LOCATIONS, value, err);
}

static fl_status plan_reads(const fl_column_segment *segment, fl_sample *stored, fl_error *err) {
    const fl_shard *file = file_of(segment);
    fl_bytes end;
    layout chunks;
    FL_TRY(fl_footer_read(file->uri, file->revision, stored->arena, &end, stored->io, err));
    FL_TRY(
        fl_sample_append(stored, FOOTER, fl_bytes_value(FL_KIND_BYTES, end.data, end.size), err));
    FL_TRY(find_layout(segment, end, stored->arena, &chunks, err));
    fl_status status = locate(segment, &chunks, stored, err);
    if (status != FL_END || segment->stored_bytes > MOST_FETCHED_BYTES)
        return status == FL_END ? FL_OK : status;
    for (size_t i = 0; i < chunks.group_count * chunks.leaf_count; i++) {
        const fl_column_chunk *chunk = chunk_at(&chunks, i);
        fl_extent extent = {file->uri, chunk->offset, chunk->stored_bytes,
                            .revision = file->revision};
        /* The fetcher would ask for them one after another. */
        fl_store_prefetch(&extent);
        FL_TRY(fl_sample_append_extent(stored, PAGES, extent, err));
    }
    return FL_OK;
}

static fl_status plan_chunk(const void *owner, uint64_t number, fl_sample *stored, fl_error *err) {
    (void)number;
    const fl_column_segment *segment = owner;
    if (segment->kept || fl_cache_has(FL_ROWS_KIND, key_of(segment)))
        return FL_OK;
    return blame(segment, plan_reads(segment, stored, err), err);
}

/* ---- Decoding ---- */

typedef struct decoding {
    fl_decoding request; /* first, so that it leads back here */
    const fl_column_segment *segment;
    const layout *chunks;
    fl_page_input input;
    fl_rows_writer *writer;
    int64_t rows;
    fl_arena scratch;
    fl_status status; /* of a call that the decoder made */
    fl_error error;
} decoding;

fl_status fl_decoding_read(fl_decoding *request, uint64_t offset, size_t size_bytes, void *into) {
    decoding *self = (decoding *)request;
    self->input.end = 0;
    for (size_t i = 0; i < request->group_count * request->leaf_count; i++) {
        const fl_column_chunk *chunk = chunk_at(self->chunks, i);
        if (offset - chunk->offset < chunk->stored_bytes)
            self->input.end = chunk->offset + chunk->stored_bytes;
    }
    fl_bytes bytes;
    self->status = fl_page_input_look(&self->input, offset, size_bytes, 0, &bytes, &self->error);
    if (self->status == FL_OK)
        memcpy(into, bytes.data, size_bytes);
    return self->status;
}

static fl_status add_rows(decoding *self, const struct ArrowSchema *schema,
                          const struct ArrowArray *array, fl_error *err) {
    FL_TRY(fl_check_interrupt(err));
    fl_value value;
    FL_TRY(fl_arrow_type(schema, &self->scratch, &value, err));
    if ((self->rows += array->length) > self->segment->rows)
        return fl_fail(err, FL_ERR_CORRUPT, "it has more rows than the footer says");
    for (int64_t row = 0; row < array->length; row++) {
        fl_arena_reset(&self->scratch);
        FL_TRY(fl_arrow_read(schema, array, row, &self->scratch, &value, err));
        const fl_value *leaf =
            self->segment->part == FL_LARGE_LEAF ? fl_find_member(&value, "bytes") : NULL;
        FL_TRY(fl_rows_add(self->writer, leaf ? leaf : &value, err));
    }
    return FL_OK;
}

fl_status fl_decoding_add(fl_decoding *request, const struct ArrowSchema *schema,
                          const struct ArrowArray *array) {
    decoding *self = (decoding *)request;
    return self->status = add_rows(self, schema, array, &self->error);
}

static fl_status run_decoder(decoding *self, fl_error *err) {
    const fl_parquet *table = self->segment->table;
    for (size_t i = 0; i < self->request.group_count * self->request.leaf_count; i++)
        FL_TRY(fl_check_page_sizes(&self->input, chunk_at(self->chunks, i), err));
    fl_status status = table->decoder(table->base.columns.user, &self->request, err);
    if (self->status != FL_OK && err)
        *err = self->error;
    FL_TRY(self->status);
    FL_TRY(status);
    return self->rows == self->segment->rows
               ? FL_OK
               : fl_fail(err, FL_ERR_CORRUPT,
                         "it has %" PRId64 " rows, and the footer says %" PRId64, self->rows,
                         self->segment->rows);
}

static fl_status decode_values(const fl_column_segment *segment, const fl_sample *stored,
                               fl_rows_writer *writer, fl_arena *arena, fl_error *err) {
    fl_bytes end = {stored->fields->value.data, stored->fields->value.size_bytes};
    layout chunks;
    FL_TRY(find_layout(segment, end, arena, &chunks, err));
    uint64_t fitting_rows = BATCH_BYTES / (segment->expanded_bytes / (uint64_t)segment->rows + 1);
    decoding self = {{segment->file, end, file_of(segment)->revision.size_bytes, chunks.groups,
                      chunks.leaves, chunks.group_count, chunks.leaf_count,
                      (int64_t)FL_MIN(fitting_rows + 1, MOST_BATCH_ROWS)},
                     segment,
                     &chunks,
                     input_of(segment, NULL),
                     .writer = writer};
    self.input.fetched = stored->fields + 1;
    self.input.fetched_count = stored->count - 1;
    fl_status status = run_decoder(&self, err);
    fl_arena_free(&self.input.arena);
    fl_arena_free(&self.scratch);
    return status;
}

/* ---- Rows: from the cache folder, or made now ---- */

typedef struct loading {
    const fl_column_segment *segment;
    const fl_sample *stored;
    bool stores;
    fl_rows *rows;
} loading;

static fl_status add_locations(const fl_value *found, fl_rows_writer *writer, fl_error *err) {
    const fl_location *locations = found->data;
    for (size_t i = 0; i < found->size_bytes / sizeof *locations; i++) {
        fl_kind kind = locations[i].stored_as == FL_STORED_NULL ? FL_KIND_NULL : FL_KIND_OPAQUE;
        fl_value value = fl_bytes_value(kind, &locations[i], sizeof *locations);
        FL_TRY(fl_rows_add(writer, &value, err));
    }
    return FL_OK;
}

static fl_status build_rows(void *user, const fl_index_request *request, fl_error *err) {
    loading *self = user;
    fl_arena arena = {0};
    fl_sample own = {.arena = &arena};
    fl_status status = FL_OK;
    /* The rows were in the cache when the reads were planned, and no longer all are. */
    if (!self->stored->count && (status = plan_reads(self->segment, &own, err)) == FL_OK)
        status = fl_fetch_sample(&own, true, NULL, err);
    const fl_sample *stored = self->stored->count ? self->stored : &own;
    const fl_value *locations = fl_sample_get(stored, LOCATIONS);
    fl_rows_writer writer = {self->segment->type, request->key,
                             .stores = self->stores || locations};
    if (status == FL_OK)
        status = locations ? add_locations(locations, &writer, err)
                           : decode_values(self->segment, stored, &writer, &arena, err);
    fl_arena_free(&arena);
    return fl_rows_finish(&writer, status, &self->rows, err);
}

static fl_status open_rows(void *user, const fl_cache_entry *entry, fl_error *err) {
    loading *self = user;
    /* The entry is this call's own: load_rows() passes it in, and releases what is left. */
    return fl_rows_open(key_of(self->segment), (fl_cache_entry *)entry, self->segment->rows,
                        &self->rows, err);
}

static fl_status load_rows(loading *self, fl_error *err) {
    fl_index_request request = {FL_ROWS_KIND, key_of(self->segment), true, open_rows, build_rows,
                                self};
    fl_cache_entry entry = {0};
    fl_status status = FL_END;
    if (self->stores)
        status = fl_cached_index(&request, &entry, err);
    else if (fl_cache_map(request.kind, request.key, &entry))
        status = open_rows(self, &entry, err);
    fl_cache_release(&entry);
    return status == FL_END ? build_rows(self, &request, err) : status;
}

static bool take_share(_Atomic uint64_t *total, uint64_t size_bytes, uint64_t limit_bytes) {
    if (!size_bytes || atomic_fetch_add(total, size_bytes) + size_bytes <= limit_bytes)
        return true;
    *total -= size_bytes;
    return false;
}

/* An entry that is open takes its space on the disk even once it is evicted, so those are held to
 * the cache's limit. */
static bool has_room_to_keep(fl_parquet *table, const fl_rows *rows) {
    fl_cache_folder folder;
    uint64_t limit_bytes = fl_cache_locate(FL_BLOCKS_KIND, &folder) ? fl_cache_limit(&folder) : 0;
    if ((rows->entry_bytes && fl_rows_are_many()) ||
        !take_share(&table->kept_entry_bytes, rows->entry_bytes, limit_bytes))
        return false;
    if (take_share(&table->kept_memory_bytes, rows->memory_bytes, FL_MOST_COPIED_BYTES))
        return true;
    table->kept_entry_bytes -= rows->entry_bytes;
    return false;
}

/* The result is the rows to use: these, or those that another thread has kept. */
static fl_rows *keep(fl_column_segment *segment, fl_rows *rows) {
    fl_parquet *table = segment->table;
    fl_rows *other = NULL;
    if (!has_room_to_keep(table, rows)) {
        if (!atomic_exchange(&table->has_warned, true))
            fl_notice(
                "%s: its decoded columns do not fit in the cache folder, so this order decodes "
                "a row group for each of many rows. Use shuffle(window=), or raise "
                "FEEDLINE_CACHE_LIMIT",
                table->base.table.location);
    } else if (!atomic_compare_exchange_strong(&segment->kept, &other, rows)) {
        table->kept_entry_bytes -= rows->entry_bytes;
        table->kept_memory_bytes -= rows->memory_bytes;
        fl_rows_free(rows);
    }
    return other ? other : rows;
}

/* The number of a segment's chunk says whether the order is random. */
static fl_status decode_chunk(const void *owner, uint64_t is_random, const fl_sample *stored,
                              void **decoded, size_t *size_bytes, fl_error *err) {
    fl_column_segment *segment = (fl_column_segment *)owner;
    loading self = {segment, stored, is_random, segment->kept};
    if (!self.rows) {
        FL_TRY(blame(segment, load_rows(&self, err), err));
        self.rows = is_random ? keep(segment, self.rows) : self.rows;
    }
    *decoded = self.rows;
    /* Entries count a little, so that the limit on chunks also bounds those that are open. */
    *size_bytes = self.rows == segment->kept
                      ? sizeof *self.rows
                      : self.rows->memory_bytes + self.rows->entry_bytes / 16;
    return FL_OK;
}

static void release_chunk(const void *owner, void *decoded) {
    if (decoded != ((const fl_column_segment *)owner)->kept)
        fl_rows_free(decoded);
}

static const fl_chunk_type chunk_type = {plan_chunk, decode_chunk, release_chunk, true};

static fl_chunk_key chunk_of(const fl_column_segment *segment, const fl_sample *sample) {
    return (fl_chunk_key){&chunk_type, segment, !sample->is_sequential};
}

fl_status fl_segment_request(const fl_column_segment *segment, fl_sample *sample, fl_error *err) {
    size_t expected_bytes = segment->part == FL_LARGE_LEAF
                                ? LOCATING_BYTES
                                : FL_MIN(segment->stored_bytes, MOST_FETCHED_BYTES) +
                                      FL_MIN(segment->expanded_bytes, 2 * MOST_FETCHED_BYTES);
    return fl_sample_request_chunk(sample, chunk_of(segment, sample), expected_bytes, err);
}

const fl_rows *fl_segment_rows(const fl_column_segment *segment, const fl_sample *sample) {
    const fl_rows *kept = segment->kept;
    return kept ? kept : fl_sample_chunk(sample, chunk_of(segment, sample));
}

fl_status fl_segment_find_nulls(fl_column_segment *segment, fl_error *err) {
    loading self = {segment, &(fl_sample){0}, .stores = true};
    FL_TRY(blame(segment, load_rows(&self, err), err));
    segment->has_nulls = self.rows->has_nulls;
    fl_rows_free(self.rows);
    return FL_OK;
}
