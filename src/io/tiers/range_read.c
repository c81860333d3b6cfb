#include "io/tiers/range_read.h"

#include "base/environment.h"
#include "base/interrupt.h"
#include "io/providers/repository.h"
#include "io/providers/uri.h"
#include "io/tiers/fill.h"
#include "local/file.h"

#include <inttypes.h>
#include <semaphore.h>
#include <string.h>
#include <time.h>

/* Reads that are this close together share a request. */
#define NEAR_BYTES (2 * FL_PAGE_BYTES)
/* A block that is read again after this long starts read-ahead again. */
#define RECENT_NS FL_NS_PER_SECOND

static uint64_t page_start(uint64_t offset) {
    return offset - offset % FL_PAGE_BYTES;
}

static uint64_t block_end(uint64_t offset) {
    return (offset / FL_BLOCK_BYTES + 1) * FL_BLOCK_BYTES;
}

/* ---- Under the cache's lock ---- */

struct fl_hold {
    fl_segment *segment;
    struct fl_hold *next;
};

static fl_status hold(fl_range_read *range, fl_segment *segment, fl_error *err) {
    struct fl_hold *added = fl_clone(&(struct fl_hold){segment, range->holds}, 1, sizeof *added);
    if (!added)
        return fl_fail_memory(err);
    range->holds = added;
    segment->holders++;
    return FL_OK;
}

/* It cancels the fills that only this read wanted. */
static void release_holds(fl_range_read *range) {
    for (struct fl_hold *first; (first = range->holds); fl_free(first)) {
        fl_segment *segment = first->segment;
        range->holds = first->next;
        if (segment->fill && segment->holders == 2 && !segment->is_ahead)
            fl_fill_cancel(range->cache, segment);
        fl_segments_release(&range->cache->segments, segment);
    }
}

/* FL_PENDING if the read has to wait for a fill. */
static fl_status park(fl_range_read *range) {
    struct fl_hold *each = range->holds;
    while (each && !each->segment->fill)
        each = each->next;
    if (!each)
        return FL_OK;
    fl_remote_cache_park(range->cache, &range->waiter, each->segment);
    if (range->waiter.task->group)
        fl_task_is_ending();
    return FL_PENDING;
}

/* Starts to fill the parts of a range that are not in memory, as far as there is room. */
static void fill_ahead(fl_remote_cache *cache, const char *uri, const fl_edition *edition,
                       uint64_t begin, uint64_t end) {
    end = FL_MIN(fl_round_up(end, FL_PAGE_BYTES), edition->revision.size_bytes);
    for (uint64_t offset = page_start(begin); offset < end;) {
        fl_surroundings found = fl_segments_find(&cache->segments, edition, offset);
        fl_segment *segment = found.at;
        fl_fill_spec spec = {
            uri, *edition, offset, FL_MIN(found.gap_end, end), .is_staged = true, .is_ahead = true};
        if (!segment && (!fl_segments_may_stage(&cache->segments, spec.end - spec.begin, false) ||
                         fl_fill_start(cache, &spec, &segment, NULL) != FL_OK))
            return;
        offset = segment->end;
    }
}

static void read_ahead(fl_range_read *range) {
    fl_remote_cache *cache = range->cache;
    uint64_t next = block_end(range->end - 1), block = fl_hash_add(range->edition.id.low, next);
    struct fl_recent *recent = &cache->recent[block % FL_COUNT(cache->recent)];
    int64_t now_ns = fl_wall_ns();
    if (recent->block != block || now_ns - recent->read_ns > RECENT_NS)
        fill_ahead(cache, range->extent.uri, &range->edition, next, next + FL_BLOCK_BYTES);
    *recent = (struct fl_recent){block, now_ns};
}

static bool has_memory_room(const fl_range_read *range) {
    return range->tiers->memory_bytes && !range->cache->segments.is_memory_full &&
           !range->is_transient;
}

/* Rounding a read out to whole pages costs nothing only if they will be kept. */
static bool will_be_kept(const fl_range_read *range) {
    for (int i = 0; i < range->tiers->count && range->edition.revision.tag; i++)
        if (!range->tiers->disks[i].is_full)
            return true;
    return has_memory_room(range);
}

