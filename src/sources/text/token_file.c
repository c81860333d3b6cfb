#include "sources/text/token_file.h"

#include "data/pointer.h"
#include "io/providers/uri.h"
#include "io/store.h"
#include "io/whole.h"
#include "kernels/widen.h"
#include "sources/arrays/npy.h"
#include "sources/errors.h"
#include "sources/slices.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum {
    HEAD_BYTES = 8192,   /* any header, and the tokens that are hashed */
    HASHED_TOKENS = 256, /* saved states depend on it */
    INDEX_READ_BYTES = 16 << 20,
    WARM_AFTER_HITS = 32,
    COLD_LOADS_PER_PROBE = 8,
    WARM_LOADS_PER_PROBE = 128,
};

/* Sets the file's names and revision. */
static fl_status find_data(fl_token_file *file, const char *path, fl_error *err) {
    bool names_index = fl_ends_with(fl_slice_of(path), ".idx");
    size_t stem = strlen(path) - (names_index ? 4 : 0);
    const char *given = fl_arena_copy(&file->arena, path, stem);
    const char *completed = fl_arena_print(&file->arena, "%.*s.bin", (int)stem, path);
    if (!given || !completed)
        return fl_fail_memory(err);
    file->uri = names_index ? completed : given;
    fl_status status = fl_store_stat(file->uri, &file->revision, err);
    bool may_be_stem =
        !names_index && !fl_ends_with(fl_slice_of(path), ".bin") && !strchr(path, '?');
    if (status == FL_ERR_IO && may_be_stem &&
        fl_store_stat(completed, &file->revision, NULL) == FL_OK) {
        file->uri = completed;
        status = FL_OK;
    }
    file->name = fl_shown_uri(file->uri, &file->arena);
    return file->name ? fl_error_in(file->name, status, err) : fl_fail_memory(err);
}

static fl_status download(const char *uri, fl_revision revision, fl_bytes *out, fl_error *err) {
    uint8_t *data = fl_alloc(revision.size_bytes, 1);
    if (!data)
        return fl_fail_memory(err);
    *out = (fl_bytes){data, revision.size_bytes};
    fl_arena arena = {0};
    fl_status status = FL_OK;
    for (size_t done = 0; status == FL_OK && done < out->size; done += INDEX_READ_BYTES) {
        fl_extent extent = {uri, done, FL_MIN(out->size - done, INDEX_READ_BYTES), revision,
                            .is_sequential = true};
        fl_bytes part;
        fl_arena_reset(&arena);
        status = fl_store_read(&extent, true, &arena, &part, NULL, err);
        if (status == FL_OK)
            memcpy(data + done, part.data, part.size);
    }
    fl_arena_free(&arena);
    return status;
}

static fl_status check_index(void *user, fl_bytes content, fl_error *err) {
    fl_token_file *file = user;
    fl_token_index index;
    FL_TRY(fl_token_index_parse(content, file->revision.size_bytes, &index, err));
    file->dtype = index.dtype;
    file->tokens = (int64_t)(file->revision.size_bytes / fl_dtype_bytes(file->dtype));
    file->documents = index.documents;
    file->index_hash = index.hash;
    return FL_OK;
}

/* Nothing of the index but these places is kept, so the file may change afterwards. */
static fl_status copy_starts(void *user, fl_bytes content, fl_error *err) {
    fl_token_file *file = user;
    fl_token_index index;
    FL_TRY(fl_token_index_parse(content, file->revision.size_bytes, &index, err));
    for (int64_t i = 0; i <= FL_MIN(index.documents, file->documents); i++)
        file->document_starts[i] = fl_token_index_start(&index, i);
    return FL_OK;
}

static fl_status allocate_starts(fl_token_file *file, fl_error *err) {
    file->document_starts = fl_alloc((size_t)file->documents + 1, sizeof *file->document_starts);
    return file->document_starts ? FL_OK : fl_fail_memory(err);
}

