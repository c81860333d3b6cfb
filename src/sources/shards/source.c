/* Shards of any format, as a table or as a stream. */

#include "base/interrupt.h"
#include "base/search.h"
#include "io/providers/remote.h"
#include "sources/errors.h"
#include "sources/shards/catalog.h"
#include "sources/shards/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum {
    MOST_HEAD_BYTES = 4 << 20,
    MOST_SEARCHED_BYTES = 256 << 20
};

typedef struct shard_source {
    fl_table base;
    fl_table_ops ops; /* they carry the format's name, so each source has its own */
    const fl_shard_format *format;
    void *state;
    fl_shard_list list;
    fl_catalog catalog;      /* of a table */
    fl_revision *first_seen; /* of each shard of a local stream */
    fl_identity_cache identity;
    bool has_portable_index;
    int64_t *starts;
} shard_source;

/* ---- Records --------------------------------------------------------------------------------- */

static fl_status set_key(const fl_shard *shard, char mark, fl_slice within, fl_sample *sample,
                         fl_error *err) {
    size_t length = strlen(shard->name);
    char *key = fl_arena_alloc(sample->arena, length + within.size + 2, 1);
    if (!key)
        return fl_fail_memory(err);
    memcpy(key, shard->name, length + 1);
    key[length] = mark;
    memcpy(key + length + 1, within.data, within.size);
    key[length + 1 + within.size] = 0;
    sample->key = key;
    sample->file = shard->uri;
    return FL_OK;
}

/* "shard@offset". It is made for every sample, which printf would slow. */
static fl_status set_offset_key(const fl_shard *shard, uint64_t offset, fl_sample *sample,
                                fl_error *err) {
    char digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = (char)('0' + offset % 10);
    while (offset /= 10);
    return set_key(shard, '@', (fl_slice){digits + first, sizeof digits - first}, sample, err);
}

/* A record that has a name gets the key "shard:name". */
static fl_status parse_record(const shard_source *source, const fl_shard *shard,
                              fl_record_place place, fl_bytes record, fl_sample *sample,
                              fl_error *err) {
    const char *offset_key = sample->key;
    sample->key = NULL;
    const fl_shard_format *format = source->format;
    fl_status status = format->parse ? format->parse(source->state, record, sample, err)
                                     : format->parse_in_shard(source->state, shard, place.offset,
                                                              record, sample, err);
    const char *name = sample->key;
    sample->key = offset_key;
    if (status != FL_OK)
        fl_blame_record(source->format, place, err);
    if (name)
        FL_TRY(set_key(shard, ':', fl_slice_of(name), sample, err));
    return status;
}

/* ---- As a table ------------------------------------------------------------------------------ */

static size_t shard_of_row(const shard_source *source, int64_t row) {
    return (size_t)fl_last_at_most(source->starts, (int64_t)source->list.count, row);
}

static fl_status find_record(const shard_source *source, size_t shard, int64_t record,
                             fl_record_frame *frame, fl_error *err) {
    const fl_shard_index *index = &source->catalog.shards[shard];
    if (record < index->records && fl_index_find(index, record, frame))
        return FL_OK;
    return fl_fail(err, FL_ERR_CHANGED, "the index has no place for record %" PRId64 " of %s",
                   record, source->list.shards[shard].name);
}

static fl_record_place place_of(int64_t number, const fl_record_frame *frame) {
    return (fl_record_place){.number = number, .offset = frame->start, .blanks = frame->blanks};
}

static fl_status fail_stale(const shard_source *source, size_t shard, fl_record_place place,
                            fl_error *err) {
    fl_error_set(err, FL_ERR_CHANGED, 0,
                 "this is not what was indexed. The shard is damaged or has changed%s",
                 source->has_portable_index
                     ? ", or the index is another's; write it again with `feedline index`"
                     : "; if it has changed, make the dataset again");
    fl_blame_record(source->format, place, err);
    return fl_error_in(source->list.shards[shard].name, FL_ERR_CHANGED, err);
}

