/* The file is XX/ID.fl-blocks, with ID in hexadecimal and XX its first two digits. Little endian:
 *
 *   header   64 bytes, below
 *   sums     8 bytes for each page of the object; zero if the page is absent
 *   data     the object, with holes. If it is larger than a block, this starts on a page
 *
 * For fl_local_path(), the data lies in the plain file ID.fl-copy.EXTENSION instead.
 *
 * Only a page's sum is trusted. It covers the format, the object, its revision and the page's
 * number, so writers need no order, no lock and no flush. Nothing is mapped, so no change to the
 * file can raise a signal. Its time of modification is the time of its last use. */
#include "cache/blocks.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    FORMAT_VERSION = 1
};

typedef struct header {
    char magic[7]; /* "FLBLOCK", or "FLPLAIN" if the data is in a copy */
    uint8_t format_version;
    fl_edition edition;
    char extension[FL_EXTENSION_BYTES];
    uint64_t checksum; /* of all the above */
} header;
_Static_assert(sizeof(header) == 64, "the header has no padding");

static header make_header(const fl_edition *edition, const char *extension) {
    header made = {.format_version = FORMAT_VERSION, .edition = *edition};
    memcpy(made.magic, extension ? "FLPLAIN" : "FLBLOCK", sizeof made.magic);
    if (extension)
        memcpy(made.extension, extension, strnlen(extension, FL_EXTENSION_BYTES - 1));
    made.checksum = fl_hash_bytes(0, &made, offsetof(header, checksum));
    return made;
}

static bool has_copy(const header *found) {
    return found->magic[2] == 'P';
}

static bool is_intact(const header *found, fl_hash128 id) {
    header expected = make_header(&(fl_edition){id, found->edition.revision},
                                  has_copy(found) ? found->extension : NULL);
    return memcmp(found, &expected, sizeof expected) == 0 && !strchr(found->extension, '/') &&
           found->edition.revision.size_bytes <= FL_MAX_OBJECT_BYTES;
}

static uint64_t sum_offset(uint64_t page) {
    return sizeof(header) + page * sizeof(uint64_t);
}

static uint64_t data_offset(uint64_t object_bytes) {
    uint64_t end = sum_offset(fl_page_count(object_bytes));
    return object_bytes > FL_BLOCK_BYTES ? fl_round_up(end, FL_PAGE_BYTES) : end;
}

void fl_blocks_sum(const fl_edition *edition, uint64_t first_page, fl_bytes data, uint64_t *sums) {
    uint64_t seed = fl_hash_bytes(FORMAT_VERSION, edition, sizeof *edition);
    for (size_t done = 0; done < data.size; done += FL_PAGE_BYTES)
        *sums++ = 1 | fl_hash_bytes(fl_hash_add(seed, first_page++), data.data + done,
                                    FL_MIN(data.size - done, FL_PAGE_BYTES));
}

void fl_pages_init(fl_pages *pages, uint64_t begin, uint64_t end, uint8_t *data) {
    pages->first = begin / FL_PAGE_BYTES;
    pages->missing = pages->count = fl_page_count(end) - pages->first;
    pages->data = data;
    memset(pages->places, FL_NETWORK, pages->count);
}

void fl_bucket_path(const fl_cache_folder *folder, int bucket, char path[FL_CACHE_PATH_BYTES]) {
    char name[16];
    snprintf(name, sizeof name, "%02x", (unsigned)bucket);
    fl_cache_path(folder, name, path);
}

void fl_blocks_path(const fl_cache_folder *folder, fl_hash128 id, const char *ending,
                    char path[FL_CACHE_PATH_BYTES]) {
    char name[100];
    snprintf(name, sizeof name, "%02x/%016" PRIx64 "%016" PRIx64 "%s", (unsigned)fl_bucket_of(id),
             id.high, id.low, ending);
    fl_cache_path(folder, name, path);
}

void fl_blocks_copy_path(const fl_cache_folder *folder, fl_hash128 id, const char *extension,
                         char path[FL_CACHE_PATH_BYTES]) {
    char ending[sizeof FL_BLOCKS_COPY + FL_EXTENSION_BYTES];
    snprintf(ending, sizeof ending, FL_BLOCKS_COPY "%.15s", extension);
    fl_blocks_path(folder, id, ending, path);
}

/* Reading */