static fl_status read_local_index(fl_token_file *file, const char *path, bool wants_documents,
                                  fl_error *err) {
    fl_mapped_file *index;
    FL_TRY(fl_map_file(path, INDEX_READ_BYTES, &index, err));
    fl_status status = fl_mapped_parse(index, check_index, file, err);
    if (status == FL_OK && wants_documents && (status = allocate_starts(file, err)) == FL_OK)
        status = fl_mapped_parse(index, copy_starts, file, err);
    fl_mapped_close(index);
    return status;
}

static fl_status read_remote_index(fl_token_file *file, const char *uri, fl_revision revision,
                                   bool wants_documents, fl_error *err) {
    fl_bytes content = {0};
    fl_status status = download(uri, revision, &content, err);
    if (status == FL_OK)
        status = check_index(file, content, err);
    if (status == FL_OK && wants_documents && (status = allocate_starts(file, err)) == FL_OK)
        status = copy_starts(file, content, err);
    fl_free((void *)content.data);
    return status;
}

/* FL_END if there is none and none is needed. */
static fl_status open_index(fl_token_file *file, bool is_named, bool has_dtype,
                            bool wants_documents, fl_error *err) {
    if (!fl_ends_with(fl_slice_of(file->uri), ".bin"))
        return FL_END;
    const char *uri =
        fl_arena_print(&file->arena, "%.*s.idx", (int)strlen(file->uri) - 4, file->uri);
    if (!uri)
        return fl_fail_memory(err);
    fl_revision revision;
    fl_error own;
    fl_status status = fl_store_stat(uri, &revision, &own);
    /* A bucket that may not be listed denies what it does not have. */
    if (status != FL_OK && !is_named &&
        (own.os_error == ENOENT || (own.os_error == EACCES && has_dtype && fl_is_remote(uri))))
        return FL_END;
    if (status != FL_OK && err)
        *err = own;
    if (status == FL_OK && !fl_is_remote(uri))
        return read_local_index(file, uri, wants_documents, err);
    if (status == FL_OK)
        status = read_remote_index(file, uri, revision, wants_documents, err);
    if (status != FL_OK)
        fl_name_uri(err, uri);
    return status;
}

static fl_status describe_npy(fl_token_file *file, fl_bytes head, fl_error *err) {
    fl_value array;
    FL_TRY(fl_npy_parse(head, file->revision.size_bytes, &array, err));
    if (!fl_dtype_is_whole(array.dtype) || array.ndim < 1 || array.ndim > 2)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "the array is %s; tokens are integers, in one or two dimensions",
                       fl_type_name(&array).text);
    file->dtype = array.dtype;
    file->start = (uint64_t)((const uint8_t *)array.data - head.data);
    file->tokens = (int64_t)(array.size_bytes / fl_dtype_bytes(array.dtype));
    if (file->start + array.size_bytes < file->revision.size_bytes)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "more bytes follow the array; save each array in a file of its own");
    if (array.ndim == 2 && array.shape[1]) {
        file->documents = array.shape[0];
        file->row_tokens = array.shape[1];
    }
    return FL_OK;
}

/* llm.c's shards are raw after 256 int32, which start with a magic number, a version and the number
 * of tokens. FL_END for any other file. */
static fl_status describe_llmc(fl_token_file *file, fl_bytes head, fl_error *err) {
    int32_t header[256];
    if (head.size < sizeof header)
        return FL_END;
    memcpy(header, head.data, sizeof header);
    bool is_narrow = header[0] == 20240520 && header[1] == 1;
    if (!is_narrow && !(header[0] == 20240801 && header[1] == 7))
        return FL_END;
    file->dtype = is_narrow ? FL_UINT16 : FL_UINT32;
    file->start = sizeof header;
    file->tokens = header[2];
    if (header[2] < 0 || file->revision.size_bytes - file->start !=
                             (uint64_t)header[2] * fl_dtype_bytes(file->dtype))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "its header promises %d tokens, but it has %" PRIu64
                       " bytes; was the copy cut short?",
                       header[2], file->revision.size_bytes);
    return FL_OK;
}

