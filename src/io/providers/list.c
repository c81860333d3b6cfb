/* Pages of one prefix come one after another, so a large listing is split at its slashes, and the
 * parts are listed at the same time. Nothing here depends on the order of a server's keys. */
#include "base/interrupt.h"
#include "base/io_pool.h"
#include "io/providers/remote.h"

#include <stdlib.h>
#include <string.h>

enum {
    PARTS_AT_ONCE = 64,
    MIN_KEYS_A_COUNTED_REQUEST = 500, /* for a repository, which has a tight rate limit */
    MIN_KEYS_A_FOLDER = 16 /* below that, a request for each folder would cost more than it gains */
};

/* Lists one prefix, page by page, on the I/O pool. */
typedef struct part {
    fl_task task; /* first, so that it leads back here */
    struct lister *owner;
    struct part *next;
    fl_objects found; /* unsorted */
    size_t revision_capacity;
    fl_string_set folders; /* that it has started parts for */
    char prefix[];         /* a whole key */
} part;

typedef struct lister {
    const fl_provider *provider;
    const char *container_uri;
    size_t prefix_size;
    fl_task_group tasks;
    part *_Atomic parts;
    atomic_size_t count; /* of the objects so far */
    fl_first_error failure;
} lister;

static void run_part(fl_task *task);

static bool start_part(lister *l, fl_slice prefix) {
    part *added = fl_alloc_zeroed(1, sizeof *added + prefix.size + 1);
    if (!added)
        return false;
    memcpy(added->prefix, prefix.data, prefix.size);
    added->task = (fl_task){.run = run_part, .group = &l->tasks, .stop = &l->failure.is_set};
    added->owner = l;
    added->next = atomic_exchange(&l->parts, added);
    fl_task_submit(&added->task);
    return true;
}

static bool starts_with(fl_slice text, fl_slice prefix, size_t more) {
    return text.size >= prefix.size + more && memcmp(text.data, prefix.data, prefix.size) == 0;
}

static bool all_start_with(const fl_strings *strings, fl_slice prefix, size_t more) {
    for (size_t i = 0; i < strings->count; i++)
        if (!starts_with(fl_strings_get(strings, i), prefix, more))
            return false;
    return true;
}

/* A repository lists a whole folder, with its sub-folders even where their files come too. */
static fl_status narrow(fl_page *page, const fl_page_request *request, fl_error *err) {
    fl_strings keys = page->keys, prefixes = page->prefixes;
    page->keys = page->prefixes = (fl_strings){0};
    bool has_memory = true;
    for (size_t i = 0; has_memory && i < keys.count; i++) {
        page->revisions[page->keys.count] = page->revisions[i];
        if (starts_with(fl_strings_get(&keys, i), request->prefix, 0))
            has_memory = fl_strings_add(&page->keys, fl_strings_get(&keys, i));
    }
    for (size_t i = 0; has_memory && request->groups_folders && i < prefixes.count; i++)
        if (starts_with(fl_strings_get(&prefixes, i), request->prefix, 1))
            has_memory = fl_strings_add(&page->prefixes, fl_strings_get(&prefixes, i));
    fl_strings_free(&keys);
    fl_strings_free(&prefixes);
    return has_memory ? FL_OK : fl_fail_memory(err);
}

/* Replaces the page, which may hold the request's token. */
static fl_status get_page(const lister *l, const fl_page_request *request, fl_page *page,
                          fl_error *err) {
    FL_TRY(fl_check_interrupt(err));
    fl_arena arena = {0};
    fl_awaited got = {.transfer.extent.uri = l->container_uri,
                      .call = {.method = "GET", .query = l->provider->list_query(request, &arena)}};
    fl_status status = got.call.query ? fl_awaited_run(&got, err) : fl_fail_memory(err);
    fl_arena_free(&arena);
    bool is_absent = l->provider->repository && status == FL_ERR_IO && !request->token[0];
    fl_page_free(page);
    if (is_absent)
        return FL_OK;
    FL_TRY(status);
    status = l->provider->parse_page((fl_bytes){got.transfer.data, got.transfer.size_bytes},
                                     &got.call.reply_headers, page, err);
    fl_awaited_free(&got);
    FL_TRY(status);
    if (l->provider->repository)
        return narrow(page, request, err);
    if (!all_start_with(&page->keys, request->prefix, 0) ||
        !all_start_with(&page->prefixes, request->prefix, 1))
        return fl_fail(err, FL_ERR_STORAGE, "the server listed objects that were not asked for");
    return FL_OK;
}