/* Finds a segment for a byte that none has: a neighbour that can still grow, or a new one. */
static fl_status fill_gap(fl_range_read *range, uint64_t offset, fl_segment **out, fl_error *err) {
    fl_segments *segments = &range->cache->segments;
    bool is_wide =
        range->extent.is_sequential && fl_segments_may_stage(segments, FL_BLOCK_BYTES, true);
    fl_surroundings found = fl_segments_find(segments, &range->edition, offset);
    fl_fill_spec spec = {range->extent.uri,
                         range->edition,
                         found.gap_begin,
                         found.gap_end,
                         .is_staged = is_wide,
                         .is_transient = range->is_transient,
                         .may_hold_secret = range->may_hold_secret};
    if (is_wide)
        return fl_fill_start(range->cache, &spec, out, err);

    bool is_rounded = will_be_kept(range);
    spec.begin = FL_MAX(spec.begin, is_rounded ? page_start(offset) : offset);
    spec.end = FL_MIN(spec.end, is_rounded ? fl_round_up(range->end, FL_PAGE_BYTES) : range->end);
    bool follows = found.before && found.before->fill && spec.begin - found.gap_begin <= NEAR_BYTES;
    if (follows && fl_fill_is_open(found.before)) {
        (*out = found.before)->end = spec.end;
    } else if (found.after && fl_fill_is_open(found.after) &&
               found.gap_end - spec.end <= NEAR_BYTES) {
        (*out = found.after)->begin = spec.begin;
    } else {
        spec.is_delayed = follows;
        return fl_fill_start(range->cache, &spec, out, err);
    }
    return FL_OK;
}

/* Holds segments that cover the range. Unless `may_fill`, FL_END if they are not all there. */
static fl_status hold_segments(fl_range_read *range, bool may_fill, fl_error *err) {
    fl_status status = FL_OK;
    for (uint64_t offset = range->begin; offset < range->end && status == FL_OK;) {
        fl_segment *segment = fl_segments_find(&range->cache->segments, &range->edition, offset).at;
        if (!may_fill && (!segment || segment->fill))
            status = FL_END;
        else if (!segment)
            status = fill_gap(range, offset, &segment, err);
        if (status == FL_OK) {
            status = hold(range, segment, err);
            offset = segment->end;
        }
    }
    if (status != FL_OK)
        release_holds(range);
    return status;
}

static fl_status hold_lookup(fl_range_read *range, fl_error *err) {
    const fl_extent *extent = &range->extent;
    fl_segment *segment = fl_segments_find_lookup(&range->cache->segments, range->edition.id);
    if (!segment) {
        uint64_t offset = extent->size_bytes == FL_WHOLE_OBJECT ? 0 : extent->offset;
        uint64_t size_bytes = FL_MAX(FL_MIN(extent->size_bytes, FL_BLOCK_BYTES), 1);
        fl_fill_spec spec = {
            extent->uri,
            {range->edition.id, {0, 0}},
            page_start(offset),
            FL_MIN(fl_round_up(offset + size_bytes, FL_PAGE_BYTES), block_end(offset)),
            .is_lookup = true,
            .may_hold_secret = range->may_hold_secret,
            .is_in_memory = fl_remote_cache_has_byte(range->cache, range->edition.id, offset),
            .is_staged = (range->is_revision_check || extent->is_sequential) &&
                         fl_segments_may_stage(&range->cache->segments, FL_BLOCK_BYTES, true)};
        FL_TRY(fl_fill_start(range->cache, &spec, &segment, err));
    }
    return hold(range, segment, err);
}

static void report(fl_range_read *range, fl_io *account) {
    fl_io_add(&range->io, account);
    *account = (fl_io){0};
}

static fl_status fail_as(const fl_segment *segment, fl_error *err) {
    if (!segment->error)
        return fl_fail_memory(err);
    if (err)
        *err = *segment->error;
    return segment->status;
}

/* Asked under the lock before a read parks, so that fl_remote_cache_wake() cannot miss it. */
static fl_status check_stop(const fl_range_read *range, fl_error *err) {
    const fl_task *task = range->waiter.task;
    return task && *task->stop ? fl_fail(err, FL_ERR_INTERRUPTED, "the read was cancelled") : FL_OK;
}

