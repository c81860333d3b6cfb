#include "io/tiers/fill.h"

#include "base/error.h"
#include "io/providers/remote.h"
#include "io/providers/uri.h"

#include <inttypes.h>
#include <string.h>

#define DELAY_NS FL_NS_PER_MS
/* Claims are tried again on these ticks, so that one wake-up serves many fills. */
#define TICK_NS (4 * FL_NS_PER_MS)
#define LONGEST_PAUSE_NS (48 * FL_NS_PER_MS)
/* How long to wait for another process's download, and how much longer for each page. */
#define CLAIM_TIMEOUT_NS (5 * FL_NS_PER_SECOND)
#define CLAIM_TIMEOUT_PER_PAGE_NS (20 * FL_NS_PER_MS)

enum {
    /* Fewer pages than this are cheaper to download again than to cut a request around. */
    SMALLEST_HOLE_PAGES = 3
};

typedef struct request {
    fl_transfer transfer; /* first, so that its address is this struct's */
    struct fl_fill *fill;
} request;

typedef struct fl_fill {
    fl_task task; /* likewise */
    fl_task cancel_task;
    fl_refs refs; /* one for each of those tasks */
    fl_remote_cache *cache;
    fl_tiers *tiers;
    fl_segment *segment;
    fl_fill_spec spec;

    bool has_begun; /* under the cache's lock */
    atomic_bool is_cancelled, is_sent;
    atomic_size_t unfinished;
    request *requests;
    size_t request_count;

    int64_t waiting_since_ns;
    unsigned claims; /* a bit for each disk */
    fl_pages pages;
    char uri[];
} fl_fill;

/* Without a tag, nothing would tell a later process that the object has changed. */
static int disk_count(const fl_fill *fill) {
    return fill->spec.is_lookup || fill->spec.edition.revision.tag ? fill->tiers->count : 0;
}

/* Claims, which keep other processes from downloading the same pages */

static void unclaim(fl_fill *fill) {
    for (int i = 0; i < fill->tiers->count; i++)
        if (fill->claims >> i & 1)
            fl_disk_tier_unclaim(&fill->tiers->disks[i], fill->spec.edition.id, fill->pages.first,
                                 fill->pages.count);
    fill->claims = 0;
}

/* All or none, so nobody holds one claim while waiting for another. A disk that will not take the
 * pages is no reason to wait. */
static bool claim(fl_fill *fill) {
    int64_t timeout_ns = CLAIM_TIMEOUT_NS + CLAIM_TIMEOUT_PER_PAGE_NS * (int64_t)fill->pages.count;
    bool force = fill->waiting_since_ns && fl_now_ns() - fill->waiting_since_ns > timeout_ns;
    for (int i = 0; i < disk_count(fill) && !fill->spec.is_transient; i++) {
        fl_disk_tier *disk = &fill->tiers->disks[i];
        if (disk->is_full)
            continue;
        if (!fl_disk_tier_claim(disk, fill->spec.edition.id, fill->pages.first, fill->pages.count,
                                force)) {
            unclaim(fill);
            return false;
        }
        fill->claims |= 1U << i;
    }
    return true;
}

static void try_later(fl_fill *fill) {
    int64_t now_ns = fl_now_ns();
    if (!fill->waiting_since_ns)
        fill->waiting_since_ns = now_ns;
    int64_t pause_ns = FL_MIN((now_ns - fill->waiting_since_ns) / 2, LONGEST_PAUSE_NS);
    fill->task.due_ns = ((now_ns + pause_ns) / TICK_NS + 1) * TICK_NS;
    fl_task_is_ending();
    fl_task_submit(&fill->task);
}

/* Completion */

static void release(fl_fill *fill) {
    if (!fl_unref(&fill->refs))
        return;
    for (size_t i = 0; i < fill->request_count; i++)
        fl_free(fill->requests[i].transfer.data);
    fl_free(fill->requests);
    fl_tiers_release(fill->tiers);
    fl_free(fill);
}

