#include "sources/shards/catalog.h"

#include "base/cpu.h"
#include "base/interrupt.h"
#include "base/parallel.h"
#include "cache/index.h"
#include "io/output.h"
#include "io/providers/uri.h"
#include "io/whole.h"
#include "sources/errors.h"
#include "sources/shards/reader.h"

#include <inttypes.h>
#include <string.h>

/* Both wait for storage far more than they compute. */
enum {
    STAT_THREADS = 64,
    LEAST_SCAN_THREADS = 16,
    RECORDS_A_REPORT = 256
};
/* Raised when a format comes to find other records, so that cached indexes are made again. */
#define FRAMING_VERSION 1
#define CHECKPOINT_NS (5 * FL_NS_PER_SECOND)

typedef struct job {
    const fl_shard_format *format;
    const fl_shard_list *list;
    fl_progress *progress;
    fl_catalog *catalog;
    size_t *pending; /* the shard of each task */
    size_t pending_count;
    _Atomic int64_t rows;
    pthread_mutex_t lock; /* over the catalog, while shards are scanned */
    const fl_index_request *request;
    size_t cached_count; /* of the scanned shards */
    int64_t checkpoint_ns;
} job;

static fl_status report(void *user, fl_error *err) {
    job *work = user;
    return fl_progress_report(work->progress, work->rows, err);
}

static fl_status stat_shard(void *user, size_t task, fl_error *err) {
    job *work = user;
    size_t i = work->pending[task];
    const fl_shard *shard = &work->list->shards[i];
    return fl_error_in(shard->name,
                       fl_store_stat(shard->uri, &work->catalog->shards[i].revision, err), err);
}

fl_status fl_catalog_stat(const fl_shard_list *list, fl_progress *progress, fl_catalog *out,
                          fl_error *err) {
    *out = (fl_catalog){.shards = fl_alloc_zeroed(list->count, sizeof *out->shards)};
    job work = {.list = list, .progress = progress, .catalog = out};
    work.pending = fl_arena_alloc(&out->arena, list->count, sizeof *work.pending);
    if (!out->shards || !work.pending)
        return fl_fail_memory(err);
    out->count = list->count;
    for (size_t i = 0; i < list->count; i++) {
        out->shards[i].revision = list->shards[i].revision;
        if (!list->shards[i].revision.tag)
            work.pending[work.pending_count++] = i;
    }
    int threads = list->has_remote ? STAT_THREADS : LEAST_SCAN_THREADS;
    return fl_parallel_for(&(fl_loop){work.pending_count, threads, stat_shard, report, &work}, err);
}

static fl_status scan_records(fl_record_reader *reader, _Atomic int64_t *rows,
                              fl_index_builder *builder, fl_error *err) {
    if (fl_input_compression(reader->input) != FL_COMPRESSION_NONE)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s is compressed, so it can have no index; decompress it, or read it as a "
                       "stream",
                       reader->name);
    fl_record_frame frame;
    fl_status status;
    while ((status = fl_reader_next(reader, &frame, NULL, err)) == FL_OK) {
        if (!fl_index_add(builder, &frame))
            return fl_fail_memory(err);
        if (builder->records % RECORDS_A_REPORT == 0) {
            *rows += RECORDS_A_REPORT;
            FL_TRY(fl_check_interrupt(err));
        }
    }
    *rows += builder->records % RECORDS_A_REPORT;
    return status == FL_END ? FL_OK : status;
}

