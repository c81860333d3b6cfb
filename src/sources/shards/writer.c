#include "sources/shards/writer.h"

#include "io/providers/remote.h"
#include "io/whole.h"
#include "local/directory.h"
#include "sources/errors.h"
#include "sources/shards/catalog.h"
#include "sources/shards/tar.h"
#include "sources/shards/webdataset.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    NAME_BYTES = 101,
    PATH_BYTES = FL_MAX_PATTERN_BYTES + NAME_BYTES
};

typedef struct path_text {
    char text[PATH_BYTES];
} path_text;

static path_text path_of(const fl_shard_writer *writer, const char *name) {
    path_text path;
    snprintf(path.text, sizeof path.text, "%s%s", writer->folder, name);
    return path;
}

static bool is_new_name(const fl_shard_writer *writer, const char *name) {
    const char *first = writer->indexes[0].name.data;
    return strcmp(strrchr(name, '-'), strrchr(first, '-')) == 0;
}

/* Old shards must not stay among new ones, as whoever reads the folder would get both. */
static fl_status check_existing(fl_shard_writer *writer, const char *name, bool may_replace,
                                fl_error *err) {
    bool is_index = strcmp(name, FL_INDEX_NAME) == 0;
    bool is_shard = fnmatch("shard-[0-9]*-of-[0-9]*.tar", name, FNM_PATHNAME) == 0;
    if (name[0] == '.' || strchr(name, '/') ||
        !(is_index || fl_has_shard_suffix(fl_slice_of(name), fl_webdataset_format.suffixes)))
        return FL_OK;
    const char *remedy = NULL;
    if (!is_index && !is_shard)
        remedy = "which would be taken for one of the shards; choose another folder";
    else if (!may_replace)
        remedy = "from an earlier run; choose another folder, or give --overwrite";
    else if (is_shard && fl_is_remote(writer->folder) && !is_new_name(writer, name))
        remedy = "which this run would not replace; delete the old objects first";
    if (remedy) {
        fl_error_set(err, FL_ERR_IO, EEXIST, "%s holds %s, %s", writer->folder, name, remedy);
        return FL_ERR_IO;
    }
    if ((is_index && fl_is_remote(writer->folder)) ||
        fl_strings_add(&writer->stale, fl_slice_of(name)))
        return FL_OK;
    return fl_fail_memory(err);
}

static fl_status check_prefix(fl_shard_writer *writer, bool may_replace, fl_error *err) {
    FL_TRY(fl_remote_check_writable(writer->folder, err));
    fl_objects objects;
    fl_status status =
        fl_error_in(writer->folder, fl_remote_list(writer->folder, NULL, NULL, &objects, err), err);
    for (size_t i = 0; status == FL_OK && i < objects.names.count; i++)
        status = check_existing(writer, fl_strings_get(&objects.names, i).data, may_replace, err);
    fl_objects_free(&objects);
    return status;
}

static fl_status check_folder(fl_shard_writer *writer, bool may_replace, fl_error *err) {
    if (!fl_path_exists(".", writer->folder))
        return FL_OK;
    fl_directory directory;
    fl_entry entry;
    FL_TRY(fl_directory_open(&directory, writer->folder, err));
    fl_status status = FL_OK;
    while (status == FL_OK && (status = fl_directory_next(&directory, &entry, err)) == FL_OK)
        status = check_existing(writer, entry.name.data, may_replace, err);
    fl_directory_close(&directory);
    return status == FL_END ? FL_OK : status;
}

static bool list_classes(fl_shard_writer *writer, const fl_table *table) {
    size_t size = strlen(FL_CLASSES_HEADING), capacity = size + 1;
    for (size_t i = 0; i < table->class_count; i++)
        capacity += 2 * strlen(table->classes[i]) + 1;
    char *text = fl_arena_alloc(&writer->arena, capacity, 1);
    if (!text)
        return false;
    memcpy(text, FL_CLASSES_HEADING, size + 1);
    for (size_t i = 0; i < table->class_count; i++) {
        for (const char *at = table->classes[i]; *at; at++) {
            if (*at == '\n' || *at == '\\')
                text[size++] = '\\';
            text[size++] = (char)(*at == '\n' ? 'n' : *at);
        }
        text[size++] = '\n';
    }
    writer->classes = (fl_bytes){(const uint8_t *)text, table->class_count ? size : 0};
    return true;
}

