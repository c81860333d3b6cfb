/* Reads a tree of class folders on several threads, or from the keys of a bucket, and sorts it into
 * a listing. */
#include "base/interrupt.h"
#include "base/parallel.h"
#include "base/search.h"
#include "base/text.h"
#include "sources/files/listing.h"
#include "sources/files/names.h"
#include "sources/unicode.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Entries of one kind that are not samples. The example is the first by name, so that it does not
 * depend on the order of the walk. */
typedef struct skipped_entries {
    size_t count;
    char *example; /* a path from the root */
} skipped_entries;

typedef enum skip_reason {
    NOT_IMAGES,
    ROOT_IMAGES,
    EMPTY_CLASSES,
    DEAD_LINKS,
    LOOPS,
    SKIP_REASONS
} skip_reason;

/* One folder. Only the thread that took it writes to it. */
typedef struct folder_node {
    struct folder_node *parent;
    struct folder_node *children, *sibling; /* the last found first */
    const struct folder_node *class_node;   /* NULL for the root */
    const char *relative;                   /* the end of `path`, from the root */
    fl_folder_role role;
    fl_entry_type type; /* other than a folder, for a link that may come to lead to one */
    bool is_behind_link;
    bool is_settled;
    uint64_t device, inode;
    fl_revision revision;
    fl_strings names;
    const char **sorted;
    fl_revision *revisions; /* in a bucket: one for each of `names` */
    size_t revision_capacity;
    skipped_entries skipped[SKIP_REASONS];
    char path[];
} folder_node;

typedef struct folder_walk {
    const fl_file_kind *kind;
    size_t root_length;
    fl_progress *progress;
    _Atomic int64_t images;
    folder_node **nodes; /* level by level */
    size_t count, capacity;
    size_t level_begin;
} folder_walk;

/* "folder/name", or the name alone after an empty folder. */
static void join(char *into, const char *folder, fl_slice name) {
    size_t length = strlen(folder);
    memcpy(into, folder, length + 1);
    if (length)
        into[length++] = '/';
    memcpy(into + length, name.data, name.size);
    into[length + name.size] = '\0';
}

static bool count_skipped(skipped_entries *total, size_t count, const char *folder, fl_slice name) {
    char *path = fl_alloc(strlen(folder) + name.size + 2, 1);
    if (!path)
        return false;
    join(path, folder, name);
    total->count += count;
    if (total->example && strcmp(total->example, path) < 0) {
        fl_free(path);
    } else {
        fl_free(total->example);
        total->example = path;
    }
    return true;
}

static void free_skipped(skipped_entries skipped[SKIP_REASONS]) {
    for (int kind = 0; kind < SKIP_REASONS; kind++)
        fl_free(skipped[kind].example);
}

static void free_names(folder_node *node) {
    fl_strings_free(&node->names);
    fl_free((void *)node->sorted);
    fl_free(node->revisions);
    node->sorted = NULL;
    node->revisions = NULL;
}

/* ---- One folder ------------------------------------------------------------------------------ */

/* With no parent, the entry's name is the root's whole path. */
static folder_node *make_node(const folder_walk *walk, folder_node *parent, const fl_entry *entry) {
    const char *above = parent ? parent->path : "";
    folder_node *node = fl_alloc_zeroed(1, sizeof *node + strlen(above) + entry->name.size + 2);
    if (!node)
        return NULL;
    join(node->path, above, entry->name);
    node->parent = parent;
    node->relative = node->path + walk->root_length + (parent != NULL);
    node->type = entry->type;
    if (parent) {
        node->class_node = parent->class_node ? parent->class_node : node;
        node->is_behind_link = entry->is_link || parent->is_behind_link;
        node->sibling = parent->children;
        parent->children = node;
    }
    return node;
}

/* Adds the children of the nodes from `level_begin` on, which become the next level. */
static bool add_level(folder_walk *walk) {
    size_t end = walk->count;
    for (; walk->level_begin < end; walk->level_begin++) {
        for (folder_node *child = walk->nodes[walk->level_begin]->children; child;
             child = child->sibling) {
            if (!fl_reserve((void *)&walk->nodes, &walk->capacity, walk->count + 1, sizeof(void *)))
                return false;
            walk->nodes[walk->count++] = child;
        }
    }
    return true;
}