/* The lookup stays held, so that its bytes are still there to be found. */
static fl_status take_lookup(fl_range_read *range, fl_error *err) {
    range->lookup = range->holds->segment;
    fl_free(range->holds);
    range->holds = NULL;
    report(range, &range->lookup->io);
    if (range->lookup->status != FL_OK)
        return fail_as(range->lookup, err);
    range->edition.revision = range->lookup->edition.revision;
    range->slowest = range->lookup->origin;
    return FL_OK;
}

static fl_status set_range(fl_range_read *range, fl_error *err) {
    const fl_extent *extent = &range->extent;
    uint64_t object_bytes = range->edition.revision.size_bytes;
    bool is_whole = extent->size_bytes == FL_WHOLE_OBJECT;
    range->has_revision = true;
    if (extent->revision.size_bytes && extent->revision.size_bytes != object_bytes)
        return fl_fail(err, FL_ERR_CHANGED, "the object has changed since it was indexed");
    if (object_bytes > FL_MAX_OBJECT_BYTES)
        return fl_fail(err, FL_ERR_LIMIT, "the object is larger than 256 TiB");
    if (range->is_revision_check)
        return FL_OK;
    range->begin = is_whole ? 0 : extent->offset;
    range->end = is_whole ? object_bytes : extent->offset + extent->size_bytes;
    if (range->end - range->begin > FL_MAX_EXTENT_BYTES)
        return fl_fail(err, FL_ERR_LIMIT,
                       "the object is larger than the limit of %" PRIu64 " bytes",
                       FL_MAX_EXTENT_BYTES);
    if (range->end > object_bytes)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "the object ends at byte %" PRIu64 " of %" PRIu64 "; was it changed?",
                       object_bytes, range->end);
    if (extent->is_sequential && range->end > range->begin)
        read_ahead(range);
    return FL_OK;
}

static fl_status find_revision(fl_range_read *range, bool may_wait, fl_error *err) {
    if (range->holds) {
        FL_TRY(take_lookup(range, err));
    } else if (range->extent.revision.tag) {
        range->edition.revision = range->extent.revision;
    } else if (range->is_revision_check ||
               !fl_remote_cache_recall(range->cache, range->edition.id, &range->edition.revision)) {
        if (!may_wait)
            return FL_PENDING;
        FL_TRY(hold_lookup(range, err));
        return park(range);
    }
    return set_range(range, err);
}

/* ---- These take the lock where they need it ---- */

static fl_status succeed(fl_range_read *range) {
    fl_lock(&range->cache->lock);
    fl_segments *segments = &range->cache->segments;
    for (struct fl_hold *each = range->holds; each; each = each->next) {
        fl_segment *segment = each->segment;
        report(range, &segment->io);
        if (segment->retention != FL_RESIDENT || segment->served_bytes == 0)
            range->slowest = FL_MAX(range->slowest, segment->origin);
        fl_segments_serve(segments, segment,
                          FL_MIN(segment->end, range->end) - FL_MAX(segment->begin, range->begin));
    }
    if (!range->holds && !range->is_transient)
        fl_segments_may_reside(segments, range->tiers->memory_bytes,
                               fl_read_id(range->edition.id, range->begin),
                               range->end - range->begin);
    release_holds(range);
    report(range, fl_remote_cache_unreported(range->cache, range->edition.id));
    fl_remote_cache_unlock(range->cache);
    ++*(range->slowest == FL_NETWORK ? &range->io.misses : &range->io.hits[range->slowest]);
    range->bytes = (fl_bytes){range->buffer, range->end - range->begin};
    return FL_OK;
}

/* It has room for whole pages, as only those can be checked. */
static fl_status make_buffer(fl_range_read *range, fl_error *err) {
    uint64_t end =
        FL_MIN(fl_round_up(range->end, FL_PAGE_BYTES), range->edition.revision.size_bytes);
    if (!range->buffer)
        range->buffer = fl_arena_alloc(range->arena, end - page_start(range->begin), 1);
    return range->buffer ? FL_OK : fl_fail_memory(err);
}

