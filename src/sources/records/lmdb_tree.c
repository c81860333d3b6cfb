/* Versions 1 and 3 of the format, which LMDB 0.9 and 1.0 write, on a 64-bit little-endian machine.
 *
 * The file is a row of pages, each with a page_header. Pages 0 and 1 hold a `meta`, and the one
 * with the later transaction gives the root of a B+ tree. After the header of a branch or a leaf
 * come the 16-bit offsets of its nodes. A node is a node_header and a key. In a leaf, the value
 * follows, or else the number of the page where it starts, to run on over as many pages as it
 * needs. A named database is a record of the main one, whose value is a `tree`.
 *
 * Version 3 has a transaction's number after that of each page, counts the offsets within a page
 * from the end of its header, pads keys to an even size, and ends a database's name with a zero.
 *
 * No checksum is read. The walk checks all that is redundant: page numbers, kinds and depths,
 * bounds, and the count of records. */
#include "sources/records/lmdb_tree.h"

#include "base/text.h"
#include "data/pointer.h"
#include "local/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#define MAGIC UINT32_C(0xbeefc0de)
#define NO_PAGE UINT64_MAX

enum {
    MIN_PAGE_BYTES = 512,
    MAX_PAGE_BYTES = 65536,
    MAX_DEPTH = 32,
    PAGE_BRANCH = 0x01,
    PAGE_LEAF = 0x02,
    PAGE_KINDS = 0x6f,
    NODE_OVERFLOWS = 0x01,
    NODE_IS_TREE = 0x02,
    TREE_HAS_DUPLICATES = 0x04,
    FILE_IS_ENCRYPTED = 0x2000 /* among the flags of a meta's first tree */
};

typedef struct page_header {
    uint64_t number;
    uint16_t flags;
    size_t free_start, free_end; /* the space between the offsets and the nodes, in the page */
} page_header;

typedef struct tree {
    uint32_t page_bytes; /* in a meta's first tree only */
    uint16_t flags, depth;
    uint64_t branch_pages, leaf_pages, overflow_pages, records, root;
} tree;

typedef struct meta {
    uint32_t magic, version;
    uint64_t address, map_bytes;
    tree free_list, main;
    uint64_t last_page, transaction;
} meta;

typedef struct node_header {
    uint32_t size_bytes; /* of the value; in a branch, this and `flags` are the child's number */
    uint16_t flags, key_bytes;
} node_header;

typedef struct node {
    node_header header;
    fl_slice key;
    size_t key_end; /* in its page */
} node;

typedef struct walker {
    int fd;
    uint64_t file_bytes;
    size_t page_bytes;
    bool is_version_3;
    uint64_t last_page;
    uint8_t *pages; /* one a level */
    fl_progress *progress;
    fl_error *err;

    tree tree;
    uint64_t seen_pages, seen_records, seen_bytes;
    fl_lmdb_records *records; /* NULL while a named database is looked for */
    const char *database;
    bool has_database;
    tree named;
    fl_text names; /* of all named databases */
} walker;

static size_t header_bytes(const walker *walk) {
    return walk->is_version_3 ? 24 : 16;
}

/* The 16-bit offset that is stored at `at`, from the start of its page. */
static size_t read_offset(const walker *walk, const uint8_t *at) {
    uint16_t offset;
    memcpy(&offset, at, sizeof offset);
    return offset + (walk->is_version_3 ? header_bytes(walk) : 0);
}

static page_header read_header(const walker *walk, const uint8_t *page) {
    const uint8_t *end = page + header_bytes(walk);
    page_header header = {.free_start = read_offset(walk, end - 4),
                          .free_end = read_offset(walk, end - 2)};
    memcpy(&header.number, page, sizeof header.number);
    memcpy(&header.flags, end - 6, sizeof header.flags);
    return header;
}

static fl_status fail_damaged(const walker *walk, uint64_t page, const char *what) {
    return fl_fail(walk->err, FL_ERR_CORRUPT,
                   "the database is damaged: page %" PRIu64 ", at byte %" PRIu64 ", %s", page,
                   page * walk->page_bytes, what);
}

static fl_status check_within(const walker *walk, uint64_t offset, uint64_t size_bytes) {
    if (offset <= walk->file_bytes && size_bytes <= walk->file_bytes - offset)
        return FL_OK;
    return fl_fail(walk->err, FL_ERR_CORRUPT,
                   "the file ends at byte %" PRIu64 ", but has data up to byte %" PRIu64
                   " or later; was the copy cut short?",
                   walk->file_bytes, offset + size_bytes);
}

static fl_status read_at(const walker *walk, uint64_t offset, void *into, size_t size_bytes) {
    FL_TRY(check_within(walk, offset, size_bytes));
    if (fl_file_read_at(walk->fd, into, size_bytes, offset) == size_bytes)
        return FL_OK;
    return errno ? fl_fail_os(walk->err, errno, "cannot read the file")
                 : fl_fail(walk->err, FL_ERR_CHANGED, "the file shrank while it was read");
}