static fl_status open_file(const char *path, bool may_wait, int *fd) {
    *fd = may_wait ? fl_cache_open(path, O_RDONLY) : fl_file_open_at_once(path);
    if (*fd >= 0)
        return FL_OK;
    return may_wait || errno == ENOENT ? FL_END : FL_PENDING;
}

/* What lies past the end of the file reads as zeros. False if it would have to wait. */
static bool read_at(int fd, void *into, size_t size_bytes, uint64_t offset, bool may_wait) {
    if (!may_wait)
        return fl_file_read_at_once(fd, into, size_bytes, offset) == (ssize_t)size_bytes;
    size_t got = fl_file_read_at(fd, into, size_bytes, offset);
    memset((char *)into + got, 0, size_bytes - got);
    return true;
}

fl_status fl_blocks_open(const fl_cache_folder *folder, fl_hash128 id, bool may_wait,
                         fl_blocks *out) {
    char path[FL_CACHE_PATH_BYTES];
    fl_blocks_path(folder, id, FL_BLOCKS_FILE, path);
    FL_TRY(open_file(path, may_wait, &out->fd));
    header found;
    fl_status status = FL_PENDING;
    if (read_at(out->fd, &found, sizeof found, 0, may_wait))
        status = is_intact(&found, id) ? FL_OK : FL_END;
    if (status == FL_OK) {
        out->edition = found.edition;
        out->data_fd = out->fd;
        out->data_offset = has_copy(&found) ? 0 : data_offset(found.edition.revision.size_bytes);
        memcpy(out->extension, found.extension, sizeof out->extension);
        if (has_copy(&found)) {
            fl_blocks_copy_path(folder, id, found.extension, path);
            status = open_file(path, may_wait, &out->data_fd);
        }
    }
    if (status != FL_OK)
        close(out->fd);
    return status;
}

void fl_blocks_close(fl_blocks *blocks) {
    if (blocks->data_fd != blocks->fd)
        close(blocks->data_fd);
    close(blocks->fd);
}

/* Puts the sums that the pages really have in `found`. */
static bool read_run(const fl_blocks *blocks, const fl_pages *pages, size_t from, size_t to,
                     bool may_wait, uint64_t *found) {
    uint64_t begin = (pages->first + from) * FL_PAGE_BYTES;
    uint64_t size_bytes =
        FL_MIN((to - from) * FL_PAGE_BYTES, blocks->edition.revision.size_bytes - begin);
    if (!pages->data) {
        posix_fadvise(blocks->data_fd, (off_t)(blocks->data_offset + begin), (off_t)size_bytes,
                      POSIX_FADV_WILLNEED);
        return true;
    }
    uint8_t *into = pages->data + from * FL_PAGE_BYTES;
    if (!read_at(blocks->data_fd, into, size_bytes, blocks->data_offset + begin, may_wait))
        return false;
    fl_blocks_sum(&blocks->edition, pages->first + from, (fl_bytes){into, size_bytes},
                  found + from);
    return true;
}

fl_status fl_blocks_read(const fl_blocks *blocks, fl_pages *pages, int tier, bool may_wait) {
    uint64_t sums[FL_BLOCK_PAGES], found[FL_BLOCK_PAGES] = {0};
    if (!read_at(blocks->fd, sums, pages->count * sizeof *sums, sum_offset(pages->first), may_wait))
        return FL_PENDING;
    for (size_t from = 0, to; from < pages->count; from = to + 1) {
        for (to = from; to < pages->count && sums[to] && pages->places[to] == FL_NETWORK;)
            to++;
        if (to > from && !read_run(blocks, pages, from, to, may_wait, found))
            return FL_PENDING;
        for (size_t i = from; i < to; i++) {
            if (!pages->data || found[i] == sums[i]) {
                pages->places[i] = (uint8_t)tier;
                pages->missing--;
            }
        }
    }
    return FL_OK;
}

/* Writing */

static uint64_t remove_file(const char *path) {
    struct stat info;
    return lstat(path, &info) == 0 && unlink(path) == 0 ? (uint64_t)info.st_blocks * 512 : 0;
}

uint64_t fl_blocks_remove(const fl_cache_folder *folder, fl_hash128 id, bool spares_copy) {
    char path[FL_CACHE_PATH_BYTES];
    uint64_t freed_bytes = 0;
    fl_blocks blocks;
    if (fl_blocks_open(folder, id, true, &blocks) == FL_OK) {
        bool is_copy = blocks.data_fd != blocks.fd;
        fl_blocks_close(&blocks);
        if (is_copy && spares_copy)
            return 0;
        fl_blocks_copy_path(folder, id, blocks.extension, path);
        freed_bytes = is_copy ? remove_file(path) : 0;
    }
    fl_blocks_path(folder, id, FL_BLOCKS_FILE, path);
    return freed_bytes + remove_file(path);
}