static fl_status gather(fl_range_read *range, fl_error *err) {
    FL_TRY(make_buffer(range, err));
    for (const struct fl_hold *each = range->holds; each; each = each->next) {
        const fl_segment *segment = each->segment;
        if (segment->status != FL_OK)
            return fail_as(segment, err);
        uint64_t begin = FL_MAX(segment->begin, range->begin),
                 end = FL_MIN(segment->end, range->end);
        memcpy(range->buffer + (begin - range->begin), segment->data + (begin - segment->begin),
               end - begin);
    }
    return succeed(range);
}

/* Reads straight from the first disk tier. FL_END or FL_PENDING if that will not do. */
static fl_status read_first_disk(fl_range_read *range, bool may_wait, fl_error *err) {
    if (!range->tiers->count || !range->edition.revision.tag)
        return FL_END;
    FL_TRY(make_buffer(range, err));
    uint64_t start = page_start(range->begin);
    for (uint64_t offset = start; offset < range->end; offset = block_end(offset)) {
        fl_pages pages;
        fl_pages_init(&pages, offset, FL_MIN(block_end(offset), range->end),
                      range->buffer + (offset - start));
        FL_TRY(fl_disk_tier_read(&range->tiers->disks[0], &range->edition, &pages, 1, may_wait));
        if (pages.missing)
            return FL_END;
    }
    /* The result is aligned as the arena's own are. */
    if (range->begin % 16)
        memmove(range->buffer, range->buffer + (range->begin - start), range->end - range->begin);
    else
        range->buffer += range->begin - start;
    range->slowest = FL_MAX(range->slowest, 1);
    return succeed(range);
}

static fl_status start(fl_range_read *range, bool may_wait, fl_error *err) {
    const fl_extent *extent = &range->extent;
    if (extent->size_bytes != FL_WHOLE_OBJECT &&
        (extent->offset > FL_MAX_OBJECT_BYTES || extent->size_bytes > FL_MAX_EXTENT_BYTES))
        return fl_fail(err, FL_ERR_LIMIT,
                       "a read of %" PRIu64 " bytes at byte %" PRIu64 " is past the limits",
                       extent->size_bytes, extent->offset);
    fl_remote_cache *cache = fl_remote_cache_get();
    if (!cache)
        return fl_fail_memory(err);
    /* The cache's keys depend on the account. This wait takes a thread, but comes only once for
     * each change of the settings. */
    fl_status status = fl_remote_find_account(extent->uri, err);
    FL_TRY(status == FL_PENDING && may_wait ? fl_remote_await_account(extent->uri, err) : status);
    FL_TRY(fl_task_group_start(&cache->group, err));
    range->edition.id = fl_remote_identity_of(extent->uri, extent->revision);
    range->cache = cache;
    return FL_OK;
}

static fl_status read_stored(fl_range_read *range, bool may_wait, fl_error *err) {
    if (!range->cache)
        FL_TRY(start(range, may_wait, err));
    fl_remote_cache *cache = range->cache;
    fl_lock(&cache->lock);
    if (!range->tiers) {
        range->tiers = cache->tiers;
        fl_ref(&range->tiers->refs);
    }
    fl_status status = check_stop(range, err);
    if (status == FL_OK && !range->has_revision)
        status = find_revision(range, may_wait, err);
    if (status == FL_OK)
        status = range->holds ? park(range) : hold_segments(range, false, err);
    bool is_for_memory = status == FL_END && has_memory_room(range);
    fl_remote_cache_unlock(cache);
    if (status == FL_OK && range->end == range->begin) {
        range->bytes = (fl_bytes){(const uint8_t *)"", 0};
        return FL_OK;
    }
    if (status != FL_END)
        return status == FL_OK ? gather(range, err) : status;

    status = is_for_memory ? FL_END : read_first_disk(range, may_wait, err);
    if (status != FL_END)
        return status;
    if (!may_wait)
        return FL_PENDING;
    fl_lock(&cache->lock);
    status = check_stop(range, err);
    if (status == FL_OK)
        status = hold_segments(range, true, err);
    if (status == FL_OK)
        status = park(range);
    fl_remote_cache_unlock(cache);
    return status == FL_OK ? gather(range, err) : status;
}