static fl_status find_version(walker *walk) {
    uint32_t words[16] = {0};
    FL_TRY(read_at(walk, 0, words, FL_MIN(sizeof words, walk->file_bytes)));
    FL_TRY(fl_refuse_pointer((fl_bytes){(const uint8_t *)words, sizeof words}, walk->err));
    walk->is_version_3 = words[6] == MAGIC && words[7] == 3;
    if (walk->is_version_3 || (words[4] == MAGIC && words[5] == 1))
        return FL_OK;
    /* Other versions and machines have the magic number elsewhere, or the other way round. */
    for (size_t i = 0; i < FL_COUNT(words); i++)
        if (words[i] == MAGIC || words[i] == __builtin_bswap32(MAGIC))
            return fl_fail(walk->err, FL_ERR_UNSUPPORTED,
                           "only the formats of LMDB 0.9 and 1.0 on 64-bit little-endian machines "
                           "can be read; convert the database with mdb_dump and mdb_load");
    return fl_fail(walk->err, FL_ERR_CORRUPT, "this is not an LMDB file");
}

static fl_status read_meta(walker *walk) {
    meta metas[2] = {0};
    FL_TRY(find_version(walk));
    FL_TRY(read_at(walk, header_bytes(walk), &metas[0], sizeof(meta)));
    if (walk->is_version_3 && metas[0].free_list.flags & FILE_IS_ENCRYPTED)
        return fl_fail(walk->err, FL_ERR_UNSUPPORTED,
                       "the database is encrypted; make a plain copy with mdb_dump and mdb_load");
    walk->page_bytes = metas[0].free_list.page_bytes;
    if (walk->page_bytes < MIN_PAGE_BYTES || walk->page_bytes > MAX_PAGE_BYTES ||
        __builtin_popcountll(walk->page_bytes) != 1)
        return fail_damaged(walk, 0, "has no valid page size");
    FL_TRY(read_at(walk, walk->page_bytes + header_bytes(walk), &metas[1], sizeof(meta)));
    if (metas[1].magic != MAGIC || metas[1].free_list.page_bytes != walk->page_bytes)
        return fail_damaged(walk, 1, "is not a header");
    const meta *latest = &metas[metas[1].transaction > metas[0].transaction];
    walk->tree = latest->main;
    walk->last_page = FL_MIN(latest->last_page, INT64_MAX / MAX_PAGE_BYTES);
    return FL_OK;
}

static bool read_node(const walker *walk, const uint8_t *page, size_t index, node *out) {
    size_t offset = read_offset(walk, page + header_bytes(walk) + index * sizeof(uint16_t));
    if (offset < read_header(walk, page).free_end || offset > walk->page_bytes - sizeof out->header)
        return false;
    memcpy(&out->header, page + offset, sizeof out->header);
    out->key = (fl_slice){(const char *)page + offset + sizeof out->header, out->header.key_bytes};
    out->key_end =
        offset + sizeof out->header + fl_round_up(out->key.size, walk->is_version_3 ? 2 : 1);
    return out->key_end <= walk->page_bytes;
}

static uint64_t child_of(const node *branch) {
    return branch->header.size_bytes | (uint64_t)branch->header.flags << 32;
}

static void note_database(walker *walk, const node *leaf, const uint8_t *value) {
    fl_slice name = leaf->key;
    name.size -= walk->is_version_3 && name.size && !name.data[name.size - 1];
    fl_text_add(&walk->names, "%s'%.*s'", walk->names.length ? ", " : "", FL_SHOWN(name));
    if (!walk->records && fl_slice_equals(name, fl_slice_of(walk->database))) {
        memcpy(&walk->named, value, sizeof walk->named);
        walk->has_database = true;
    }
}

static fl_status add_record(walker *walk, uint64_t number, const uint8_t *page, const node *leaf) {
    uint16_t flags = leaf->header.flags;
    fl_lmdb_place place = {number * walk->page_bytes + leaf->key_end, leaf->header.size_bytes};
    uint64_t first_page,
        inline_bytes = flags == NODE_OVERFLOWS ? sizeof first_page : place.size_bytes;
    /* Nodes that overlap could make the index far larger than the file. */
    walk->seen_bytes += sizeof leaf->header + leaf->key.size + place.size_bytes;
    if (flags > NODE_IS_TREE || inline_bytes > walk->page_bytes - leaf->key_end ||
        (flags == NODE_IS_TREE && place.size_bytes != sizeof(tree)))
        return fail_damaged(walk, number, "has a malformed record");
    if (flags == NODE_OVERFLOWS) {
        memcpy(&first_page, page + leaf->key_end, sizeof first_page);
        uint64_t more_pages = (header_bytes(walk) + place.size_bytes - 1) / walk->page_bytes;
        if (first_page < 2 || first_page > walk->last_page ||
            more_pages > walk->last_page - first_page)
            return fail_damaged(walk, number, "has a record that lies outside the database");
        place.offset = first_page * walk->page_bytes + header_bytes(walk);
        FL_TRY(check_within(walk, place.offset, place.size_bytes));
    }
    if (walk->seen_bytes > walk->file_bytes)
        return fail_damaged(walk, number, "has records that overlap");
    walk->seen_records++;

    fl_lmdb_records *records = walk->records;
    if (flags == NODE_IS_TREE)
        note_database(walk, leaf, page + leaf->key_end);
    if (flags == NODE_IS_TREE || !records)
        return FL_OK;
    size_t row = records->keys.count;
    if (!fl_reserve(&records->places, &records->place_capacity, row + 1, sizeof place) ||
        !fl_strings_add(&records->keys, leaf->key))
        return fl_fail_memory(walk->err);
    records->places[row] = place;
    return FL_OK;
}