static fl_status load_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const shard_source *source = (const shard_source *)base;
    size_t i = shard_of_row(source, row);
    const fl_shard *shard = &source->list.shards[i];
    fl_record_frame frame;
    FL_TRY(find_record(source, i, row - source->starts[i], &frame, err));
    FL_TRY(set_offset_key(shard, frame.start, sample, err));
    fl_extent extent = {.uri = shard->uri,
                        .offset = frame.start,
                        .size_bytes = frame.end - frame.start,
                        .revision = source->catalog.shards[i].revision};
    return fl_sample_append_extent(sample, "record", extent, err);
}

static fl_status unpack_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const shard_source *source = (const shard_source *)base;
    size_t i = shard_of_row(source, row);
    int64_t number = row - source->starts[i];
    fl_bytes record = {sample->fields[0].value.data, sample->fields[0].value.size_bytes};
    sample->count = 0;
    fl_record_frame frame;
    FL_TRY(find_record(source, i, number, &frame, err));
    if (source->format->digest(record) != frame.digest)
        return fail_stale(source, i, place_of(number, &frame), err);
    return parse_record(source, &source->list.shards[i], place_of(number, &frame), record, sample,
                        err);
}

/* ---- As a stream ----------------------------------------------------------------------------- */

static void close_reader(void *reader) {
    fl_reader_close(reader);
    fl_free(reader);
}

/* A shard that was cut or replaced may well be valid, and would lose its records in silence. A log
 * may grow. */
static fl_status check_unchanged(const shard_source *source, size_t shard, fl_revision now,
                                 fl_error *err) {
    fl_revision then = source->first_seen ? source->first_seen[shard] : now;
    if (now.size_bytes > then.size_bytes || fl_revision_equals(now, then))
        return FL_OK;
    return fl_fail(err, FL_ERR_CHANGED,
                   "%s has %s since the dataset was made; if that is meant, make the dataset again",
                   source->list.shards[shard].name,
                   now.size_bytes < then.size_bytes ? "been cut short" : "changed");
}

static fl_status open_reader(const fl_table *base, size_t shard, fl_record_place from, void **out,
                             fl_error *err) {
    const shard_source *source = (const shard_source *)base;
    fl_record_reader *reader = *out = fl_alloc(1, sizeof *reader);
    if (!reader)
        return fl_fail_memory(err);
    fl_status status =
        fl_reader_open(reader, source->format, &source->list.shards[shard], false, err);
    if (status == FL_OK)
        status = check_unchanged(source, shard, fl_input_revision(reader->input), err);
    if (status == FL_OK)
        status = fl_reader_resume(reader, from, err);
    if (status != FL_OK) {
        close_reader(reader);
        *out = NULL;
    }
    return status;
}

static fl_status next_record(void *opened, fl_bytes *record, fl_record_place *after, fl_io *io,
                             fl_error *err) {
    fl_record_reader *reader = opened;
    fl_record_frame frame;
    fl_status status = fl_reader_next(reader, &frame, record, err);
    *after = reader->place;
    if (io)
        fl_input_account(reader->input, io);
    return status;
}

static fl_status parse_streamed(const fl_table *base, size_t i, fl_record_place place,
                                fl_bytes record, fl_sample *sample, fl_error *err) {
    const shard_source *source = (const shard_source *)base;
    FL_TRY(set_offset_key(&source->list.shards[i], place.offset, sample, err));
    return parse_record(source, &source->list.shards[i], place, record, sample, err);
}

static const char *shard_name(const fl_table *base, size_t shard) {
    return ((const shard_source *)base)->list.shards[shard].name;
}

static fl_status identify(const fl_table *base, fl_shards_identity *out, fl_error *err) {
    shard_source *source = (shard_source *)base;
    FL_TRY(fl_identify_shards(&source->list, &source->identity, err));
    *out = (fl_shards_identity){source->identity.sizes, source->identity.contents};
    return FL_OK;
}

static const fl_stream_ops stream_ops = {.open = open_reader,
                                         .next = next_record,
                                         .close = close_reader,
                                         .parse = parse_streamed,
                                         .shard_name = shard_name,
                                         .identify = identify};

/* ---- Making one ------------------------------------------------------------------------------ */