static fl_status describe_raw(fl_token_file *file, fl_bytes head, const fl_dtype *dtype,
                              fl_error *err) {
    static const char *const packed[] = {".gz", ".zst", ".xz", ".bz2", ".zip", ".npz", ".tar"};
    for (size_t i = 0; i < FL_COUNT(packed); i++)
        if (fl_ends_with(fl_slice_of(file->name), packed[i]))
            return fl_fail(err, FL_ERR_UNSUPPORTED,
                           "tokens are read where they lie, so unpack this file first");
    if (!dtype)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "a raw file with no .idx beside it does not tell its type; give dtype, "
                       "such as 'uint16'");
    if (file->revision.size_bytes % fl_dtype_bytes(*dtype))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "%" PRIu64 " bytes are no whole number of %s; is dtype right, or was the "
                       "copy cut short?",
                       file->revision.size_bytes, fl_dtype_name(*dtype));
    file->dtype = *dtype;
    file->tokens = (int64_t)(file->revision.size_bytes / fl_dtype_bytes(*dtype));
    return fl_check_token_width(head, *dtype, err);
}

static fl_status describe(fl_token_file *file, bool has_index, const fl_dtype *dtype,
                          fl_arena *scratch, fl_error *err) {
    fl_extent extent = {file->uri, 0, FL_MIN(file->revision.size_bytes, HEAD_BYTES), file->revision,
                        .is_sequential = false};
    fl_bytes head = {0};
    if (extent.size_bytes)
        FL_TRY(fl_store_read(&extent, true, scratch, &head, NULL, err));
    FL_TRY(fl_refuse_pointer(head, err));
    bool is_npy = fl_starts_with(fl_as_slice(head), "\x93NUMPY");
    fl_status status = has_index ? FL_OK
                       : is_npy  ? describe_npy(file, head, err)
                                 : describe_llmc(file, head, err);
    /* OLMo's files are raw, whatever their names say. */
    if (status == FL_END && fl_ends_with(fl_slice_of(file->name), ".npy") && !dtype)
        status = describe_npy(file, head, err);
    FL_TRY(status == FL_END ? describe_raw(file, head, dtype, err) : status);
    if (dtype && *dtype != file->dtype)
        return fl_fail(err, FL_ERR_ARGUMENT, "its tokens are %s, but dtype is %s",
                       fl_dtype_name(file->dtype), fl_dtype_name(*dtype));

    int64_t first[HASHED_TOKENS];
    size_t count = FL_MIN((head.size - file->start) / fl_dtype_bytes(file->dtype), HASHED_TOKENS);
    if (count)
        fl_widen(file->dtype, head.data + file->start, count, first);
    file->hash = fl_hash_bytes((uint64_t)file->tokens, first, count * sizeof *first);
    return FL_OK;
}

fl_status fl_token_file_open(fl_token_file *file, const char *path, const fl_dtype *dtype,
                             bool wants_documents, fl_warmth *warmth, fl_error *err) {
    file->documents = -1;
    file->warmth = warmth;
    FL_TRY(find_data(file, path, err));
    fl_status status = open_index(file, fl_ends_with(fl_slice_of(path), ".idx"), dtype != NULL,
                                  wants_documents, err);
    if (status > FL_END)
        return status;
    fl_arena scratch = {0};
    status = describe(file, status == FL_OK, dtype, &scratch, err);
    fl_arena_free(&scratch);
    FL_TRY(fl_error_in(file->name, status, err));
    /* A file that cannot be mapped is read. */
    if (warmth && !fl_is_remote(file->uri) &&
        fl_map_file(file->uri, 0, &file->mapping, NULL) == FL_OK &&
        !fl_revision_equals(fl_mapped_revision(file->mapping), file->revision))
        return fl_fail(err, FL_ERR_CHANGED, "%s: the file is still being written", file->name);
    return FL_OK;
}

void fl_token_file_close(fl_token_file *file) {
    fl_free(file->document_starts);
    fl_mapped_close(file->mapping);
    fl_arena_free(&file->arena);
}

fl_token_run fl_token_file_run(const fl_token_file *file, int64_t first, int64_t count) {
    uint64_t offset = file->start + (uint64_t)first * fl_dtype_bytes(file->dtype);
    return (fl_token_run){.file = file, .offset = offset, .dtype = file->dtype, .count = count};
}

