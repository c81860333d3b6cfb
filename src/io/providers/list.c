/* Pages of one prefix come one after another, so a large listing is split at its slashes, and the
 * parts are listed at the same time. Nothing here depends on the order of a server's keys. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/network.h"
#include "io/providers/xml.h"

#include <stdlib.h>
#include <string.h>

#define PROGRESS_NS (50 * FL_NS_PER_MS)

enum {
    LANES = 64,
    MIN_KEYS_A_FOLDER = 16 /* below that, a request for each folder would cost more than it gains */
};

/* Lists one prefix, page by page. */
typedef struct lane {
    fl_errand errand; /* first, so that an errand is its lane */
    fl_arena arena;   /* of the request in flight */
    size_t task;
    bool is_busy, is_split;
    size_t pages;
    uint64_t token_hash; /* of an earlier page, to notice a circle */
} lane;

typedef struct lister {
    const char *bucket_uri;
    size_t prefix_size;
    fl_string_set tasks; /* prefixes, as whole keys */
    size_t next_task;
    fl_objects found;
    size_t revision_capacity;
    fl_errands group;
    fl_page page;
    lane lanes[LANES];
} lister;

static fl_status ask(lister *l, lane *own, const char *token, fl_error *err) {
    fl_arena *arena = &own->arena;
    fl_arena_reset(arena);
    const char *prefix = fl_uri_encode(fl_strings_get(&l->tasks.strings, own->task), "", arena);
    const char *after = fl_uri_encode(fl_slice_of(token), "", arena);
    const char *query =
        prefix && after
            ? fl_arena_print(arena, "%s%s%s%sencoding-type=url&list-type=2&prefix=%s",
                             token[0] ? "continuation-token=" : "", after, token[0] ? "&" : "",
                             own->is_split ? "delimiter=%2F&" : "", prefix)
            : NULL;
    if (!query)
        return fl_fail_memory(err);
    own->errand = (fl_errand){.transfer.extent.uri = l->bucket_uri,
                              .call = {.method = "GET", .query = query}};
    own->is_busy = true;
    return fl_errands_start(&l->group, &own->errand, err);
}

static bool all_start_with(const fl_strings *strings, fl_slice prefix, size_t more) {
    for (size_t i = 0; i < strings->count; i++) {
        fl_slice text = fl_strings_get(strings, i);
        if (text.size < prefix.size + more || memcmp(text.data, prefix.data, prefix.size) != 0)
            return false;
    }
    return true;
}

/* Judges from the first page, when there are more. */
static bool is_worth_splitting(const lister *l, size_t prefix_size) {
    const fl_strings *keys = &l->page.keys;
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
    return folders && nested >= folders * MIN_KEYS_A_FOLDER &&
           l->tasks.strings.count - l->next_task + l->group.count < LANES / 2;
}

static fl_status keep_page(lister *l, fl_error *err) {
    const fl_page *page = &l->page;
    fl_objects *found = &l->found;
    if (!fl_reserve(&found->revisions, &l->revision_capacity,
                    found->names.count + page->keys.count + 1, sizeof *found->revisions))
        return fl_fail_memory(err);
    for (size_t i = 0; i < page->keys.count; i++) {
        fl_slice key = fl_strings_get(&page->keys, i);
        found->revisions[found->names.count] = page->revisions[i];
        if (!fl_strings_add(&found->names,
                            (fl_slice){key.data + l->prefix_size, key.size - l->prefix_size}))
            return fl_fail_memory(err);
    }
    for (size_t i = 0; i < page->prefixes.count; i++)
        if (fl_string_set_add(&l->tasks, fl_strings_get(&page->prefixes, i)) < 0)
            return fl_fail_memory(err);
    return FL_OK;
}