/* Leaves lie scattered among the values, so a cold disk is told of all that come next. */
static void announce_children(const walker *walk, const uint8_t *page, size_t count) {
    node branch;
    for (size_t i = 0; i < count && read_node(walk, page, i, &branch); i++)
        if (child_of(&branch) <= walk->last_page)
            posix_fadvise(walk->fd, (off_t)(child_of(&branch) * walk->page_bytes),
                          (off_t)walk->page_bytes, POSIX_FADV_WILLNEED);
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep */
static fl_status visit(walker *walk, uint64_t number, size_t level) {
    uint8_t *page = walk->pages + level * walk->page_bytes;
    FL_TRY(read_at(walk, number * walk->page_bytes, page, walk->page_bytes));
    page_header header = read_header(walk, page);
    bool is_leaf = level + 1 == walk->tree.depth;
    if (header.number != number ||
        (header.flags & PAGE_KINDS) != (is_leaf ? PAGE_LEAF : PAGE_BRANCH) ||
        header.free_start <= header_bytes(walk) || header.free_start > header.free_end ||
        header.free_end > walk->page_bytes)
        return fail_damaged(walk, number, "is not the page that the tree expects there");
    if (++walk->seen_pages > walk->file_bytes / walk->page_bytes)
        return fail_damaged(walk, number, "is reached more than once");
    FL_TRY(fl_progress_report(walk->progress, (int64_t)walk->seen_records, walk->err));

    size_t count = (header.free_start - header_bytes(walk)) / sizeof(uint16_t);
    if (!is_leaf)
        announce_children(walk, page, count);
    for (size_t i = 0; i < count; i++) {
        node each;
        if (!read_node(walk, page, i, &each) || (!is_leaf && child_of(&each) > walk->last_page))
            return fail_damaged(walk, number, "points outside itself or the database");
        FL_TRY(is_leaf ? add_record(walk, number, page, &each)
                       : visit(walk, child_of(&each), level + 1));
    }
    return FL_OK;
}

static fl_status walk_tree(walker *walk) {
    const tree *whole = &walk->tree;
    if (whole->flags & TREE_HAS_DUPLICATES)
        return fl_fail(walk->err, FL_ERR_UNSUPPORTED,
                       "the database has several values a key (MDB_DUPSORT), which cannot be read");
    walk->seen_pages = walk->seen_records = walk->seen_bytes = 0;
    if (whole->root != NO_PAGE) {
        if (!whole->depth || whole->depth > MAX_DEPTH || whole->root > walk->last_page)
            return fl_fail(walk->err, FL_ERR_CORRUPT,
                           "the database is damaged: it has no valid root");
        fl_free(walk->pages);
        walk->pages = fl_alloc(whole->depth, walk->page_bytes);
        FL_TRY(walk->pages ? visit(walk, whole->root, 0) : fl_fail_memory(walk->err));
    }
    if (walk->seen_records == whole->records)
        return FL_OK;
    return fl_fail(walk->err, FL_ERR_CORRUPT,
                   "the database is damaged: it has %" PRIu64 " records, and says %" PRIu64,
                   walk->seen_records, whole->records);
}

static fl_status walk_file(walker *walk, fl_lmdb_records *out) {
    FL_TRY(read_meta(walk));
    if (walk->database) {
        FL_TRY(walk_tree(walk));
        if (!walk->has_database)
            return fl_fail(walk->err, FL_ERR_ARGUMENT, "there is no database '%s'; the file has %s",
                           walk->database, walk->names.length ? walk->names.data : "no named one");
        walk->tree = walk->named;
    }
    walk->records = out;
    FL_TRY(walk_tree(walk));
    if (!walk->database && !out->keys.count && walk->names.length)
        return fl_fail(walk->err, FL_ERR_ARGUMENT,
                       "its records are in named databases; choose one of %s with database=",
                       walk->names.data);
    return fl_progress_finish(walk->progress, (int64_t)out->keys.count, walk->err);
}

fl_status fl_lmdb_walk(int fd, uint64_t file_bytes, const char *database, fl_progress *progress,
                       fl_lmdb_records *out, fl_error *err) {
    char names[512];
    walker walk = {.fd = fd,
                   .file_bytes = file_bytes,
                   .progress = progress,
                   .err = err,
                   .database = database,
                   .names = fl_text_over(names, sizeof names)};
    fl_status status = walk_file(&walk, out);
    fl_free(walk.pages);
    return status;
}