static void close_source(fl_table *base) {
    shard_source *source = (shard_source *)base;
    if (source->format->free_state)
        source->format->free_state(source->state);
    fl_catalog_free(&source->catalog);
    fl_shard_list_free(&source->list);
    fl_free(source->starts);
    fl_free(source->first_seen);
}

static bool keep_bytes(fl_bytes *bytes, fl_arena *arena) {
    bytes->data = (const uint8_t *)fl_arena_copy(arena, bytes->data, bytes->size);
    return bytes->data != NULL;
}

/* A wrong index is thus found out at once, and not in the first batch. The index says where the
 * records are, since the version that wrote it may have found others than this one would. */
static fl_status read_indexed(const shard_source *source, size_t shard, int64_t number,
                              fl_record_reader *reader, fl_record_frame *frame, fl_bytes *record,
                              fl_error *err) {
    if (number == source->catalog.shards[shard].records)
        return FL_END;
    FL_TRY(find_record(source, shard, number, frame, err));
    size_t size = frame->end - frame->start;
    if (number)
        fl_input_skip_to(reader->input, frame->start);
    FL_TRY(fl_error_in(reader->name, fl_input_look(reader->input, frame->start, size, record, err),
                       err));
    record->size = FL_MIN(record->size, size);
    if (record->size < size || source->format->digest(*record) != frame->digest)
        return fail_stale(source, shard, place_of(number, frame), err);
    return FL_OK;
}

static fl_status read_head(const shard_source *source, size_t shard, fl_record_reader *reader,
                           fl_arena *arena, fl_shard_head *head, fl_error *err) {
    size_t wanted = FL_MAX(source->format->head_records, 1);
    fl_bytes *records = fl_arena_alloc(arena, wanted, sizeof *records);
    if (!records)
        return fl_fail_memory(err);
    *head = (fl_shard_head){
        .shard = reader->name, .records = records, .list = &source->list, .number = shard};
    for (size_t bytes = 0; head->count < wanted && bytes < MOST_HEAD_BYTES; head->count++) {
        fl_bytes *record = &records[head->count];
        fl_record_frame frame;
        fl_status status = source->starts ? read_indexed(source, shard, (int64_t)head->count,
                                                         reader, &frame, record, err)
                                          : fl_reader_next(reader, &frame, record, err);
        if (status != FL_OK)
            return status == FL_END ? FL_OK : status;
        if (!keep_bytes(record, arena))
            return fl_fail_memory(err);
        bytes += record->size;
        if (head->count)
            continue;
        FL_TRY(fl_input_look(reader->input, 0, frame.start, &head->prologue, err));
        head->prologue.size = frame.start;
        head->blanks = frame.blanks;
        if (!keep_bytes(&head->prologue, arena))
            return fl_fail_memory(err);
    }
    return FL_OK;
}

/* The reader fails when a name comes back with other parts. An index has been through all that. */
static fl_status search_for_splits(const shard_source *source, fl_record_reader *reader,
                                   const fl_shard_head *head, fl_error *err) {
    if (source->starts || !source->format->may_be_split || !source->format->may_be_split(head))
        return FL_OK;
    fl_status status = FL_OK;
    while (status == FL_OK && reader->place.offset < MOST_SEARCHED_BYTES) {
        fl_record_frame frame;
        fl_bytes record;
        FL_TRY(fl_check_interrupt(err));
        status = fl_reader_next(reader, &frame, &record, err);
    }
    return status == FL_END ? FL_OK : status;
}

/* Shards that are not read cannot be told by their content, so their names stand for it. */
static uint64_t stream_fingerprint(const shard_source *source, fl_bytes first_record) {
    uint64_t hash = fl_hash_text(fl_hash_text(0, source->format->name), "stream");
    size_t folder = fl_common_folder_length(&source->list);
    for (size_t i = 0; i < source->list.count; i++) {
        fl_slice path = fl_shard_path(&source->list.shards[i]);
        hash = fl_hash_bytes(hash, path.data + folder, path.size - folder);
    }
    return fl_hash_add(hash, source->format->digest(first_record));
}