fl_token_run fl_token_file_document(const fl_token_file *file, int64_t document) {
    if (file->row_tokens)
        return fl_token_file_run(file, document * file->row_tokens, file->row_tokens);
    uint64_t start = file->document_starts[document];
    uint64_t size_bytes = file->document_starts[document + 1] - start;
    return (fl_token_run){.file = file,
                          .offset = start,
                          .dtype = file->dtype,
                          .count = (int64_t)(size_bytes / fl_dtype_bytes(file->dtype))};
}

fl_token_run fl_token_run_skip(fl_token_run run, int64_t count) {
    size_t skipped_bytes = (size_t)count * fl_dtype_bytes(run.dtype);
    if (run.file)
        run.offset += skipped_bytes;
    else
        run.data += skipped_bytes;
    run.count -= count;
    return run;
}

static bool is_warm(const fl_token_file *file, uint64_t offset, fl_arena *arena) {
    static _Thread_local unsigned loads;
    int hits = atomic_load_explicit(file->warmth, memory_order_relaxed);
    bool was_warm = hits >= WARM_AFTER_HITS;
    if (++loads % (was_warm ? WARM_LOADS_PER_PROBE : COLD_LOADS_PER_PROBE))
        return was_warm;
    fl_extent extent = {file->uri, offset, 1, file->revision, .is_sequential = false};
    fl_bytes unused;
    bool is_cached = fl_store_read(&extent, false, arena, &unused, NULL, NULL) == FL_OK;
    if (!is_cached || !was_warm)
        atomic_store_explicit(file->warmth, is_cached ? hits + 1 : 0, memory_order_relaxed);
    return is_cached;
}

fl_status fl_token_run_data(const fl_token_run *run, fl_arena *arena, const uint8_t **out,
                            fl_error *err) {
    fl_bytes bytes = {run->data, (size_t)run->count * fl_dtype_bytes(run->dtype)};
    if (run->entry)
        FL_TRY(fl_cache_fetch(run->entry, &bytes, arena, err));
    *out = bytes.data;
    return FL_OK;
}

fl_bytes fl_token_run_mapped(const fl_token_run *run, fl_arena *arena) {
    const fl_token_file *file = run->file;
    if (!file || !run->count || !file->mapping || !fl_mapped_is_deferred() ||
        !is_warm(file, run->offset, arena))
        return (fl_bytes){0};
    return (fl_bytes){fl_mapped_bytes(file->mapping).data + run->offset,
                      (size_t)run->count * fl_dtype_bytes(run->dtype)};
}

fl_status fl_token_run_load(const fl_token_run *run, fl_bytes mapped, const char *name,
                            fl_sample *sample, fl_error *err) {
    const fl_token_file *file = run->file;
    size_t size_bytes = (size_t)run->count * fl_dtype_bytes(run->dtype);
    const uint8_t *data;
    if (!file || !size_bytes) {
        FL_TRY(fl_token_run_data(run, sample->arena, &data, err));
    } else if (mapped.data) {
        uint8_t *copy = fl_arena_alloc(sample->arena, size_bytes, 1);
        if (!copy)
            return fl_fail_memory(err);
        FL_TRY(fl_mapped_read(file->mapping, mapped, copy, err));
        data = copy;
    } else {
        return fl_sample_append_extent(
            sample, name,
            (fl_extent){file->uri, run->offset, size_bytes, file->revision, .is_sequential = false},
            err);
    }
    return fl_sample_append(sample, name, fl_bytes_value(FL_KIND_BYTES, data, size_bytes), err);
}

fl_status fl_token_run_bytes(const fl_token_run *run, const fl_field *field, const uint8_t **out,
                             fl_error *err) {
    if (field->value.size_bytes != (size_t)run->count * fl_dtype_bytes(run->dtype))
        return fl_fail(err, FL_ERR_CHANGED, "the file has become shorter since it was opened");
    *out = field->value.data;
    return FL_OK;
}
