/* An LMDB file as a table. Its values are extents like any others, so the table holds no handle,
 * and there is nothing to share between threads, copies or forks. */
#include "sources/records/formats.h"

#include "base/hash.h"
#include "cache/index.h"
#include "io/store.h"
#include "io/whole.h"
#include "sources/errors.h"
#include "sources/records/datum.h"
#include "sources/records/lmdb_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    /* Fewer are found again as quickly as their index is read. */
    FEWEST_CACHED_ROWS = 4096,
    /* Holds both headers, and so the latest transaction, whatever the size of a page. */
    HEAD_BYTES = 65536 + 256,
    MOST_SHOWN_KEY_BYTES = 64
};

typedef struct lmdb_table {
    fl_table base;
    char *path;
    fl_revision revision;
    fl_lmdb_records records; /* they lie in `cached`, if that has content */
    fl_cache_entry cached;
    fl_datum first; /* without its bytes */
    bool reverses_channels;
} lmdb_table;

/* Such as "db/data.mdb, key 00000017". */
static const char *name_record(const lmdb_table *table, fl_slice key, fl_arena *arena) {
    static const char digits[] = "0123456789abcdef";
    size_t count = FL_MIN(key.size, MOST_SHOWN_KEY_BYTES);
    char *name = fl_arena_alloc(arena, strlen(table->path) + sizeof ", key " + 4 * count, 1);
    if (!name)
        return NULL;
    char *end = stpcpy(stpcpy(name, table->path), ", key ");
    for (size_t i = 0; i < count; i++) {
        uint8_t byte = (uint8_t)key.data[i];
        if (byte >= ' ' && byte <= '~')
            *end++ = (char)byte;
        else
            end = stpcpy(end, (const char[]){'\\', 'x', digits[byte / 16], digits[byte % 16], 0});
    }
    *end = '\0';
    return name;
}

static fl_extent extent_of(const lmdb_table *table, int64_t row) {
    fl_lmdb_place place = table->records.places[row];
    return (fl_extent){.uri = table->path,
                       .offset = place.offset,
                       .size_bytes = place.size_bytes,
                       .revision = table->revision};
}

static fl_status load_row(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    const lmdb_table *table = (const lmdb_table *)base;
    fl_slice key = fl_strings_get(&table->records.keys, (size_t)row);
    sample->key = name_record(table, key, sample->arena);
    sample->file = table->path;
    if (!sample->key)
        return fl_fail_memory(err);
    FL_TRY(fl_sample_append(sample, "key", fl_bytes_value(FL_KIND_BYTES, key.data, key.size), err));
    return fl_sample_append_extent(sample, "value", extent_of(table, row), err);
}

static fl_status unpack_datum(const fl_table *base, int64_t row, fl_sample *sample, fl_error *err) {
    (void)row;
    const lmdb_table *table = (const lmdb_table *)base;
    const fl_value *value = &sample->fields[--sample->count].value;
    fl_datum datum;
    FL_TRY(fl_datum_read((fl_bytes){value->data, value->size_bytes}, &datum, err));
    fl_value type = fl_datum_type(&datum), first_type = fl_datum_type(&table->first);
    if (!fl_value_same_type(&type, &first_type))
        return fl_fail(err, FL_ERR_CORRUPT, "its Datum holds %s, where the first one holds %s",
                       fl_type_name(&type).text, fl_type_name(&first_type).text);
    return fl_datum_append(&datum, table->reverses_channels, sample, err);
}

static void close_table(fl_table *base) {
    lmdb_table *table = (lmdb_table *)base;
    if (!table->cached.content.size) {
        fl_strings_free(&table->records.keys);
        fl_free(table->records.places);
    }
    fl_cache_release(&table->cached);
    fl_free(table->path);
}

/* cache() tells their results apart by these names. */
static const fl_table_ops raw_ops = {.name = "lmdb", .load = load_row, .close = close_table};
static const fl_table_ops datum_ops = {
    .name = "lmdb (Datum)", .load = load_row, .close = close_table, .unpack = unpack_datum};
static const fl_table_ops reversed_ops = {
    .name = "lmdb (BGR Datum)", .load = load_row, .close = close_table, .unpack = unpack_datum};

/* ---- The index ------------------------------------------------------------------------------- */

typedef struct indexing {
    lmdb_table *table;
    const fl_lmdb_options *options;
} indexing;