/* A compressed shard is FL_ERR_ARGUMENT. */
static fl_status scan_shard(void *user, size_t task, fl_error *err) {
    job *work = user;
    size_t i = work->pending[task];
    fl_shard_index index = work->catalog->shards[i];
    fl_shard shard = work->list->shards[i];
    shard.revision = index.revision;
    fl_record_reader reader;
    fl_index_builder builder = {0};
    fl_status status = fl_reader_open(&reader, work->format, &shard, true, err);
    if (status == FL_OK)
        status = scan_records(&reader, &work->rows, &builder, err);
    if (status == FL_OK && !fl_index_finish(&builder, &index))
        status = fl_fail_memory(err);
    if (status == FL_OK)
        index.revision = fl_input_revision(reader.input);
    fl_index_builder_free(&builder);
    fl_reader_close(&reader);
    FL_TRY(status);
    fl_lock(&work->lock);
    work->catalog->shards[i] = index;
    work->catalog->scanned_count++;
    fl_unlock(&work->lock);
    return FL_OK;
}

static void cache_catalog(job *work) {
    fl_catalog *catalog = work->catalog;
    fl_arena arena = {0};
    fl_shard_index *shards = fl_arena_alloc(&arena, catalog->count, sizeof *shards);
    fl_lock(&work->lock);
    bool has_more = shards && catalog->scanned_count > work->cached_count;
    if (has_more) {
        memcpy(shards, catalog->shards, catalog->count * sizeof *shards);
        work->cached_count = catalog->scanned_count;
    }
    fl_unlock(&work->lock);
    size_t count = 0;
    const fl_bytes *pieces =
        has_more ? fl_index_lay_out(work->format->name, shards, catalog->count, &arena, &count)
                 : NULL;
    if (pieces)
        fl_index_store(work->request, pieces, count);
    fl_arena_free(&arena);
}

static fl_status report_and_checkpoint(void *user, fl_error *err) {
    job *work = user;
    int64_t start_ns = fl_now_ns();
    if (start_ns >= work->checkpoint_ns) {
        cache_catalog(work);
        /* Checkpoints take a twentieth of the time at the most. */
        work->checkpoint_ns = start_ns + FL_MAX(CHECKPOINT_NS, 20 * (fl_now_ns() - start_ns));
    }
    return report(work, err);
}

/* Stored indexes, by name. */
typedef struct stored_indexes {
    fl_shard_index *indexes;
    size_t count;
    fl_string_set names;
} stored_indexes;

/* Of several with one name, which are one shard that was given twice, the first is kept. */
static fl_status parse_stored(stored_indexes *stored, fl_bytes bytes, const fl_shard_format *format,
                              fl_arena *arena, fl_error *err) {
    size_t count;
    FL_TRY(fl_index_parse(bytes, format->name, arena, &stored->indexes, &count, err));
    for (size_t i = 0; i < count; i++) {
        int64_t number = fl_string_set_add(&stored->names, stored->indexes[i].name);
        if (number < 0)
            return fl_fail_memory(err);
        if ((size_t)number == stored->count)
            stored->indexes[stored->count++] = stored->indexes[i];
    }
    return FL_OK;
}

static const fl_shard_index *find_stored(const stored_indexes *stored, fl_slice name) {
    int64_t number = fl_string_set_find(&stored->names, name);
    return number < 0 ? NULL : &stored->indexes[number];
}

/* Takes the stored index of each shard that has not changed. */
static fl_status read_cached(void *user, const fl_cache_entry *entry, fl_error *err) {
    (void)err;
    job *work = user;
    fl_catalog *catalog = work->catalog;
    stored_indexes stored = {0};
    bool is_valid =
        parse_stored(&stored, entry->content, work->format, &catalog->arena, NULL) == FL_OK;
    fl_status status = FL_OK;
    work->rows = 0;
    for (fl_shard_index *index = catalog->shards; index < catalog->shards + catalog->count;
         index++) {
        fl_slice name = index->name; /* it must outlive the entry */
        const fl_shard_index *known = is_valid ? find_stored(&stored, name) : NULL;
        if (known && index->revision.tag && fl_revision_equals(known->revision, index->revision)) {
            *index = *known;
            index->name = name;
            work->rows += known->records;
        } else {
            *index = (fl_shard_index){.name = name, .revision = index->revision};
            status = FL_PENDING;
        }
    }
    fl_string_set_free(&stored.names);
    return status;
}