static fl_status take_page(lister *l, lane *own, fl_error *err) {
    fl_transfer *transfer = &own->errand.transfer;
    fl_page *page = &l->page;
    fl_page_free(page);
    fl_status status = fl_page_parse((fl_bytes){transfer->data, transfer->size_bytes}, page, err);
    fl_free(transfer->data);
    FL_TRY(status);
    own->is_busy = false;
    fl_slice prefix = fl_strings_get(&l->tasks.strings, own->task);
    if (!all_start_with(&page->keys, prefix, 0) || !all_start_with(&page->prefixes, prefix, 1))
        return fl_fail(err, FL_ERR_STORAGE, "the server listed objects that were not asked for");
    if (page->is_truncated && !own->pages && !own->is_split && is_worth_splitting(l, prefix.size)) {
        own->is_split = true;
        return ask(l, own, "", err);
    }
    FL_TRY(keep_page(l, err));
    if (!page->is_truncated)
        return FL_OK;
    uint64_t hash = fl_hash_text(0, page->token);
    if (own->pages++ && hash == own->token_hash)
        return fl_fail(err, FL_ERR_STORAGE, "the server's listing goes round in a circle");
    if (!(own->pages & (own->pages - 1)))
        own->token_hash = hash;
    return ask(l, own, page->token, err);
}

static fl_status list_all(lister *l, fl_progress_fn progress, void *user, fl_error *err) {
    for (int64_t report_ns = 0;;) {
        for (lane *own = l->lanes; own < l->lanes + LANES; own++) {
            if (own->is_busy || l->next_task == l->tasks.strings.count)
                continue;
            *own = (lane){.arena = own->arena, .task = l->next_task++};
            FL_TRY(ask(l, own, "", err));
        }
        if (progress && (!l->group.count || fl_now_ns() >= report_ns)) {
            if (!progress(user, (int64_t)l->found.names.count))
                return fl_fail(err, FL_ERR_INTERRUPTED, "the listing was interrupted");
            report_ns = fl_now_ns() + PROGRESS_NS;
        }
        if (!l->group.count)
            return FL_OK;
        fl_errand *ended;
        fl_status status = fl_errands_take(&l->group, &ended, err);
        if (status != FL_PENDING)
            FL_TRY(status == FL_OK ? take_page(l, (lane *)ended, err) : status);
    }
}

typedef struct entry {
    const char *name;
    size_t index;
} entry;

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const entry *)a)->name, ((const entry *)b)->name);
}

static fl_status sort_into(const fl_objects *found, fl_objects *out, fl_error *err) {
    size_t count = found->names.count;
    entry *entries = fl_alloc(count, sizeof *entries);
    out->revisions = fl_alloc(count, sizeof *out->revisions);
    bool has_memory = entries && out->revisions;
    for (size_t i = 0; has_memory && i < count; i++)
        entries[i] = (entry){fl_strings_get(&found->names, i).data, i};
    if (has_memory)
        qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t i = 0; has_memory && i < count; i++) {
        /* Some servers give a folder's marker both within the folder and beside it. */
        if (i && strcmp(entries[i].name, entries[i - 1].name) == 0)
            continue;
        out->revisions[out->names.count] = found->revisions[entries[i].index];
        has_memory = fl_strings_add(&out->names, fl_strings_get(&found->names, entries[i].index));
    }
    fl_free(entries);
    fl_strings_shrink(&out->names);
    return has_memory ? FL_OK : fl_fail_memory(err);
}

fl_status fl_remote_list(const char *prefix, fl_progress_fn progress, void *user, fl_objects *out,
                         fl_error *err) {
    *out = (fl_objects){0};
    fl_uri uri = fl_uri_split(prefix);
    if (!uri.is_s3)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "HTTP has no way to list a folder; name the files, or use s3://");
    lister *l = fl_alloc_zeroed(1, sizeof *l);
    if (!l)
        return fl_fail_memory(err);
    fl_arena arena = {0};
    fl_slice key = fl_slice_of(uri.path.data + (uri.path.size > 0));
    l->bucket_uri = fl_arena_copy(&arena, prefix, (size_t)(uri.path.data - prefix));
    l->prefix_size = key.size;
    fl_errands_open(&l->group);
    fl_status status = l->bucket_uri && fl_string_set_add(&l->tasks, key) >= 0
                           ? list_all(l, progress, user, err)
                           : fl_fail_memory(err);
    fl_errands_close(&l->group);
    if (status == FL_OK)
        status = sort_into(&l->found, out, err);
    for (size_t i = 0; i < LANES; i++)
        fl_arena_free(&l->lanes[i].arena);
    fl_page_free(&l->page);
    fl_objects_free(&l->found);
    fl_string_set_free(&l->tasks);
    fl_arena_free(&arena);
    fl_free(l);
    return status;
}

#endif