/* Judges from the first page, when there are more. */
static bool is_worth_splitting(const fl_strings *keys, size_t prefix_size, size_t least_keys) {
    size_t folders = 0, nested = 0;
    fl_slice last = {"", 0};
    for (size_t i = 0; i < keys->count; i++) {
        const char *name = fl_strings_get(keys, i).data + prefix_size, *slash = strchr(name, '/');
        if (!slash)
            continue;
        fl_slice folder = {name, (size_t)(slash + 1 - name)};
        nested++;
        folders += !fl_slice_equals(folder, last);
        last = folder;
    }
    return folders && nested >= folders * least_keys;
}

/* False if memory ran out. */
static bool keep_page(part *self, const fl_page *page) {
    fl_objects *found = &self->found;
    if (!fl_reserve(&found->revisions, &self->revision_capacity,
                    found->names.count + page->keys.count + 1, sizeof *found->revisions))
        return false;
    for (size_t i = 0; i < page->keys.count; i++) {
        found->revisions[found->names.count] = page->revisions[i];
        fl_slice key = fl_strings_get(&page->keys, i);
        if (!fl_strings_add(&found->names, fl_slice_after(key, self->owner->prefix_size)))
            return false;
    }
    self->owner->count += page->keys.count;
    for (size_t i = 0; i < page->prefixes.count; i++) {
        fl_slice folder = fl_strings_get(&page->prefixes, i);
        if (fl_string_set_find(&self->folders, folder) < 0 &&
            (fl_string_set_add(&self->folders, folder) < 0 || !start_part(self->owner, folder)))
            return false;
    }
    return true;
}

/* The whole listing as one page, from another program's cache; or FL_END. */
static fl_status list_copy(const lister *l, const fl_page_request *request, fl_page *page,
                           fl_error *err) {
    fl_uri uri = fl_uri_split(l->container_uri);
    fl_settings *settings;
    FL_TRY(fl_settings_get_valid(&uri, false, &settings, err));
    fl_status status = l->provider->repository->list_copy(&uri, settings, page, err);
    fl_settings_release(settings);
    return status == FL_OK ? narrow(page, request, err) : status;
}

static fl_status list_part(part *self, fl_page *page, fl_error *err) {
    const lister *l = self->owner;
    fl_page_request request = {.prefix = fl_slice_of(self->prefix), .token = page->token};
    const fl_repository_ops *repository = l->provider->repository;
    fl_status status = repository && !self->next ? list_copy(l, &request, page, err) : FL_END;
    /* Only those of a repository's folders are entered whose names start as the prefix ends. */
    request.groups_folders =
        repository && request.prefix.size && self->prefix[request.prefix.size - 1] != '/';
    FL_TRY(status == FL_END ? get_page(l, &request, page, err) : status);
    if (!request.groups_folders && page->token[0] && l->tasks.unfinished <= PARTS_AT_ONCE / 2 &&
        is_worth_splitting(&page->keys, request.prefix.size,
                           repository ? MIN_KEYS_A_COUNTED_REQUEST : MIN_KEYS_A_FOLDER)) {
        request.groups_folders = true;
        page->token[0] = '\0';
        FL_TRY(get_page(l, &request, page, err));
    }
    /* A circle shows when a token comes again that was noted at a power of two. */
    for (uint64_t pages = 1, noted = 0;; pages++) {
        if (!keep_page(self, page))
            return fl_fail_memory(err);
        if (!page->token[0])
            return FL_OK;
        uint64_t hash = fl_hash_text(0, page->token);
        if (hash == noted)
            return fl_fail(err, FL_ERR_STORAGE, "the server's listing goes round in a circle");
        noted = pages & (pages - 1) ? noted : hash;
        FL_TRY(get_page(l, &request, page, err));
    }
}