static fl_status describe(shard_source *source, fl_error *err) {
    const fl_shard_list *list = &source->list;
    fl_table *base = &source->base;
    fl_arena arena = {0};
    fl_shard_head head = {0};
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && !head.count && i < list->count; i++) {
        fl_record_reader reader;
        status = fl_reader_open(&reader, source->format, &list->shards[i], false, err);
        if (status == FL_OK)
            status = read_head(source, i, &reader, &arena, &head, err);
        if (status == FL_OK && head.count)
            status = search_for_splits(source, &reader, &head, err);
        fl_reader_close(&reader);
    }
    if (status == FL_OK && !head.count)
        status = fl_fail(err, FL_ERR_ARGUMENT, "%s has no %s records%s", list->shards[0].name,
                         source->format->name, list->count > 1 ? ", nor have the others" : "");
    if (status == FL_OK)
        status = source->format->describe(source->state, &head, base, err);
    if (status == FL_OK && !source->starts)
        base->fingerprint = stream_fingerprint(source, head.records[0]);
    for (size_t i = 0; i < base->schema.count; i++)
        base->schema.fields[i].source_index = -1;
    fl_arena_free(&arena);
    return status;
}

static fl_status count_rows(shard_source *source, fl_error *err) {
    fl_table *base = &source->base;
    source->starts = fl_alloc(source->list.count + 1, sizeof *source->starts);
    if (!source->starts)
        return fl_fail_memory(err);
    base->fingerprint = fl_hash_text(0, source->format->name);
    for (size_t i = 0; i < source->list.count; i++) {
        const fl_shard_index *index = &source->catalog.shards[i];
        source->list.shards[i].revision = index->revision;
        source->starts[i] = base->rows;
        base->rows += index->records;
        base->index_bytes += index->body.size + sizeof *index;
        base->fingerprint = fl_hash_add(base->fingerprint, index->hash);
    }
    source->starts[source->list.count] = base->rows;
    base->shard_starts = source->starts;
    return FL_OK;
}

static fl_status note_revisions(shard_source *source, fl_error *err) {
    const fl_catalog *catalog = &source->catalog;
    source->first_seen = fl_alloc(catalog->count, sizeof *source->first_seen);
    if (!source->first_seen)
        return fl_fail_memory(err);
    for (size_t i = 0; i < catalog->count; i++)
        source->first_seen[i] = catalog->shards[i].revision;
    return FL_OK;
}

/* Leaves `starts` NULL for a stream. */
static fl_status index_if_possible(shard_source *source, const fl_shard_options *options,
                                   fl_error *err) {
    const fl_shard_list *list = &source->list;
    fl_catalog *catalog = &source->catalog;
    fl_progress progress = {options->progress, options->progress_user, 0};
    bool is_automatic = options->stream == FL_AUTO;
    fl_status status = FL_OK;
    source->has_portable_index = options->index != NULL;
    if (options->index) {
        FL_TRY(fl_catalog_load(source->format, list, options->index, &progress, catalog, err));
        return count_rows(source, err);
    }
    if (!options->stream || (is_automatic && !list->has_remote)) {
        status = fl_catalog_build(source->format, list, &progress, catalog, err);
        if (status == FL_OK)
            return count_rows(source, err);
        if (is_automatic && catalog->has_compressed)
            status = FL_OK;
    } else if (!list->has_remote) {
        status = fl_catalog_stat(list, &progress, catalog, err);
    }
    if (status == FL_OK && catalog->count)
        status = note_revisions(source, err);
    fl_catalog_free(catalog);
    return status;
}

static fl_status check_options(const fl_shard_options *options, fl_error *err) {
    if (options->stream < FL_AUTO || options->stream > 1)
        return fl_fail(err, FL_ERR_ARGUMENT, "stream must be 0, 1 or FL_AUTO");
    if (options->interleave != FL_AUTO &&
        (options->interleave < 1 || options->interleave > FL_MAX_INTERLEAVE))
        return fl_fail(err, FL_ERR_ARGUMENT, "interleave must be from 1 to %d, not %d",
                       FL_MAX_INTERLEAVE, options->interleave);
    if (options->index && options->stream == 1)
        return fl_fail(err, FL_ERR_ARGUMENT, "a stream uses no index; give `index` or `stream`");
    return FL_OK;
}