static fl_status scan_missing(void *user, const fl_index_request *request, fl_error *err) {
    job *work = user;
    fl_catalog *catalog = work->catalog;
    for (size_t i = 0; i < catalog->count; i++)
        if (!catalog->shards[i].body.data)
            work->pending[work->pending_count++] = i;
    FL_TRY(report(work, err));
    work->request = request;
    work->checkpoint_ns = fl_now_ns() + CHECKPOINT_NS;
    pthread_mutex_init(&work->lock, NULL);
    fl_loop loop = {work->pending_count, FL_MAX(fl_cpu_share(), LEAST_SCAN_THREADS), scan_shard,
                    report_and_checkpoint, work};
    fl_status status = fl_parallel_for(&loop, err);
    cache_catalog(work);
    pthread_mutex_destroy(&work->lock);
    catalog->has_compressed = status == FL_ERR_ARGUMENT;
    return status;
}

fl_status fl_catalog_build(const fl_shard_format *format, const fl_shard_list *list,
                           fl_progress *progress, fl_catalog *out, fl_error *err) {
    job work = {.format = format, .list = list, .progress = progress, .catalog = out};
    FL_TRY(fl_catalog_stat(list, progress, out, err));
    fl_hash128 *names = fl_arena_alloc(&out->arena, out->count, sizeof *names);
    work.pending = fl_arena_alloc(&out->arena, out->count, sizeof *work.pending);
    if (!names || !work.pending)
        return fl_fail_memory(err);
    for (size_t i = 0; i < out->count; i++) {
        names[i] = fl_store_identity(list->shards[i].uri);
        out->shards[i].name = (fl_slice){(const char *)&names[i], sizeof *names};
    }
    /* The key goes by the first shard, so that it also serves a list that has grown or shrunk. */
    fl_index_request request = {
        .kind = {"shard-indexes", FL_INDEX_VERSION},
        .key = fl_hash_bytes128(fl_hash_text(FRAMING_VERSION, format->name), names, sizeof *names),
        .read = read_cached,
        .build = scan_missing,
        .user = &work};
    FL_TRY(fl_cached_index(&request, &out->cached, err));
    return fl_progress_finish(progress, work.rows, err);
}

static fl_status verify_index(void *format_name, fl_bytes content, fl_error *err) {
    return fl_index_parse(content, format_name, NULL, NULL, &(size_t){0}, err);
}

/* A large file gets its memory only once it has proved to be an index. */
static fl_status copy_index(const fl_shard_format *format, const char *path, uint64_t size_bytes,
                            fl_mapped_file **out, fl_error *err) {
    if (size_bytes > FL_MOST_COPIED_BYTES) {
        fl_mapped_file *file;
        FL_TRY(fl_map_file(path, 0, &file, err));
        fl_status status = fl_mapped_parse(file, verify_index, (void *)format->name, err);
        fl_mapped_close(file);
        FL_TRY(status);
    }
    return fl_map_file(path, SIZE_MAX, out, err);
}

static fl_status read_index(const fl_shard_format *format, const char *uri, fl_catalog *catalog,
                            stored_indexes *stored, fl_error *err) {
    fl_extent extent = {.uri = uri, .is_sequential = true};
    fl_bytes bytes;
    fl_status status = fl_store_stat(uri, &extent.revision, err);
    extent.size_bytes = extent.revision.size_bytes;
    if (status == FL_OK && fl_is_remote(uri)) {
        status = fl_store_read(&extent, true, &catalog->arena, &bytes, NULL, err);
    } else if (status == FL_OK) {
        FL_TRY(copy_index(format, uri, extent.size_bytes, &catalog->portable, err));
        bytes = fl_mapped_bytes(catalog->portable);
    }
    if (status == FL_OK)
        status = parse_stored(stored, bytes, format, &catalog->arena, err);
    if (status != FL_OK)
        fl_name_uri(err, uri);
    return status;
}