static fl_status take_entry(folder_walk *walk, folder_node *node, const fl_entry *entry,
                            fl_error *err) {
    if (fl_is_junk_name(entry->name))
        return FL_OK;
    bool is_image = entry->type != FL_ENTRY_FOLDER && fl_is_name_of(walk->kind, entry->name);
    bool has_memory;
    if (is_image && node->class_node)
        has_memory = fl_strings_add(&node->names, entry->name);
    else if (is_image || entry->type == FL_ENTRY_FILE)
        has_memory = count_skipped(&node->skipped[is_image ? ROOT_IMAGES : NOT_IMAGES], 1,
                                   node->relative, entry->name) &&
                     (is_image || !entry->is_link || make_node(walk, node, entry));
    else if (entry->type == FL_ENTRY_UNKNOWN)
        return fl_fail_os(err, entry->os_error, "%s/%s: cannot tell whether this is a folder",
                          node->path, entry->name.data);
    else if (entry->type == FL_ENTRY_DANGLING && fl_may_name_folder(entry->name))
        return fl_fail_os(err, ENOENT,
                          "%s/%s is a link that leads nowhere, so a folder of %s may be "
                          "missing; restore its target, or remove the link",
                          node->path, entry->name.data, walk->kind->plural);
    else
        has_memory = make_node(walk, node, entry);
    return has_memory ? FL_OK : fl_fail_memory(err);
}

static fl_status take_entries(folder_walk *walk, folder_node *node, fl_directory *directory,
                              fl_error *err) {
    size_t counted = 0;
    for (size_t seen = 1;; seen++) {
        fl_entry entry;
        fl_status status = fl_directory_next(directory, &entry, err);
        if (status == FL_END)
            break;
        FL_TRY(status == FL_OK ? take_entry(walk, node, &entry, err) : status);
        if (seen % 256)
            continue;
        walk->images += (int64_t)(node->names.count - counted);
        counted = node->names.count;
        FL_TRY(fl_check_interrupt(err));
    }
    walk->images += (int64_t)(node->names.count - counted);
    node->sorted = fl_sorted_names(&node->names);
    return node->sorted ? FL_OK : fl_fail_memory(err);
}

static bool closes_loop(const folder_node *node) {
    for (const folder_node *above = node->parent; above && node->is_behind_link;
         above = above->parent)
        if (above->device == node->device && above->inode == node->inode)
            return true;
    return false;
}

static fl_status skip_folder(folder_node *node, skip_reason kind, fl_error *err) {
    return count_skipped(&node->skipped[kind], 1, "", fl_slice_of(node->relative))
               ? FL_OK
               : fl_fail_memory(err);
}

static fl_status read_folder(void *user, size_t index, fl_error *err) {
    folder_walk *walk = user;
    folder_node *node = walk->nodes[walk->level_begin + index];
    /* The link is kept with no revision, since its target can become a folder with no change to its
     * parent. */
    if (node->type != FL_ENTRY_FOLDER) {
        node->is_settled = true;
        return node->type == FL_ENTRY_DANGLING ? skip_folder(node, DEAD_LINKS, err) : FL_OK;
    }
    fl_directory directory;
    FL_TRY(fl_directory_open(&directory, node->path, err));
    node->device = directory.device;
    node->inode = directory.inode;
    node->revision = directory.revision;
    node->is_settled = directory.is_settled;
    fl_status status;
    if (closes_loop(node)) {
        status = skip_folder(node, LOOPS, err);
    } else {
        if (node->class_node)
            node->role = node->class_node == node ? FL_FOLDER_CLASS : FL_FOLDER_NESTED;
        status = take_entries(walk, node, &directory, err);
    }
    fl_directory_close(&directory);
    return status;
}

/* ---- The listing ----------------------------------------------------------------------------- */

/* Classes go by name, and a class's folders by their whole paths. One sort by path would put
 * "a-b" between "a" and "a/c". */
static int compare_nodes(const void *a, const void *b) {
    const folder_node *first = *(folder_node *const *)a, *second = *(folder_node *const *)b;
    if (first->class_node != second->class_node && first->class_node && second->class_node)
        return fl_compare_names(first->class_node->relative, second->class_node->relative);
    return fl_compare_names(first->relative, second->relative);
}

/* Where the name at that place in the sorted order was added. Mostly the two are the same. */
static size_t index_of(const folder_node *node, size_t place) {
    const uint64_t *offsets = node->names.offsets;
    uint64_t offset = (uint64_t)(node->sorted[place] - node->names.bytes);
    if (offsets[place] == offset)
        return place;
    return (size_t)fl_last_at_most((const int64_t *)offsets, (int64_t)node->names.count,
                                   (int64_t)offset);
}