/* A listing describes the stored bytes, and does not say whether they have a Content-Encoding. */
static bool may_be_encoded(const fl_range_read *range) {
    if (range->extent.size_bytes != FL_WHOLE_OBJECT || !range->extent.revision.tag ||
        range->bytes.size < 3 || memcmp(range->bytes.data, "\x1f\x8b\x08", 3) != 0)
        return false;
    fl_uri uri = fl_uri_split(range->extent.uri);
    return uri.provider->list_query && !uri.provider->repository && !fl_uri_names_gzip(&uri);
}

/* FL_END unless another program's cache has the file, which then goes into no tier. */
static fl_status read_copy(fl_range_read *range, bool may_wait, fl_error *err) {
    char path[FL_LOCAL_PATH_BYTES];
    fl_revision revision = range->extent.revision;
    if (range->cache || range->is_revision_check ||
        !fl_repository_find_copy(range->extent.uri, &revision, path))
        return FL_END;
    range->edition.revision = revision;
    fl_extent local = {path, range->extent.offset, range->extent.size_bytes,
                       .is_sequential = range->extent.is_sequential};
    fl_status status = fl_file_store.read(&local, may_wait, range->arena, &range->bytes, NULL, err);
    if (status != FL_OK && status != FL_PENDING)
        fl_error_prefix(err, "its copy %s: ", path);
    return status;
}

/* Goes as far as it can without waiting for the network, and unless `may_wait`, for a disk.
 * FL_PENDING with `may_wait` means that the read is parked: its task will run, perhaps already, and
 * only that may touch it again. */
static fl_status advance(fl_range_read *range, bool may_wait, fl_error *err) {
    fl_status status = read_copy(range, may_wait, err);
    if (status != FL_END)
        return status;
    FL_TRY(read_stored(range, may_wait, err));
    if (!may_be_encoded(range))
        return FL_OK;
    /* It is read as if it had no revision, and cached beside the stored bytes. */
    range->edition.id.low = fl_hash_add(range->edition.id.low, range->extent.revision.tag);
    range->extent.revision = range->edition.revision = (fl_revision){0};
    range->has_revision = false;
    range->buffer = NULL;
    range->bytes = (fl_bytes){0};
    return read_stored(range, may_wait, err);
}

/* Not while it is parked. */
static void clean_up(fl_range_read *range) {
    if (range->holds || range->lookup) {
        fl_lock(&range->cache->lock);
        for (struct fl_hold *each = range->holds; each; each = each->next)
            report(range, &each->segment->io);
        release_holds(range);
        if (range->lookup)
            fl_segments_release(&range->cache->segments, range->lookup);
        fl_remote_cache_unlock(range->cache);
    }
    fl_tiers_release(range->tiers);
}

/* Stands in for the task of a thread that waits for its read. */
typedef struct sleeper {
    fl_task task; /* first, so that its address is this struct's */
    sem_t woken;
    atomic_bool is_stopped;
} sleeper;

static void wake(fl_task *task) {
    sem_post(&((sleeper *)task)->woken);
}

static fl_status sleep_until_woken(sleeper *self, fl_remote_cache *cache, fl_error *err) {
    for (fl_status status = FL_OK;;) {
        int64_t until_ns = fl_wall_ns() + FL_INTERRUPT_POLL_NS;
        struct timespec until = {until_ns / FL_NS_PER_SECOND, until_ns % FL_NS_PER_SECOND};
        if (sem_timedwait(&self->woken, &until) == 0)
            return status;
        if (status == FL_OK && (status = fl_check_interrupt(err)) != FL_OK) {
            self->is_stopped = true;
            fl_lock(&cache->lock);
            fl_remote_cache_wake(cache, NULL);
            fl_remote_cache_unlock(cache);
        }
    }
}