/* A shard is the one whose name is the longest ending of its path. */
static fl_status match_shard(const stored_indexes *stored, const fl_shard *shard,
                             fl_shard_index *index, fl_error *err) {
    fl_slice path = fl_shard_path(shard);
    const fl_shard_index *known = NULL;
    for (size_t at = 0; !known && at < path.size; at++)
        if (!at || path.data[at - 1] == '/')
            known = find_stored(stored, (fl_slice){path.data + at, path.size - at});
    if (!known)
        return fl_fail(err, FL_ERR_CHANGED,
                       "%s is not among the %zu shards of the index; write the index again with "
                       "`feedline index`",
                       shard->name, stored->count);
    fl_revision revision = index->revision;
    if (known->revision.size_bytes != revision.size_bytes)
        return fl_fail(err, FL_ERR_CHANGED,
                       "%s ends at byte %" PRIu64 ", and the index says %" PRIu64
                       ". Was the copy cut short? If the shard has changed, write the index again "
                       "with `feedline index`",
                       shard->name, revision.size_bytes, known->revision.size_bytes);
    *index = *known;
    index->revision = revision;
    return FL_OK;
}

/* The index may also serve other folders than the one that was given. */
static fl_status check_none_lost(const stored_indexes *stored, const fl_shard_list *list,
                                 fl_slice first_name, fl_error *err) {
    size_t base = fl_shard_path(list->shards).size - first_name.size;
    size_t end = fl_common_folder_length(list), count = 0;
    fl_slice folder = {first_name.data, end > base ? end - base : 0};
    for (size_t i = 0; i < stored->count; i++) {
        fl_slice name = stored->indexes[i].name;
        count += fl_slice_equals((fl_slice){name.data, FL_MIN(name.size, folder.size)}, folder);
    }
    if (count <= list->count)
        return FL_OK;
    return fl_fail(err, FL_ERR_IO,
                   "%s and those beside it are only %zu of the %zu shards in their index. Finish "
                   "the copy, or to read a part, name its shards in a list or a pattern",
                   list->shards[0].name, list->count, count);
}

fl_status fl_catalog_load(const fl_shard_format *format, const fl_shard_list *list, const char *uri,
                          fl_progress *progress, fl_catalog *out, fl_error *err) {
    FL_TRY(fl_catalog_stat(list, progress, out, err));
    stored_indexes stored = {0};
    fl_status status = read_index(format, uri, out, &stored, err);
    for (size_t i = 0; status == FL_OK && i < list->count; i++)
        status = match_shard(&stored, &list->shards[i], &out->shards[i], err);
    if (status == FL_OK && list->has_folder)
        status = check_none_lost(&stored, list, out->shards[0].name, err);
    fl_string_set_free(&stored.names);
    return status;
}

void fl_catalog_free(fl_catalog *catalog) {
    for (size_t i = 0; i < catalog->count; i++)
        fl_free(catalog->shards[i].owned);
    fl_free(catalog->shards);
    fl_arena_free(&catalog->arena);
    fl_cache_release(&catalog->cached);
    fl_mapped_close(catalog->portable);
    *catalog = (fl_catalog){0};
}

fl_status fl_store_index(const fl_shard_format *format, const fl_shard_index *shards, size_t count,
                         const char *uri, uint64_t *size_bytes, fl_error *err) {
    fl_arena arena = {0};
    fl_output *output = NULL;
    size_t piece_count = 0;
    const fl_bytes *pieces = fl_index_lay_out(format->name, shards, count, &arena, &piece_count);
    fl_status status = pieces ? fl_output_open(uri, &output, err) : fl_fail_memory(err);
    *size_bytes = 0;
    for (size_t i = 0; status == FL_OK && i < piece_count; i++) {
        status = fl_output_write(output, pieces[i].data, pieces[i].size, err);
        *size_bytes += pieces[i].size;
    }
    if (status == FL_OK)
        status = fl_output_publish(output, err);
    fl_output_close(output);
    fl_arena_free(&arena);
    return status;
}