static bool add_folder(fl_listing *listing, folder_node *node) {
    fl_strings *names = &listing->names;
    size_t start = fl_strings_text_bytes(names);
    for (size_t i = 0; i < node->names.count; i++) {
        if (node->revisions)
            listing->revisions[names->count] = node->revisions[index_of(node, i)];
        if (!fl_strings_add(names, fl_slice_of(node->sorted[i])))
            return false;
    }
    if (node->names.count)
        listing->summary.hash =
            fl_hash_bytes(fl_hash_text(listing->summary.hash, node->relative), names->bytes + start,
                          fl_strings_text_bytes(names) - start);
    free_names(node);
    listing->is_settled &= node->is_settled;
    listing->folders[listing->paths.count] =
        (fl_listed_folder){node->revision, names->count, node->role};
    return fl_strings_add(&listing->paths, fl_slice_of(node->relative));
}

static bool sum_skipped(const folder_walk *walk, skipped_entries totals[SKIP_REASONS]) {
    bool class_has_images = false;
    /* Backwards, so that a class folder comes after all that it holds. */
    for (size_t i = walk->count; i-- > 0;) {
        const folder_node *node = walk->nodes[i];
        for (int kind = 0; kind < SKIP_REASONS; kind++)
            if (node->skipped[kind].count &&
                !count_skipped(&totals[kind], node->skipped[kind].count, "",
                               fl_slice_of(node->skipped[kind].example)))
                return false;
        class_has_images |= node->names.count > 0;
        if (node->role != FL_FOLDER_CLASS)
            continue;
        if (!class_has_images &&
            !count_skipped(&totals[EMPTY_CLASSES], 1, "", fl_slice_of(node->relative)))
            return false;
        class_has_images = false;
    }
    return true;
}

static void name_skipped(const fl_file_kind *files, skip_reason reason, bool is_many,
                         fl_text *note) {
    const char *s = is_many ? "s" : "", *verb_s = is_many ? "" : "s";
    if (reason == NOT_IMAGES)
        fl_text_add(note, "file%s without %s extension", s, files->adjective);
    else if (reason == ROOT_IMAGES)
        fl_text_add(note, "%s outside the class folders",
                    is_many ? files->plural : files->singular);
    else if (reason == EMPTY_CLASSES)
        fl_text_add(note, "empty class folder%s", s);
    else if (reason == DEAD_LINKS)
        fl_text_add(note, "link%s that lead%s nowhere", s, verb_s);
    else
        fl_text_add(note, "link%s back to a folder that holds %s", s, is_many ? "them" : "it");
}

static bool write_note(const folder_walk *walk, fl_listing_summary *summary) {
    skipped_entries totals[SKIP_REASONS] = {{0}};
    bool has_memory = sum_skipped(walk, totals);
    fl_text note = fl_text_over(summary->note, sizeof summary->note);
    for (int kind = 0; kind < SKIP_REASONS; kind++) {
        size_t count = totals[kind].count;
        if (!count)
            continue;
        fl_text_add(&note, "%s%zu ", note.length ? ", " : "", count);
        name_skipped(walk->kind, kind, count > 1, &note);
        fl_text_add(&note, " (%s'%.100s')", count > 1 ? "such as " : "", totals[kind].example);
    }
    free_skipped(totals);
    return has_memory;
}

static bool build_listing(folder_walk *walk, fl_listing *listing) {
    qsort((void *)walk->nodes, walk->count, sizeof(void *), compare_nodes);
    listing->folders = fl_alloc(walk->count, sizeof *listing->folders);
    if (!listing->folders || !write_note(walk, &listing->summary))
        return false;
    listing->is_settled = true;
    for (size_t i = 0; i < walk->count; i++)
        if (!add_folder(listing, walk->nodes[i]))
            return false;
    fl_strings_shrink(&listing->paths);
    fl_strings_shrink(&listing->names);
    return true;
}

/* On failure too, the walk needs close_walk(). */
static bool open_walk(folder_walk *walk, const fl_file_kind *kind, const char *root,
                      fl_progress *progress) {
    *walk = (folder_walk){kind, .root_length = strlen(root), .progress = progress};
    if (!fl_reserve((void *)&walk->nodes, &walk->capacity, 1, sizeof(void *)))
        return false;
    walk->nodes[walk->count++] =
        make_node(walk, NULL, &(fl_entry){.name = fl_slice_of(root), .type = FL_ENTRY_FOLDER});
    return walk->nodes[0];
}