/* An entry is the number of rows, their places, the offsets of their keys, and the keys. */
static fl_status read_index(void *user, const fl_cache_entry *entry, fl_error *err) {
    (void)err;
    fl_bytes content = entry->content;
    uint64_t rows = 0;
    memcpy(&rows, content.data, FL_MIN(sizeof rows, content.size));
    size_t row_bytes = sizeof(fl_lmdb_place) + sizeof(uint64_t);
    size_t keys_start = 2 * sizeof(uint64_t) + rows * row_bytes;
    if (rows > content.size / row_bytes || keys_start > content.size)
        return FL_END;
    fl_lmdb_records *records = &((indexing *)user)->table->records;
    records->places = (fl_lmdb_place *)(content.data + sizeof rows);
    records->keys = (fl_strings){.bytes = (char *)content.data + keys_start,
                                 .offsets = (uint64_t *)(records->places + rows),
                                 .count = rows};
    return FL_OK;
}

static fl_status build_index(void *user, const fl_index_request *request, fl_error *err) {
    lmdb_table *table = ((indexing *)user)->table;
    const fl_lmdb_options *options = ((indexing *)user)->options;
    fl_lmdb_records *records = &table->records;
    int fd = open(table->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return fl_fail_os(err, errno, "cannot open the file");
    fl_progress progress = {options->progress, options->progress_user, 0};
    fl_status status =
        fl_lmdb_walk(fd, table->revision.size_bytes, options->database, &progress, records, err);
    close(fd);
    fl_revision after;
    if (status != FL_ERR_INTERRUPTED && fl_store_stat(table->path, &after, NULL) == FL_OK &&
        !fl_revision_equals(after, table->revision))
        return fl_fail(err, FL_ERR_CHANGED, "the database was written to while it was read");
    FL_TRY(status);
    fl_strings_shrink(&records->keys);
    uint64_t rows = records->keys.count;
    const fl_bytes parts[] = {
        {(const uint8_t *)&rows, sizeof rows},
        {(const uint8_t *)records->places, rows * sizeof *records->places},
        {(const uint8_t *)records->keys.offsets, (rows + 1) * sizeof *records->keys.offsets},
        {(const uint8_t *)records->keys.bytes, fl_strings_text_bytes(&records->keys)}};
    if (rows >= FEWEST_CACHED_ROWS)
        fl_index_store(request, parts, FL_COUNT(parts));
    return FL_OK;
}

/* A writer with MDB_WRITEMAP need not change the file's revision, so the headers take part. */
static fl_status make_index_key(const lmdb_table *table, const char *database, fl_hash128 *key,
                                fl_error *err) {
    fl_extent extent = {.uri = table->path,
                        .size_bytes = FL_MIN(table->revision.size_bytes, HEAD_BYTES)};
    fl_arena arena = {0};
    fl_bytes head;
    fl_status status = fl_store_read(&extent, true, &arena, &head, NULL, err);
    if (status == FL_OK)
        *key = fl_index_key_add(
            fl_hash_bytes128(database ? fl_hash_text(0, database) : 0, head.data, head.size),
            fl_store_identity(table->path), table->revision);
    fl_arena_free(&arena);
    return status;
}

static fl_status index_file(lmdb_table *table, const fl_lmdb_options *options, fl_error *err) {
    fl_index_request request = {.kind = {"lmdb-indexes", 1},
                                .read = read_index,
                                .build = build_index,
                                .user = &(indexing){table, options}};
    FL_TRY(fl_store_stat(table->path, &table->revision, err));
    FL_TRY(make_index_key(table, options->database, &request.key, err));
    FL_TRY(fl_cached_index(&request, &table->cached, err));

    const fl_lmdb_records *records = &table->records;
    size_t rows = records->keys.count, key_bytes = fl_strings_text_bytes(&records->keys);
    if (!rows)
        return fl_fail(err, FL_ERR_ARGUMENT, "the database has no records");
    uint64_t hash = fl_hash_bytes(fl_hash_text(0, "lmdb"), records->keys.bytes, key_bytes);
    for (size_t row = 0; row < rows; row++)
        hash = fl_hash_add(hash, records->places[row].size_bytes);
    table->base.fingerprint = hash;
    table->base.rows = (int64_t)rows;
    table->base.index_bytes = key_bytes + rows * (sizeof *records->places + sizeof(uint64_t));
    return FL_OK;
}

/* ---- The fields ------------------------------------------------------------------------------ */

/* Chooses the table's operations by its first value. */
static fl_status choose_format(lmdb_table *table, const fl_lmdb_options *options, fl_error *err) {
    fl_extent extent = extent_of(table, 0);
    fl_arena arena = {0};
    fl_bytes value;
    fl_status status = fl_store_read(&extent, true, &arena, &value, NULL, err);
    if (status == FL_OK) {
        status = fl_datum_read(value, &table->first, err);
        if (options->format == FL_LMDB_AUTO && (status != FL_OK || table->first.has_other_fields))
            status = FL_OK;
        else if (status == FL_OK)
            table->base.ops = options->bgr_to_rgb ? &reversed_ops : &datum_ops;
    }
    table->first.data = table->first.message = (fl_bytes){0};
    fl_arena_free(&arena);
    return fl_error_in("the first record", status, err);
}

static fl_status describe(lmdb_table *table, const fl_lmdb_options *options, fl_error *err) {
    fl_schema *schema = &table->base.schema;
    const fl_datum *first = &table->first;
    fl_value bytes = fl_bytes_value(FL_KIND_BYTES, NULL, 0);
    if (options->format != FL_LMDB_RAW)
        FL_TRY(choose_format(table, options, err));
    table->reverses_channels = options->bgr_to_rgb;
    bool is_raw = table->base.ops == &raw_ops;
    if (options->bgr_to_rgb &&
        (is_raw || first->content != FL_DATUM_PIXELS || first->channels != 3))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "bgr_to_rgb is for Datum records with three channels of pixels, and these "
                       "are not; encoded images decode to RGB without it");
    FL_TRY(fl_schema_add(schema, "key", bytes, err));
    if (is_raw)
        return fl_schema_add(schema, "value", bytes, err);
    FL_TRY(fl_schema_put(schema, fl_datum_field_name(first), fl_datum_type(first), false, err));
    return fl_schema_put(schema, "label", fl_array_value(FL_INT64, 0, NULL, NULL), false, err);
}