/* Gives each disk the pages that came from a slower place. True if the first has them all. */
static bool store(fl_fill *fill) {
    const fl_fill_spec *spec = &fill->spec;
    const fl_pages *pages = &fill->pages;
    if (spec->may_hold_secret &&
        fl_may_hold_secret((fl_slice){(const char *)fill->segment->data, spec->end - spec->begin}))
        return false;
    bool is_on_first_disk = false, is_kept = false;
    for (int i = 0; i < disk_count(fill); i++) {
        bool has_all = true;
        for (size_t from = 0, to; from < pages->count; from = to + 1) {
            for (to = from; to < pages->count && pages->places[to] > i + 1;)
                to++;
            if (to == from)
                continue;
            uint64_t begin = FL_MAX((pages->first + from) * FL_PAGE_BYTES, spec->begin);
            uint64_t end = FL_MIN((pages->first + to) * FL_PAGE_BYTES, spec->end);
            fl_bytes data = {fill->segment->data + (begin - spec->begin), end - begin};
            if (spec->is_transient ||
                !fl_disk_tier_store(&fill->tiers->disks[i], &spec->edition, begin, data))
                has_all = false;
        }
        is_on_first_disk = i ? is_on_first_disk : has_all;
        is_kept = is_kept || has_all;
    }
    if (!is_kept && !spec->is_transient)
        fill->tiers->unkept_bytes += spec->end - spec->begin;
    return is_on_first_disk;
}

/* Under the lock. A segment that was a lookup is added again, now under its revision. */
static void retain_segment(fl_fill *fill, bool is_on_first_disk) {
    fl_segments *segments = &fill->cache->segments;
    fl_segment *segment = fill->segment;
    const fl_fill_spec *spec = &fill->spec;
    if (segment->block == FL_LOOKUP) {
        fl_segments_hide(segments, segment);
        fl_remote_cache_remember(fill->cache, &spec->edition);
        segment->edition = spec->edition;
        segment->block = spec->begin / FL_BLOCK_BYTES;
        segment->end = spec->end;
        if (spec->end > spec->begin)
            fl_segments_add(segments, segment);
    }
    if (!segment->is_findable)
        return;
    fl_retention retention = spec->is_staged && !is_on_first_disk ? FL_STAGED : FL_NOT_KEPT;
    if (!spec->is_transient &&
        fl_segments_may_reside(segments, fill->cache->tiers->memory_bytes,
                               fl_read_id(spec->edition.id, spec->begin), spec->end - spec->begin))
        retention = FL_RESIDENT;
    fl_segments_keep(segments, segment, retention);
}

/* `error` is NULL after a success. This releases the fill. */
static void complete(fl_fill *fill, const fl_error *error) {
    fl_remote_cache *cache = fill->cache;
    fl_segment *segment = fill->segment;
    bool is_on_first_disk = !error && store(fill);
    unclaim(fill);
    if (error) {
        segment->error = fl_clone(error, 1, sizeof *error);
        segment->status = segment->error ? error->status : FL_ERR_MEMORY;
    }
    for (size_t i = 0; i < fill->pages.count; i++)
        segment->origin = FL_MAX(segment->origin, fill->pages.places[i]);

    fl_lock(&cache->lock);
    segment->fill = NULL;
    if (error)
        fl_segments_hide(&cache->segments, segment);
    else
        retain_segment(fill, is_on_first_disk);
    if (segment->status == FL_ERR_CHANGED)
        fl_remote_cache_forget(cache, segment->edition.id);
    fl_io *account = segment->holders > 1 ? &segment->io
                                          : fl_remote_cache_unreported(cache, segment->edition.id);
    for (size_t i = 0; i < fill->request_count; i++) {
        const fl_io *io = &fill->requests[i].transfer.io;
        account->requests += io->requests;
        account->retries += io->retries;
        account->downloaded_bytes += io->downloaded_bytes;
        fill->tiers->downloaded_bytes += (uint64_t)io->downloaded_bytes;
    }
    fl_remote_cache_wake(cache, segment);
    fl_segments_release(&cache->segments, segment);
    fl_task_is_ending();
    fl_remote_cache_unlock(cache);
    release(fill);
}

static void complete_with(fl_fill *fill, fl_status status) {
    fl_error error;
    fl_error_set(&error, status, 0,
                 status == FL_ERR_MEMORY ? "out of memory" : "the read was cancelled");
    complete(fill, &error);
}

/* The network */

static fl_status take_reply(fl_fill *fill, fl_transfer *transfer) {
    fl_fill_spec *spec = &fill->spec;
    fl_segment *segment = fill->segment;
    FL_TRY(transfer->status);
    uint64_t offset = transfer->extent.offset, size_bytes = transfer->extent.size_bytes;
    if (spec->is_lookup) {
        uint64_t object_bytes = transfer->revision.size_bytes;
        size_bytes = FL_MIN(size_bytes, object_bytes - FL_MIN(object_bytes, offset));
        spec->is_lookup = false;
        spec->edition.revision = transfer->revision;
        spec->end = spec->begin + size_bytes;
    }
    if (spec->edition.revision.size_bytes > FL_MAX_OBJECT_BYTES)
        return fl_fail(&transfer->error, FL_ERR_LIMIT, "the object is larger than 256 TiB");
    if (transfer->size_bytes != size_bytes)
        return fl_fail(&transfer->error, FL_ERR_STORAGE,
                       "the server sent %zu bytes where %" PRIu64 " were due", transfer->size_bytes,
                       size_bytes);
    if (segment->memory) {
        memcpy(segment->memory + (offset - fill->pages.first * FL_PAGE_BYTES), transfer->data,
               size_bytes);
    } else {
        segment->data = segment->memory = transfer->data;
        transfer->data = NULL;
    }
    return FL_OK;
}