static void close_walk(folder_walk *walk) {
    /* A failure leaves nodes that only the tree knows. Each goes after its children. */
    folder_node *node = walk->count ? walk->nodes[0] : NULL;
    while (node && node->parent)
        node = node->parent;
    while (node) {
        folder_node *child = node->children, *parent = node->parent;
        if (child) {
            node->children = child->sibling;
        } else {
            free_names(node);
            free_skipped(node->skipped);
            fl_free(node);
        }
        node = child ? child : parent;
    }
    fl_free((void *)walk->nodes);
}

static fl_status report_walk(void *user, fl_error *err) {
    folder_walk *walk = user;
    return fl_progress_report(walk->progress, walk->images, err);
}

static fl_status run_walk(folder_walk *walk, fl_listing *out, fl_error *err) {
    while (walk->level_begin < walk->count) {
        size_t count = walk->count - walk->level_begin;
        FL_TRY(fl_parallel_for(
            &(fl_loop){count, FL_LISTING_THREADS, read_folder, report_walk, walk}, err));
        FL_TRY(add_level(walk) ? report_walk(walk, err) : fl_fail_memory(err));
    }
    FL_TRY(fl_progress_finish(walk->progress, walk->images, err));
    return build_listing(walk, out) ? FL_OK : fl_fail_memory(err);
}

fl_status fl_listing_walk(const fl_file_kind *kind, const char *root, fl_progress *progress,
                          fl_listing *out, fl_error *err) {
    folder_walk walk;
    fl_status status =
        open_walk(&walk, kind, root, progress) ? run_walk(&walk, out, err) : fl_fail_memory(err);
    close_walk(&walk);
    return status;
}

/* ---- The keys of a bucket -------------------------------------------------------------------- */

static bool lies_in(const folder_node *node, const char *key) {
    size_t length = strlen(node->relative);
    return strncmp(key, node->relative, length) == 0 && key[length] == '/';
}

/* Sorted keys bring all of a folder together, so only the last key's folders can come again. */
static bool take_key(folder_walk *walk, folder_node **last, const char *key, fl_revision revision) {
    while ((*last)->parent && !lies_in(*last, key))
        *last = (*last)->parent;
    const char *name = (*last)->parent ? key + strlen((*last)->relative) + 1 : key;
    /* A key with two slashes after the root has no class. */
    for (const char *slash; key[0] != '/' && (slash = strchr(name, '/')); name = slash + 1) {
        fl_entry folder = {.name = {name, (size_t)(slash - name)}, .type = FL_ENTRY_FOLDER};
        if (fl_is_junk_name(folder.name))
            return true;
        if (!(*last = make_node(walk, *last, &folder)))
            return false;
        (*last)->role = (*last)->class_node == *last ? FL_FOLDER_CLASS : FL_FOLDER_NESTED;
    }
    if (!name[0]) /* the marker of a folder */
        return true;
    folder_node *node = *last;
    size_t count = node->names.count;
    if (!fl_reserve(&node->revisions, &node->revision_capacity, count + 1, sizeof revision))
        return false;
    node->revisions[count] = revision;
    return take_entry(walk, node, &(fl_entry){.name = fl_slice_of(name), .type = FL_ENTRY_FILE},
                      NULL) == FL_OK;
}

static bool take_keys(folder_walk *walk, const fl_objects *objects) {
    folder_node *last = walk->nodes[0];
    for (size_t i = 0; i < objects->names.count; i++)
        if (!take_key(walk, &last, fl_strings_get(&objects->names, i).data, objects->revisions[i]))
            return false;
    while (walk->level_begin < walk->count)
        if (!add_level(walk))
            return false;
    for (size_t i = 0; i < walk->count; i++)
        if (!(walk->nodes[i]->sorted = fl_sorted_names(&walk->nodes[i]->names)))
            return false;
    return true;
}

bool fl_listing_from_objects(const fl_file_kind *kind, const fl_objects *objects, fl_listing *out) {
    const char *root = "."; /* any will do, as only the paths from it are kept */
    folder_walk walk;
    out->revisions = fl_alloc(objects->names.count, sizeof *out->revisions);
    bool has_memory = open_walk(&walk, kind, root, NULL) && out->revisions &&
                      take_keys(&walk, objects) && build_listing(&walk, out);
    close_walk(&walk);
    return has_memory;
}
