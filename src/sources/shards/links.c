#include "sources/shards/links.h"

#include "base/hash.h"
#include "base/interrupt.h"
#include "sources/shards/format.h"

#include <stdlib.h>

/* Past this, each link in a compressed shard decompresses the shard up to its data. */
#define MOST_HELD_BYTES ((size_t)256 << 20)

typedef struct tar_file {
    uint64_t offset, size_bytes;
    const uint8_t *data; /* if it is held */
} tar_file;

typedef struct tar_link {
    uint64_t offset, target_hash;
    tar_file file; /* its offset is 0 if the archive lacks it */
} tar_link;

typedef struct fl_shard_links {
    struct fl_shard_links *next;
    const fl_shard *shard;
    fl_revision revision;
    tar_link *links; /* in the archive's order */
    size_t count, capacity;
    fl_arena held;
    size_t held_bytes;
} shard_links;

static fl_status copy_file(fl_input *input, const tar_file *file, fl_arena *arena,
                           const uint8_t **out, fl_error *err) {
    if (file->size_bytes > FL_MAX_RECORD_BYTES)
        return fl_fail(err, FL_ERR_LIMIT, "it links to a file past the limit of a record");
    fl_bytes data;
    fl_input_skip_to(input, file->offset);
    FL_TRY(fl_input_look(input, file->offset, file->size_bytes, &data, err));
    if (data.size < file->size_bytes)
        return fl_fail(err, FL_ERR_CHANGED, "the shard has shrunk while it was read");
    *out = (const uint8_t *)fl_arena_copy(arena, data.data, file->size_bytes);
    return *out ? FL_OK : fl_fail_memory(err);
}

/* The latest file of each name, so far. */
typedef struct file_names {
    fl_string_set names;
    tar_file *files;
    size_t capacity;
} file_names;

static bool note_member(shard_links *self, file_names *seen, const fl_tar_member *member) {
    tar_file file = {member->data_offset, member->size_bytes, NULL};
    if (member->is_hard_link) {
        int64_t target = fl_string_set_find(&seen->names, fl_slice_of(member->target));
        file = target < 0 || !seen->files ? (tar_file){0} : seen->files[target];
        if (!fl_reserve(&self->links, &self->capacity, self->count + 1, sizeof *self->links))
            return false;
        self->links[self->count++] =
            (tar_link){member->data_offset, fl_hash_text(0, member->target), file};
    }
    int64_t number = fl_string_set_add(&seen->names, fl_slice_of(member->name));
    if (number < 0 || !fl_reserve(&seen->files, &seen->capacity, (size_t)number + 1, sizeof file))
        return false;
    seen->files[number] = file;
    return true;
}

static fl_status find_links(shard_links *self, fl_input *input, fl_error *err) {
    file_names seen = {0};
    fl_tar_member member;
    fl_status status;
    for (member.end = 0; (status = fl_check_interrupt(err)) == FL_OK;) {
        fl_input_skip_to(input, member.end);
        if ((status = fl_tar_read(&(fl_tar){.input = input}, member.end, &member, err)) != FL_OK)
            break;
        if ((member.is_file || member.is_hard_link) && !note_member(self, &seen, &member)) {
            status = fl_fail_memory(err);
            break;
        }
    }
    fl_string_set_free(&seen.names);
    fl_free(seen.files);
    /* The stream reports damage when it gets there, and the links before it are good. */
    return status == FL_END || status == FL_ERR_CORRUPT ? FL_OK : status;
}

static int compare_files(const void *a, const void *b) {
    uint64_t first = (*(tar_file *const *)a)->offset, second = (*(tar_file *const *)b)->offset;
    return (first > second) - (first < second);
}