static void run_part(fl_task *task) {
    part *self = (part *)task;
    fl_page page = {0};
    fl_error error;
    fl_first_error_note(&self->owner->failure, list_part(self, &page, &error), &error);
    fl_page_free(&page);
    fl_string_set_free(&self->folders);
}

static fl_status list_all(lister *l, fl_slice prefix, fl_progress_fn progress, void *user,
                          fl_error *err) {
    FL_TRY(fl_task_group_start(&l->tasks, err));
    if (!l->container_uri || !start_part(l, prefix))
        return fl_fail_memory(err);
    for (bool is_done = false; !is_done;) {
        is_done = fl_task_group_wait(&l->tasks, fl_now_ns() + FL_INTERRUPT_POLL_NS);
        if (!is_done)
            FL_TRY(fl_check_interrupt(err));
        if (progress && !l->failure.is_set && !progress(user, (int64_t)l->count))
            return fl_fail(err, FL_ERR_INTERRUPTED, "the listing was interrupted");
    }
    return FL_OK;
}

typedef struct entry {
    const char *name;
    const fl_revision *revision;
} entry;

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const entry *)a)->name, ((const entry *)b)->name);
}

static fl_status sort_into(const lister *l, fl_objects *out, fl_error *err) {
    size_t count = 0;
    entry *entries = fl_alloc(l->count, sizeof *entries);
    out->revisions = fl_alloc(l->count, sizeof *out->revisions);
    bool has_memory = entries && out->revisions;
    for (const part *each = l->parts; has_memory && each; each = each->next)
        for (size_t i = 0; i < each->found.names.count; i++)
            entries[count++] =
                (entry){fl_strings_get(&each->found.names, i).data, &each->found.revisions[i]};
    if (has_memory)
        qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t i = 0; has_memory && i < count; i++) {
        /* Some servers give a folder's marker both within the folder and beside it. */
        if (i && strcmp(entries[i].name, entries[i - 1].name) == 0)
            continue;
        out->revisions[out->names.count] = *entries[i].revision;
        has_memory = fl_strings_add(&out->names, fl_slice_of(entries[i].name));
    }
    fl_free(entries);
    fl_strings_shrink(&out->names);
    return has_memory ? FL_OK : fl_fail_memory(err);
}

fl_status fl_remote_list(const char *prefix, fl_progress_fn progress, void *user, fl_objects *out,
                         fl_error *err) {
    *out = (fl_objects){0};
    fl_uri uri;
    FL_TRY(fl_remote_split(prefix, &uri, err));
    if (!uri.provider->list_query)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "%.*s:// has no way to list a folder; name the files, or use object storage",
                       FL_SHOWN(uri.scheme));
    fl_arena arena = {0};
    fl_slice key = fl_slice_of(uri.path.data + (uri.path.size > 0));
    lister l = {uri.provider, fl_arena_copy(&arena, prefix, (size_t)(uri.path.data - prefix)),
                key.size, .tasks.most_running = PARTS_AT_ONCE};
    fl_error error;
    fl_first_error_note(&l.failure, list_all(&l, key, progress, user, &error), &error);
    fl_task_group_close(&l.tasks, FL_NEVER, NULL, NULL);
    fl_status status = fl_first_error_get(&l.failure, err);
    if (status == FL_OK)
        status = sort_into(&l, out, err);
    for (part *each = l.parts, *next; each; each = next) {
        next = each->next;
        fl_objects_free(&each->found);
        fl_free(each);
    }
    fl_arena_free(&arena);
    return status;
}

void fl_objects_free(fl_objects *objects) {
    fl_strings_free(&objects->names);
    fl_free(objects->revisions);
    *objects = (fl_objects){0};
}