fl_status fl_writer_open(fl_shard_writer *writer, const char *folder, size_t count,
                         bool may_replace, const fl_table *table, fl_error *err) {
    *writer = (fl_shard_writer){0};
    size_t length = folder ? strlen(folder) : 0;
    if (!length || length >= FL_MAX_PATTERN_BYTES)
        return fl_fail(err, FL_ERR_ARGUMENT, "the shards need a folder, of fewer than %d bytes",
                       FL_MAX_PATTERN_BYTES);
    if (count > FL_MAX_SHARDS)
        return fl_fail(err, FL_ERR_LIMIT, "that would be %zu shards, and the limit is %d", count,
                       FL_MAX_SHARDS);
    writer->folder =
        fl_arena_print(&writer->arena, "%s%s", folder, folder[length - 1] == '/' ? "" : "/");
    writer->indexes = fl_alloc_zeroed(count, sizeof *writer->indexes);
    if (!writer->folder || !writer->indexes || !list_classes(writer, table))
        return fl_fail_memory(err);
    writer->count = count;
    for (size_t i = 0; i < count; i++) {
        char *name = fl_arena_print(&writer->arena, "shard-%06zu-of-%06zu.tar", i, count);
        if (!name)
            return fl_fail_memory(err);
        writer->indexes[i].name = fl_slice_of(name);
    }
    return fl_is_remote(folder) ? check_prefix(writer, may_replace, err)
                                : check_folder(writer, may_replace, err);
}

static fl_status begin_shard(fl_shard_writer *writer, fl_error *err) {
    if (writer->output)
        return FL_OK;
    const char *name = writer->indexes[writer->done_count].name.data;
    FL_TRY(fl_output_open(path_of(writer, name).text, &writer->output, err));
    writer->offset = 0;
    if (!writer->classes.size)
        return FL_OK;
    return fl_tar_write(writer->output, &writer->offset, FL_CLASSES_MEMBER, writer->classes, err);
}

/* An interrupted run must not leave old shards among new ones. Writing to a bucket may not include
 * the right to delete, so there an old shard gives way to something that no reader takes. */
static fl_status invalidate_old_file(const char *uri, fl_error *err) {
    static const char note[] = "This is no shard yet: `feedline pack` has not finished.\n";
    if (!fl_is_remote(uri))
        return unlink(uri) == 0 || errno == ENOENT
                   ? FL_OK
                   : fl_fail_os(err, errno, "cannot remove %s", uri);
    return fl_error_in(
        uri, fl_remote_put(uri, (fl_bytes){(const uint8_t *)note, sizeof note - 1}, err), err);
}

static fl_status end_shard(fl_shard_writer *writer, fl_error *err) {
    FL_TRY(begin_shard(writer, err));
    FL_TRY(fl_tar_write_end(writer->output, &writer->offset, err));
    for (size_t i = 0; !writer->done_count && i < writer->stale.count; i++)
        FL_TRY(
            invalidate_old_file(path_of(writer, fl_strings_get(&writer->stale, i).data).text, err));
    FL_TRY(fl_output_publish(writer->output, err));
    fl_output_close(writer->output);
    writer->output = NULL;
    writer->written_bytes += writer->offset;
    fl_shard_index *index = &writer->indexes[writer->done_count++];
    index->revision.size_bytes = writer->offset;
    bool is_indexed = fl_index_finish(&writer->builder, index);
    fl_index_builder_free(&writer->builder);
    return is_indexed ? FL_OK : fl_fail_memory(err);
}

fl_status fl_writer_add(fl_shard_writer *writer, size_t shard, const char *key,
                        const fl_written_member *members, size_t count, fl_error *err) {
    while (writer->done_count < shard)
        FL_TRY(end_shard(writer, err));
    FL_TRY(begin_shard(writer, err));
    uint64_t start = writer->offset, digest = 0;
    for (size_t i = 0; i < count; i++) {
        char name[NAME_BYTES + 1];
        snprintf(name, sizeof name, "%s.%s", key, members[i].field);
        FL_TRY(fl_tar_write(writer->output, &writer->offset, name, members[i].data, err));
        digest = fl_digest_member(digest, name, members[i].data.size);
    }
    fl_record_frame frame = {.start = start, .end = writer->offset, .digest = (uint32_t)digest};
    if (frame.end - start > FL_MAX_RECORD_BYTES)
        return fl_fail(err, FL_ERR_LIMIT, "sample %s is larger than the limit of %" PRIu64 " bytes",
                       key, FL_MAX_RECORD_BYTES);
    return fl_index_add(&writer->builder, &frame) ? FL_OK : fl_fail_memory(err);
}

fl_status fl_writer_finish(fl_shard_writer *writer, fl_error *err) {
    while (writer->done_count < writer->count)
        FL_TRY(end_shard(writer, err));
    uint64_t size_bytes;
    FL_TRY(fl_store_index(&fl_webdataset_format, writer->indexes, writer->count,
                          path_of(writer, FL_INDEX_NAME).text, &size_bytes, err));
    writer->written_bytes += size_bytes;
    return FL_OK;
}

void fl_writer_close(fl_shard_writer *writer) {
    fl_output_close(writer->output);
    fl_index_builder_free(&writer->builder);
    for (size_t i = 0; i < writer->count; i++)
        fl_free(writer->indexes[i].owned);
    fl_free(writer->indexes);
    fl_strings_free(&writer->stale);
    fl_arena_free(&writer->arena);
    *writer = (fl_shard_writer){0};
}