/* Reads the linked files of a compressed shard in one pass. */
static fl_status hold_files(shard_links *self, size_t room_bytes, fl_error *err) {
    tar_file **files = (tar_file **)fl_alloc(self->count, sizeof(tar_file *));
    if (!files)
        return fl_fail_memory(err);
    for (size_t i = 0; i < self->count; i++)
        files[i] = &self->links[i].file;
    qsort((void *)files, self->count, sizeof(tar_file *), compare_files);
    fl_input *input;
    fl_status status = fl_tar_open(self->shard->uri, self->revision, &input, err);
    for (size_t i = 0; status == FL_OK && i < self->count; i++) {
        if (i && files[i]->offset == files[i - 1]->offset) {
            files[i]->data = files[i - 1]->data;
        } else if (files[i]->size_bytes <= room_bytes - self->held_bytes) {
            status = copy_file(input, files[i], &self->held, &files[i]->data, err);
            self->held_bytes += files[i]->size_bytes;
        }
    }
    fl_input_close(input);
    fl_free((void *)files);
    return status;
}

static fl_status scan_shard(shard_links *self, size_t room_bytes, fl_error *err) {
    fl_input *input;
    FL_TRY(fl_tar_open(self->shard->uri, self->revision, &input, err));
    self->revision = fl_input_revision(input);
    bool is_compressed = fl_input_compression(input) != FL_COMPRESSION_NONE;
    fl_status status = find_links(self, input, err);
    fl_input_close(input);
    return status == FL_OK && is_compressed ? hold_files(self, room_bytes, err) : status;
}

static void free_shard(shard_links *self) {
    fl_free(self->links);
    fl_arena_free(&self->held);
    fl_free(self);
}

static const shard_links *find_shard(const shard_links *list, const fl_shard *shard) {
    while (list && list->shard != shard)
        list = list->next;
    return list;
}

/* Of threads that scan one shard at once, the first to finish keeps its result. */
static fl_status links_of(fl_tar_links *links, const fl_shard *shard, const shard_links **out,
                          fl_error *err) {
    if ((*out = find_shard(links->shards, shard)))
        return FL_OK;
    shard_links *own = fl_alloc_zeroed(1, sizeof *own);
    if (!own)
        return fl_fail_memory(err);
    *own = (shard_links){.shard = shard, .revision = shard->revision};
    size_t held_bytes = links->held_bytes;
    fl_status status = scan_shard(own, MOST_HELD_BYTES - FL_MIN(held_bytes, MOST_HELD_BYTES), err);
    own->next = links->shards;
    while (status == FL_OK && !(*out = find_shard(own->next, shard))) {
        if (atomic_compare_exchange_weak(&links->shards, &own->next, own)) {
            links->held_bytes += own->held_bytes;
            *out = own;
            return FL_OK;
        }
    }
    free_shard(own);
    return status;
}

static const tar_file *find_file(const shard_links *self, uint64_t offset, const char *target) {
    size_t low = 0;
    for (size_t high = self->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (self->links[middle].offset < offset)
            low = middle + 1;
        else
            high = middle;
    }
    for (uint64_t hash = fl_hash_text(0, target); low < self->count; low++)
        if (self->links[low].target_hash == hash)
            return &self->links[low].file;
    return NULL;
}

fl_status fl_tar_links_read(fl_tar_links *links, const fl_shard *shard, uint64_t offset,
                            const char *target, fl_arena *arena, fl_bytes *out, fl_error *err) {
    const shard_links *self;
    FL_TRY(links_of(links, shard, &self, err));
    const tar_file *file = find_file(self, offset, target);
    if (!file || !file->offset)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "it is a hard link to %.200s, which does not come before it in this shard; "
                       "make the archive with `tar --hard-dereference`",
                       target);
    *out = (fl_bytes){file->data, file->size_bytes};
    if (file->data)
        return FL_OK;
    fl_input *input;
    FL_TRY(fl_tar_open(self->shard->uri, self->revision, &input, err));
    fl_status status = copy_file(input, file, arena, &out->data, err);
    fl_input_close(input);
    return status;
}

void fl_tar_links_free(fl_tar_links *links) {
    for (shard_links *each = links->shards, *next; each; each = next) {
        next = each->next;
        free_shard(each);
    }
}