static fl_status fill_source(shard_source *source, const fl_shard_params *shards, fl_error *err) {
    const fl_shard_options *options = &shards->options;
    fl_shard_list *list = &source->list;
    FL_TRY(check_options(options, err));
    FL_TRY(fl_find_shards(shards->patterns, shards->count, source->format->suffixes,
                          source->format->is_plain, list, err));
    FL_TRY(index_if_possible(source, options, err));
    if (source->starts) {
        if (options->interleave != FL_AUTO)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "interleave is for streams, and these shards make a table; leave it "
                           "out, or give stream=True");
        source->ops.load = load_row;
        source->ops.unpack = unpack_row;
    } else {
        source->ops.stream = &stream_ops;
        source->base.interleave = FL_MAX(options->interleave, 0);
    }
    const char *first = list->shards[0].name;
    source->base.shard_count = list->count;
    source->base.location = list->count == 1
                                ? first
                                : fl_arena_copy(&list->arena, first, fl_common_folder_length(list));
    return source->base.location ? describe(source, err) : fl_fail_memory(err);
}

fl_status fl_table_shards(const fl_shard_format *format, void *state, const fl_shard_params *shards,
                          fl_table **out, fl_error *err) {
    *out = NULL;
    shard_source *source = fl_table_create(NULL, sizeof *source);
    if (!source) {
        if (format->free_state)
            format->free_state(state);
        return fl_fail_memory(err);
    }
    source->ops = (fl_table_ops){.name = format->name, .close = close_source};
    source->base.ops = &source->ops;
    source->format = format;
    source->state = state;
    return fl_table_conclude(fill_source(source, shards, err), source, out);
}

/* A mistyped command must not replace a shard. */
static fl_status check_replaceable(const char *uri, fl_error *err) {
    fl_extent extent = {.uri = uri, .size_bytes = strlen(FL_INDEX_MAGIC)};
    fl_error own;
    fl_status status = fl_store_stat(uri, &extent.revision, &own);
    /* A bucket that may not be listed denies what it does not have. */
    if (status == FL_OK ? !extent.revision.size_bytes
                        : status == FL_ERR_IO || own.os_error == EACCES)
        return FL_OK;
    if (status != FL_OK && err)
        *err = own;
    fl_arena arena = {0};
    fl_bytes magic;
    extent.size_bytes = FL_MIN(extent.size_bytes, extent.revision.size_bytes);
    if (status == FL_OK)
        status = fl_store_read(&extent, true, &arena, &magic, NULL, err);
    if (status == FL_OK && memcmp(magic.data, FL_INDEX_MAGIC, magic.size) != 0)
        status = fl_fail(err, FL_ERR_ARGUMENT, "this exists, and is no index; choose another name");
    fl_arena_free(&arena);
    return fl_error_in(uri, status, err);
}

fl_status fl_shards_write_index(const fl_table *table, const char *uri, fl_progress *progress,
                                fl_index_summary *summary, fl_error *err) {
    if (!table || table->ops->close != close_source || !uri || !uri[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "an index needs a source of shards, and a name");
    const shard_source *source = (const shard_source *)table;
    const fl_shard_list *list = &source->list;
    if (fl_is_remote(uri))
        FL_TRY(fl_remote_check_writable(uri, err));
    FL_TRY(check_replaceable(uri, err));
    fl_catalog catalog;
    fl_status status = fl_catalog_build(source->format, list, progress, &catalog, err);
    *summary = (fl_index_summary){(int64_t)list->count, (int64_t)catalog.scanned_count, 0, 0};
    size_t folder = fl_common_folder_length(list);
    for (size_t i = 0; i < catalog.count; i++) {
        fl_slice path = fl_shard_path(&list->shards[i]);
        catalog.shards[i].name = (fl_slice){path.data + folder, path.size - folder};
        catalog.shards[i].revision.tag = 0;
        summary->records += catalog.shards[i].records;
    }
    if (status == FL_OK)
        status = fl_store_index(source->format, catalog.shards, catalog.count, uri,
                                &summary->size_bytes, err);
    fl_catalog_free(&catalog);
    return status;
}