/* Opens a file that has this header, or none yet. */
static int open_for_writing(const fl_cache_folder *folder, const header *wanted, bool *has_header,
                            uint64_t *freed_bytes) {
    char path[FL_CACHE_PATH_BYTES];
    fl_blocks_path(folder, wanted->edition.id, FL_BLOCKS_FILE, path);
    *has_header = false;
    int fd = fl_cache_create(folder, path, O_EXCL);
    if (fd >= 0 || errno != EEXIST)
        return fd;
    fd = fl_cache_open(path, O_RDWR);
    if (fd >= 0) {
        header found;
        size_t got = fl_file_read_at(fd, &found, sizeof found, 0);
        *has_header = got == sizeof found && memcmp(&found, wanted, sizeof found) == 0;
        struct stat info;
        if (*has_header || (got == 0 && fstat(fd, &info) == 0 && S_ISREG(info.st_mode)))
            return fd;
        close(fd);
    }
    /* Somebody may have been given the path of a copy. */
    fl_blocks old;
    bool is_current = fl_blocks_open(folder, wanted->edition.id, true, &old) == FL_OK;
    if (is_current) {
        is_current = memcmp(&old.edition, &wanted->edition, sizeof old.edition) == 0;
        fl_blocks_close(&old);
    }
    if (is_current) {
        errno = EEXIST;
        return -1;
    }
    *freed_bytes += fl_blocks_remove(folder, wanted->edition.id, false);
    return fl_cache_create(folder, path, 0);
}

static bool close_written(int fd, bool is_written) {
    int os_error = errno;
    if (close(fd) != 0)
        return false;
    errno = os_error;
    return is_written;
}

uint64_t fl_blocks_cost(const fl_edition *edition, uint64_t size_bytes) {
    uint64_t object_bytes = edition->revision.size_bytes;
    if (size_bytes == object_bytes)
        return fl_round_up(data_offset(object_bytes) + size_bytes, FL_PAGE_BYTES);
    return fl_page_count(size_bytes) * (FL_PAGE_BYTES + sizeof(uint64_t));
}

bool fl_blocks_write(const fl_cache_folder *folder, const fl_edition *edition, uint64_t first_page,
                     fl_bytes data, uint64_t *freed_bytes) {
    header wanted = make_header(edition, NULL);
    uint64_t sums[FL_BLOCK_PAGES];
    size_t sums_bytes = fl_page_count(data.size) * sizeof *sums;
    fl_blocks_sum(edition, first_page, data, sums);
    bool has_header;
    int fd = open_for_writing(folder, &wanted, &has_header, freed_bytes);
    if (fd < 0)
        return false;
    struct iovec whole[3] = {
        {&wanted, sizeof wanted}, {sums, sums_bytes}, {(void *)data.data, data.size}};
    if (data.size == edition->revision.size_bytes &&
        writev(fd, whole, 3) == (ssize_t)(sizeof wanted + sums_bytes + data.size))
        return close_written(fd, true);
    uint64_t offset = data_offset(edition->revision.size_bytes) + first_page * FL_PAGE_BYTES;
    return close_written(fd, (has_header || fl_file_write_at(fd, &wanted, sizeof wanted, 0)) &&
                                 fl_file_write_at(fd, data.data, data.size, offset) &&
                                 fl_file_write_at(fd, sums, sums_bytes, sum_offset(first_page)));
}

bool fl_blocks_point_to_copy(const fl_cache_folder *folder, const fl_edition *edition,
                             const char *extension, const uint64_t *sums, uint64_t *freed_bytes) {
    char path[FL_CACHE_PATH_BYTES];
    fl_blocks_path(folder, edition->id, FL_BLOCKS_FILE, path);
    *freed_bytes += remove_file(path);
    int fd = fl_cache_create(folder, path, 0);
    if (fd < 0)
        return false;
    header wanted = make_header(edition, extension);
    size_t sums_bytes = fl_page_count(edition->revision.size_bytes) * sizeof *sums;
    return close_written(fd, fl_file_write_at(fd, &wanted, sizeof wanted, 0) &&
                                 fl_file_write_at(fd, sums, sums_bytes, sum_offset(0)));
}