static fl_status find_file(const char *path, char **out, fl_error *err) {
    static const char name[] = "/data.mdb";
    if (fl_is_remote(path))
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "lmdb reads local files only; fetch data.mdb with local_path() first");
    FL_TRY(fl_absolute_path(path, out, err));
    struct stat info;
    if (stat(*out, &info) != 0 || !S_ISDIR(info.st_mode))
        return FL_OK;
    size_t length = strlen(*out);
    char *longer = fl_realloc(*out, length + sizeof name, 1);
    if (!longer)
        return fl_fail_memory(err);
    memcpy(longer + length, name, sizeof name);
    *out = longer;
    return FL_OK;
}

fl_status fl_table_lmdb(const char *path, const fl_lmdb_options *options, fl_table **out,
                        fl_error *err) {
    *out = NULL;
    if ((unsigned)options->format > FL_LMDB_DATUM)
        return fl_fail(err, FL_ERR_ARGUMENT, "lmdb: there is no format %d", (int)options->format);
    lmdb_table *table = fl_table_create(&raw_ops, sizeof *table);
    if (!table)
        return fl_fail_memory(err);
    fl_status status = find_file(path, &table->path, err);
    table->base.location = table->path;
    if (status == FL_OK)
        status = fl_error_in(table->path, index_file(table, options, err), err);
    if (status == FL_OK)
        status = fl_error_in(table->path, describe(table, options, err), err);
    return fl_table_conclude(status, table, out);
}

typedef struct lmdb_params {
    const char *path;
    fl_lmdb_options options;
} lmdb_params;

static fl_status open_lmdb(void *given, fl_opening *opening, fl_table **out, fl_error *err) {
    (void)opening;
    lmdb_params *params = given;
    return fl_table_lmdb(params->path, &params->options, out, err);
}

static const fl_source_type lmdb_source = {
    .name = "lmdb",
    .parameters = FL_PARAMS({"path", fl_param_text, FL_AT(lmdb_params, path), .is_required = true},
                            {"format", fl_param_choice, FL_AT(lmdb_params, options.format),
                             FL_CHOICES("auto", "raw", "datum")},
                            {"bgr_to_rgb", fl_param_flag, FL_AT(lmdb_params, options.bgr_to_rgb)},
                            {"database", fl_param_text, FL_AT(lmdb_params, options.database)}),
    FL_DEFAULTS(lmdb_params, .options = FL_LMDB_OPTIONS_INIT),
    .progress_offset = offsetof(lmdb_params, options.progress),
    .open = open_lmdb,
};
FL_REGISTER_SOURCE(lmdb_source);