static void finish(fl_task *task) {
    fl_fill *fill = (fl_fill *)task;
    bool was_lookup = fill->spec.is_lookup;
    const fl_error *error = NULL;
    for (size_t i = 0; i < fill->request_count && !error; i++)
        if (take_reply(fill, &fill->requests[i].transfer) != FL_OK)
            error = &fill->requests[i].transfer.error;
    /* If the account has changed meanwhile, these may be another account's bytes. */
    if (fl_remote_identity(fill->uri).high != fill->spec.edition.id.high)
        fill->spec.is_transient = true;
    if (was_lookup) {
        /* The claims are on the pages that were asked for, so the run keeps its length. */
        size_t count = fl_page_count(fill->spec.end - fill->spec.begin);
        memset(fill->pages.places + count, 0, fill->pages.count - count);
    }
    complete(fill, error);
}

static void end_request(fl_fill *fill) {
    if (--fill->unfinished == 0) {
        fill->task.run = finish;
        fl_task_submit(&fill->task);
    }
}

static void cancel_requests(fl_fill *fill) {
    for (size_t i = 0; i < fill->request_count; i++)
        fl_remote_cancel(&fill->requests[i].transfer);
}

static void run_cancel(fl_task *task) {
    fl_fill *fill = (void *)((char *)task - offsetof(fl_fill, cancel_task));
    cancel_requests(fill);
    release(fill);
}

static void on_transferred(fl_transfer *transfer) {
    end_request(((request *)transfer)->fill);
}

/* Finds the next run of missing pages that starts at or after *from. */
static bool next_run(const fl_pages *pages, size_t *from, size_t *to) {
    while (*from < pages->count && pages->places[*from] != FL_NETWORK)
        ++*from;
    *to = *from;
    for (size_t i = *from; i < pages->count && i < *to + SMALLEST_HOLE_PAGES; i++)
        if (pages->places[i] == FL_NETWORK)
            *to = i + 1;
    return *to > *from;
}

static void download(fl_fill *fill) {
    const fl_fill_spec *spec = &fill->spec;
    size_t count = 0;
    for (size_t from = 0, to; next_run(&fill->pages, &from, &to); from = to)
        count++;
    request *each = fill->requests = fl_alloc_zeroed(count, sizeof *each);
    if (!each) {
        complete_with(fill, FL_ERR_MEMORY);
        return;
    }
    fill->request_count = count;
    fill->unfinished = count + 1;
    for (size_t from = 0, to; next_run(&fill->pages, &from, &to); from = to, each++) {
        uint64_t begin = FL_MAX((fill->pages.first + from) * FL_PAGE_BYTES, spec->begin);
        uint64_t end = FL_MIN((fill->pages.first + to) * FL_PAGE_BYTES, spec->end);
        each->fill = fill;
        each->transfer.extent = (fl_extent){fill->uri, begin, end - begin, spec->edition.revision,
                                            .is_sequential = false};
        each->transfer.done = on_transferred;
        fl_status status = fl_remote_submit(&each->transfer, &each->transfer.error);
        if (status != FL_OK) {
            each->transfer.status = status;
            fill->unfinished--;
        }
    }
    /* fl_fill_cancel() does these two in the other order, so at least one of them cancels. */
    fill->is_sent = true;
    if (fill->is_cancelled)
        cancel_requests(fill);
    fl_task_is_ending();
    end_request(fill);
}

/* The disk tiers */

static void search(fl_fill *fill, int count) {
    for (int i = 0; i < count && fill->pages.missing; i++)
        fl_disk_tier_read(&fill->tiers->disks[i], &fill->spec.edition, &fill->pages, i + 1, true);
}

static bool is_on_disk(fl_fill *fill) {
    for (int i = 0; i < fill->tiers->count; i++)
        if (fl_disk_tier_has(&fill->tiers->disks[i], fill->spec.edition.id))
            return true;
    return false;
}