fl_status fl_range_read_run(fl_range_read *range, fl_error *err) {
    fl_environment(); /* so that the threads that download see the variables of now */
    sleeper self = {.task = {.run = wake, .stop = &self.is_stopped}};
    sem_init(&self.woken, 0, 0);
    range->waiter.task = &self.task;
    fl_status status;
    while ((status = advance(range, true, err)) == FL_PENDING)
        if ((status = sleep_until_woken(&self, range->cache, err)) != FL_OK)
            break;
    clean_up(range);
    range->waiter.task = NULL;
    sem_destroy(&self.woken);
    return status;
}

/* ---- The store ---- */

static void give_result(const fl_range_read *range, fl_bytes *out, fl_io *io) {
    if (io)
        fl_io_add(io, &range->io);
    *out = range->extent.gives_revision && range->bytes.data
               ? fl_revision_as_bytes(range->edition.revision, range->arena)
               : range->bytes;
}

static fl_status read_remote(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                             fl_io *io, fl_error *err) {
    fl_range_read range = {.extent = *extent, .arena = arena};
    fl_status status = may_wait ? fl_range_read_run(&range, err) : advance(&range, false, err);
    if (!may_wait)
        clean_up(&range);
    give_result(&range, out, io);
    return status;
}

static fl_status read_async(const fl_extent *extent, bool may_wait, fl_async *async,
                            fl_arena *arena, fl_bytes *out, fl_io *io, fl_error *err) {
    if (!async->read)
        async->read = fl_clone(&(fl_range_read){*extent, arena, .waiter.task = &async->task}, 1,
                               sizeof(fl_range_read));
    fl_range_read *range = async->read;
    fl_status status = range ? advance(range, may_wait, err) : fl_fail_memory(err);
    if (status == FL_PENDING || !range)
        return status;
    clean_up(range);
    give_result(range, out, io);
    fl_free(range);
    async->read = NULL;
    return status;
}

static fl_status stat_remote(const char *uri, fl_revision *out, fl_error *err) {
    fl_remote_cache *cache = fl_remote_cache_get();
    if (!cache)
        return fl_fail_memory(err);
    fl_remote_cache_refresh(cache);
    FL_TRY(fl_repository_stat(uri, out, err));
    fl_edition edition = {fl_remote_identity(uri), *out};
    fl_lock(&cache->lock);
    fl_remote_cache_remember(cache, &edition);
    fl_remote_cache_unlock(cache);
    return FL_OK;
}

static void prefetch_remote(const fl_extent *extent) {
    fl_range_read range = {.extent = *extent};
    fl_edition *edition = &range.edition;
    edition->revision = extent->revision;
    char path[FL_LOCAL_PATH_BYTES];
    if (fl_repository_find_copy(
            extent->uri, &(fl_revision){extent->revision.size_bytes, extent->revision.tag}, path) ||
        start(&range, false, NULL) != FL_OK)
        return;
    fl_lock(&range.cache->lock);
    if (edition->revision.tag ||
        fl_remote_cache_recall(range.cache, edition->id, &edition->revision))
        fill_ahead(range.cache, extent->uri, edition, extent->offset,
                   extent->offset + extent->size_bytes);
    fl_remote_cache_unlock(range.cache);
}

/* Under the lock. */
static void drop_read_ahead(fl_remote_cache *cache) {
    for (fl_segment *each = cache->segments.staged.oldest, *next; each; each = next) {
        next = each->newer;
        if (each->fill && each->holders == 1)
            fl_fill_cancel(cache, each);
    }
    fl_segments_drop(&cache->segments, &cache->segments.staged);
}

static void notify(fl_store_event event) {
    static atomic_int fetchers;
    bool was_last = event == FL_FETCHER_CLOSED && --fetchers == 0;
    fetchers += event == FL_FETCHER_OPENED;
    fl_remote_cache *cache = fl_remote_cache_peek();
    if (!cache)
        return;
    if (event == FL_FETCHER_OPENED)
        fl_remote_cache_refresh(cache);
    fl_lock(&cache->lock);
    if (event == FL_FETCHER_STOPPED)
        fl_remote_cache_wake(cache, NULL);
    if (was_last) /* read-ahead belongs to no loader */
        drop_read_ahead(cache);
    fl_remote_cache_unlock(cache);
}

const fl_store_ops fl_remote_store = {read_remote, stat_remote, prefetch_remote, read_async,
                                      notify};
