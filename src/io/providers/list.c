/* Pages of one prefix come one after another, so a large listing is split at its slashes, and the
 * parts are listed at the same time. Nothing here depends on the order of a server's keys. */
#include "io/providers/calls.h"

#include <stdlib.h>
#include <string.h>

#define PROGRESS_NS (50 * FL_NS_PER_MS)

enum {
    LANES = 64,
    MIN_KEYS_A_FOLDER = 16 /* below that, a request for each folder would cost more than it gains */
};

/* Lists one prefix, page by page. */
typedef struct lane {
    fl_awaited awaited; /* first, so that a transfer is its lane */
    fl_arena arena;     /* of the request in flight */
    size_t prefix_index;
    bool is_busy, is_split;
    size_t pages;
    uint64_t token_hash; /* of an earlier page, to notice a circle */
} lane;

typedef struct lister {
    const fl_provider *provider;
    const char *container_uri;
    size_t prefix_size;
    fl_string_set prefixes; /* to list, as whole keys */
    size_t next_prefix;
    fl_objects found;
    size_t revision_capacity;
    fl_wait_group group;
    fl_page page;
    lane lanes[LANES];
} lister;

static fl_status ask(lister *l, lane *own, const char *token, fl_error *err) {
    fl_arena_reset(&own->arena);
    fl_page_request request = {fl_strings_get(&l->prefixes.strings, own->prefix_index), token,
                               own->is_split, false};
    const char *query = l->provider->list_query(&request, &own->arena);
    if (!query)
        return fl_fail_memory(err);
    own->awaited = (fl_awaited){.transfer.extent.uri = l->container_uri,
                                .call = {.method = "GET", .query = query}};
    own->is_busy = true;
    return fl_wait_group_start(&l->group, &own->awaited, err);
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
           l->prefixes.strings.count - l->next_prefix + l->group.count < LANES / 2;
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
        if (fl_string_set_add(&l->prefixes, fl_strings_get(&page->prefixes, i)) < 0)
            return fl_fail_memory(err);
    return FL_OK;
}

static fl_status take_page(lister *l, lane *own, fl_error *err) {
    fl_transfer *transfer = &own->awaited.transfer;
    fl_page *page = &l->page;
    fl_page_free(page);
    fl_status status = l->provider->parse_page((fl_bytes){transfer->data, transfer->size_bytes},
                                               &own->awaited.call.reply_headers, page, err);
    fl_awaited_free(&own->awaited);
    FL_TRY(status);
    own->is_busy = false;
    fl_slice prefix = fl_strings_get(&l->prefixes.strings, own->prefix_index);
    if (!all_start_with(&page->keys, prefix, 0) || !all_start_with(&page->prefixes, prefix, 1))
        return fl_fail(err, FL_ERR_STORAGE, "the server listed objects that were not asked for");
    if (page->token[0] && !own->pages && !own->is_split && is_worth_splitting(l, prefix.size)) {
        own->is_split = true;
        return ask(l, own, "", err);
    }
    FL_TRY(keep_page(l, err));
    if (!page->token[0])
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
            if (own->is_busy || l->next_prefix == l->prefixes.strings.count)
                continue;
            *own = (lane){.arena = own->arena, .prefix_index = l->next_prefix++};
            FL_TRY(ask(l, own, "", err));
        }
        if (progress && (!l->group.count || fl_now_ns() >= report_ns)) {
            if (!progress(user, (int64_t)l->found.names.count))
                return fl_fail(err, FL_ERR_INTERRUPTED, "the listing was interrupted");
            report_ns = fl_now_ns() + PROGRESS_NS;
        }
        if (!l->group.count)
            return FL_OK;
        fl_awaited *ended;
        fl_status status = fl_wait_group_take(&l->group, &ended, err);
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
    fl_uri uri;
    FL_TRY(fl_remote_split(prefix, &uri, err));
    if (!uri.provider->list_query)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "%.*s:// has no way to list a folder; name the files, or use object storage",
                       FL_SHOWN(uri.scheme));
    lister *l = fl_alloc_zeroed(1, sizeof *l);
    if (!l)
        return fl_fail_memory(err);
    fl_arena arena = {0};
    fl_slice key = fl_slice_of(uri.path.data + (uri.path.size > 0));
    l->container_uri = fl_arena_copy(&arena, prefix, (size_t)(uri.path.data - prefix));
    l->provider = uri.provider;
    l->prefix_size = key.size;
    fl_wait_group_open(&l->group);
    fl_status status = l->container_uri && fl_string_set_add(&l->prefixes, key) >= 0
                           ? list_all(l, progress, user, err)
                           : fl_fail_memory(err);
    fl_wait_group_close(&l->group);
    if (status == FL_OK)
        status = sort_into(&l->found, out, err);
    for (size_t i = 0; i < LANES; i++)
        fl_arena_free(&l->lanes[i].arena);
    fl_page_free(&l->page);
    fl_objects_free(&l->found);
    fl_string_set_free(&l->prefixes);
    fl_arena_free(&arena);
    fl_free(l);
    return status;
}

void fl_objects_free(fl_objects *objects) {
    fl_strings_free(&objects->names);
    fl_free(objects->revisions);
    *objects = (fl_objects){0};
}