static void run_lookup(fl_fill *fill) {
    if (!claim(fill)) {
        try_later(fill);
        return;
    }
    if (fill->spec.is_in_memory || is_on_disk(fill)) {
        unclaim(fill);
        fill->spec.end = fill->spec.begin;
    }
    download(fill);
}

/* Read-ahead has nothing to do for what the first disk tier has, unless a reader has come since. */
static bool is_needless(fl_fill *fill) {
    if (!fill->spec.is_ahead || !disk_count(fill))
        return false;
    search(fill, 1);
    fl_lock(&fill->cache->lock);
    bool is_unwanted = !fill->pages.missing && fill->segment->holders == 1;
    if (is_unwanted)
        fl_segments_hide(&fill->cache->segments, fill->segment);
    fl_remote_cache_unlock(fill->cache);
    return is_unwanted;
}

static void run_fill(fl_task *task) {
    fl_fill *fill = (fl_fill *)task;
    fl_segment *segment = fill->segment;
    fl_fill_spec *spec = &fill->spec;
    fl_lock(&fill->cache->lock);
    bool is_first_try = !fill->has_begun;
    fill->has_begun = true;
    spec->begin = segment->begin;
    spec->end = segment->end;
    fl_remote_cache_unlock(fill->cache);
    if (is_first_try)
        fl_pages_init(&fill->pages, spec->begin, spec->end, NULL);
    if (fill->is_cancelled || (is_first_try && is_needless(fill))) {
        complete_with(fill, FL_ERR_INTERRUPTED);
        return;
    }
    if (spec->is_lookup) {
        run_lookup(fill);
        return;
    }
    if (is_first_try) {
        segment->memory = fl_alloc(fill->pages.count, FL_PAGE_BYTES);
        if (!segment->memory) {
            complete_with(fill, FL_ERR_MEMORY);
            return;
        }
        segment->data = segment->memory + spec->begin % FL_PAGE_BYTES;
        fl_pages_init(&fill->pages, spec->begin, spec->end, segment->memory);
        search(fill, disk_count(fill));
    }
    if (fill->pages.missing && !claim(fill)) {
        try_later(fill);
        return;
    }
    /* Whoever had the claim before has stored the pages. */
    if (fill->claims || !is_first_try)
        search(fill, disk_count(fill));
    if (!fill->pages.missing) {
        complete(fill, NULL);
        return;
    }
    if (fill->pages.missing == fill->pages.count) { /* the reply's own buffer will do */
        fl_free(segment->memory);
        segment->memory = NULL;
    }
    download(fill);
}

fl_status fl_fill_start(fl_remote_cache *cache, const fl_fill_spec *spec, fl_segment **out,
                        fl_error *err) {
    size_t uri_bytes = strlen(spec->uri) + 1;
    fl_fill *fill = fl_alloc_zeroed(1, sizeof *fill + uri_bytes);
    fl_segment *segment = fill ? fl_alloc(1, sizeof *segment) : NULL;
    if (!segment) {
        fl_free(fill);
        return fl_fail_memory(err);
    }
    *segment = (fl_segment){.edition = spec->edition,
                            .block = spec->is_lookup ? FL_LOOKUP : spec->begin / FL_BLOCK_BYTES,
                            .begin = spec->begin,
                            .end = spec->end,
                            .holders = 1,
                            .is_ahead = spec->is_ahead,
                            .fill = fill};
    fl_segments_add(&cache->segments, segment);
    fl_segments_keep(&cache->segments, segment, spec->is_staged ? FL_STAGED : FL_NOT_KEPT);
    fill->task =
        (fl_task){run_fill, &cache->group, .due_ns = spec->is_delayed ? fl_now_ns() + DELAY_NS : 0};
    fill->refs = 1;
    fill->cache = cache;
    fill->tiers = cache->tiers;
    fl_ref(&fill->tiers->refs);
    fill->segment = segment;
    fill->spec = *spec;
    fill->spec.uri = memcpy(fill->uri, spec->uri, uri_bytes);
    fl_task_queue_push(&cache->deferred, &fill->task);
    *out = segment;
    return FL_OK;
}

bool fl_fill_is_open(const fl_segment *segment) {
    return segment->fill && !segment->fill->has_begun && !segment->retention;
}

void fl_fill_cancel(fl_remote_cache *cache, fl_segment *segment) {
    fl_fill *fill = segment->fill;
    fl_segments_hide(&cache->segments, segment);
    if (atomic_exchange(&fill->is_cancelled, true) || !fill->is_sent)
        return;
    fl_ref(&fill->refs);
    fill->cancel_task = (fl_task){.run = run_cancel, .group = &cache->group};
    fl_task_queue_push(&cache->deferred, &fill->cancel_task);
}
