#include "io/tiers/load.h"

#include "base/error.h"
#include "io/providers/remote.h"
#include "io/providers/uri.h"

#include <inttypes.h>
#include <string.h>

#define LINGER_NS FL_NS_PER_MS
/* Claims are tried again on these ticks, so that one thread's waking serves many. */
#define TICK_NS (4 * FL_NS_PER_MS)
#define LONGEST_PAUSE_NS (48 * FL_NS_PER_MS)
/* How long another process's download is waited for, and for each page of it. */
#define PATIENCE_NS (5 * FL_NS_PER_SECOND)
#define PATIENCE_PER_PAGE_NS (20 * FL_NS_PER_MS)

enum {
    /* Fewer pages than this are cheaper to download again than to cut a request around. */
    SMALLEST_HOLE_PAGES = 3
};

typedef struct request {
    fl_transfer transfer; /* first, so that it leads back here */
    struct fl_load *load;
    bool is_submitted;
} request;

typedef struct fl_load {
    fl_task task; /* first too */
    fl_depot *depot;
    fl_tiers *tiers;
    fl_piece *piece;
    fl_order_slip slip;

    /* Under the depot's lock. */
    bool has_begun, is_cancelled;
    size_t unfinished;
    request *requests;
    size_t request_count;

    int64_t waiting_since_ns;
    unsigned claims; /* a bit for each disk */
    fl_pages pages;
    char uri[];
} fl_load;

void fl_waiter_wake(fl_depot *depot, fl_waiter *waiter) {
    if (waiter->task)
        fl_tasks_post(&depot->tasks, waiter->task);
    else
        pthread_cond_signal(waiter->landed);
}

/* Without a tag, nothing would tell a later process that the object has changed. */
static int shelf_count(const fl_load *load) {
    return load->slip.is_probe || load->slip.edition.revision.tag ? load->tiers->count : 0;
}

/* Claims */

static void unclaim(fl_load *load) {
    for (int i = 0; i < load->tiers->count; i++)
        if (load->claims >> i & 1)
            fl_disk_tier_unclaim(&load->tiers->disks[i], load->slip.edition.id, load->pages.first,
                                 load->pages.count);
    load->claims = 0;
}

/* All or none, so nobody holds one claim while waiting for another. A disk that will not take the
 * pages is no reason to wait. */
static bool claim(fl_load *load) {
    int64_t patience_ns = PATIENCE_NS + PATIENCE_PER_PAGE_NS * (int64_t)load->pages.count;
    bool force = load->waiting_since_ns && fl_now_ns() - load->waiting_since_ns > patience_ns;
    for (int i = 0; i < shelf_count(load) && !load->slip.is_transient; i++) {
        fl_disk_tier *disk = &load->tiers->disks[i];
        if (disk->is_full)
            continue;
        if (!fl_disk_tier_claim(disk, load->slip.edition.id, load->pages.first, load->pages.count,
                                force)) {
            unclaim(load);
            return false;
        }
        load->claims |= 1U << i;
    }
    return true;
}

static void try_later(fl_load *load) {
    int64_t now_ns = fl_now_ns();
    if (!load->waiting_since_ns)
        load->waiting_since_ns = now_ns;
    int64_t pause_ns = FL_MIN((now_ns - load->waiting_since_ns) / 2, LONGEST_PAUSE_NS);
    fl_lock(&load->depot->lock);
    fl_tasks_post_at(&load->depot->tasks, &load->task,
                     ((now_ns + pause_ns) / TICK_NS + 1) * TICK_NS);
    fl_unlock(&load->depot->lock);
}

/* Landing */

/* Gives each disk the pages that came from a slower place. True if the first has them all. */
static bool store(fl_load *load) {
    const fl_order_slip *slip = &load->slip;
    const fl_pages *pages = &load->pages;
    if (slip->is_discreet &&
        fl_may_hold_secret((fl_slice){(const char *)load->piece->data, slip->end - slip->begin}))
        return false;
    bool is_near = false, is_kept = false;
    for (int i = 0; i < shelf_count(load); i++) {
        bool has_all = true;
        for (size_t from = 0, to; from < pages->count; from = to + 1) {
            for (to = from; to < pages->count && pages->places[to] > i + 1;)
                to++;
            if (to == from)
                continue;
            uint64_t begin = FL_MAX((pages->first + from) * FL_PAGE_BYTES, slip->begin);
            uint64_t end = FL_MIN((pages->first + to) * FL_PAGE_BYTES, slip->end);
            fl_bytes data = {load->piece->data + (begin - slip->begin), end - begin};
            if (slip->is_transient ||
                !fl_disk_tier_store(&load->tiers->disks[i], &slip->edition, begin, data))
                has_all = false;
        }
        is_near = i ? is_near : has_all;
        is_kept = is_kept || has_all;
    }
    if (!is_kept && !slip->is_transient)
        load->tiers->unkept_bytes += slip->end - slip->begin;
    return is_near;
}

/* Under the lock. A piece that was a probe is filed again, now under its revision. */
static void file_piece(fl_load *load, bool is_near) {
    fl_pieces *pieces = &load->depot->pieces;
    fl_piece *piece = load->piece;
    const fl_order_slip *slip = &load->slip;
    if (piece->block == FL_PROBE) {
        fl_pieces_hide(pieces, piece);
        fl_depot_remember(load->depot, &slip->edition);
        piece->edition = slip->edition;
        piece->block = slip->begin / FL_BLOCK_BYTES;
        piece->end = slip->end;
        if (slip->end > slip->begin)
            fl_pieces_add(pieces, piece);
    }
    if (!piece->is_findable)
        return;
    fl_keeping keeping = slip->is_staged && !is_near ? FL_STAGED : FL_NOT_KEPT;
    if (!slip->is_transient &&
        fl_pieces_may_reside(pieces, load->depot->tiers->memory_bytes,
                             fl_read_id(slip->edition.id, slip->begin), slip->end - slip->begin))
        keeping = FL_RESIDENT;
    fl_pieces_keep(pieces, piece, keeping);
}

/* `error` is NULL after a success. This frees the load. */
static void land(fl_load *load, const fl_error *error) {
    fl_depot *depot = load->depot;
    fl_piece *piece = load->piece;
    bool is_near = !error && store(load);
    unclaim(load);
    if (error) {
        piece->error = fl_clone(error, 1, sizeof *error);
        piece->status = piece->error ? error->status : FL_ERR_MEMORY;
    }
    for (size_t i = 0; i < load->pages.count; i++)
        piece->origin = FL_MAX(piece->origin, load->pages.places[i]);

    fl_lock(&depot->lock);
    piece->load = NULL;
    if (error)
        fl_pieces_hide(&depot->pieces, piece);
    else
        file_piece(load, is_near);
    if (piece->status == FL_ERR_CHANGED)
        fl_depot_forget(depot, piece->edition.id);
    fl_io *account = piece->waiting ? &piece->io : fl_depot_unreported(depot, piece->edition.id);
    for (size_t i = 0; i < load->request_count; i++) {
        const fl_io *io = &load->requests[i].transfer.io;
        account->requests += io->requests;
        account->retries += io->retries;
        account->downloaded_bytes += io->downloaded_bytes;
        load->tiers->downloaded_bytes += (uint64_t)io->downloaded_bytes;
    }
    for (struct fl_hold *hold = piece->waiting; hold; hold = hold->next)
        if (--hold->waiter->waiting == 0)
            fl_waiter_wake(depot, hold->waiter);
    piece->waiting = NULL;
    fl_pieces_let_go(&depot->pieces, piece);
    fl_unlock(&depot->lock);

    for (size_t i = 0; i < load->request_count; i++)
        fl_free(load->requests[i].transfer.data);
    fl_free(load->requests);
    fl_tiers_release(load->tiers);
    fl_free(load);
}

static void land_failure(fl_load *load, fl_status status) {
    fl_error error;
    fl_error_set(&error, status, 0,
                 status == FL_ERR_MEMORY ? "out of memory" : "the read was cancelled");
    land(load, &error);
}

/* The network */

static fl_status take_reply(fl_load *load, fl_transfer *transfer) {
    fl_order_slip *slip = &load->slip;
    fl_piece *piece = load->piece;
    FL_TRY(transfer->status);
    uint64_t offset = transfer->extent.offset, size_bytes = transfer->extent.size_bytes;
    if (slip->is_probe) {
        uint64_t object_bytes = transfer->revision.size_bytes;
        size_bytes = FL_MIN(size_bytes, object_bytes - FL_MIN(object_bytes, offset));
        slip->is_probe = false;
        slip->edition.revision = transfer->revision;
        slip->end = slip->begin + size_bytes;
    }
    if (slip->edition.revision.size_bytes > FL_MAX_OBJECT_BYTES)
        return fl_fail(&transfer->error, FL_ERR_LIMIT, "the object is larger than 256 TiB");
    if (transfer->size_bytes != size_bytes)
        return fl_fail(&transfer->error, FL_ERR_STORAGE,
                       "the server sent %zu bytes where %" PRIu64 " were due", transfer->size_bytes,
                       size_bytes);
    if (piece->memory) {
        memcpy(piece->memory + (offset - load->pages.first * FL_PAGE_BYTES), transfer->data,
               size_bytes);
    } else {
        piece->data = piece->memory = transfer->data;
        transfer->data = NULL;
    }
    return FL_OK;
}

static void finish(fl_task *task) {
    fl_load *load = (fl_load *)task;
    bool was_probe = load->slip.is_probe;
    const fl_error *error = NULL;
    for (size_t i = 0; i < load->request_count && !error; i++)
        if (take_reply(load, &load->requests[i].transfer) != FL_OK)
            error = &load->requests[i].transfer.error;
    /* If the account has changed meanwhile, these may be another account's bytes. */
    if (fl_remote_identity(load->uri).high != load->slip.edition.id.high)
        load->slip.is_transient = true;
    if (was_probe) {
        /* The claims are on the pages that were asked for, so the run keeps its length. */
        size_t count = fl_page_count(load->slip.end - load->slip.begin);
        memset(load->pages.places + count, 0, load->pages.count - count);
    }
    land(load, error);
}

static void end_request(fl_load *load) {
    fl_lock(&load->depot->lock);
    if (--load->unfinished == 0) {
        load->task.run = finish;
        fl_tasks_post(&load->depot->tasks, &load->task);
    }
    fl_unlock(&load->depot->lock);
}

static void on_transferred(fl_transfer *transfer) {
    end_request(((request *)transfer)->load);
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

static void download(fl_load *load) {
    const fl_order_slip *slip = &load->slip;
    size_t count = 0;
    for (size_t from = 0, to; next_run(&load->pages, &from, &to); from = to)
        count++;
    request *requests = fl_alloc_zeroed(count, sizeof *requests);
    if (!requests) {
        land_failure(load, FL_ERR_MEMORY);
        return;
    }
    fl_lock(&load->depot->lock);
    load->requests = requests;
    load->request_count = count;
    load->unfinished = count + 1;
    fl_unlock(&load->depot->lock);

    request *each = requests;
    for (size_t from = 0, to; next_run(&load->pages, &from, &to); from = to, each++) {
        uint64_t begin = FL_MAX((load->pages.first + from) * FL_PAGE_BYTES, slip->begin);
        uint64_t end = FL_MIN((load->pages.first + to) * FL_PAGE_BYTES, slip->end);
        each->load = load;
        each->transfer.extent =
            (fl_extent){load->uri, begin, end - begin, slip->edition.revision, false};
        each->transfer.done = on_transferred;
        fl_status status = fl_remote_submit(&each->transfer, &each->transfer.error);
        fl_lock(&load->depot->lock);
        each->is_submitted = status == FL_OK;
        if (!each->is_submitted) {
            each->transfer.status = status;
            load->unfinished--;
        } else if (load->is_cancelled) {
            fl_remote_cancel(&each->transfer);
        }
        fl_unlock(&load->depot->lock);
    }
    end_request(load);
}

/* The folders */

static void search(fl_load *load, int disk_count) {
    for (int i = 0; i < disk_count && load->pages.missing; i++)
        fl_disk_tier_read(&load->tiers->disks[i], &load->slip.edition, &load->pages, i + 1, true);
}

static bool is_on_a_shelf(fl_load *load) {
    for (int i = 0; i < load->tiers->count; i++)
        if (fl_disk_tier_has(&load->tiers->disks[i], load->slip.edition.id))
            return true;
    return false;
}

static void run_probe(fl_load *load) {
    if (!claim(load)) {
        try_later(load);
        return;
    }
    if (load->slip.is_in_memory || is_on_a_shelf(load)) {
        unclaim(load);
        load->slip.end = load->slip.begin;
    }
    download(load);
}

/* Read-ahead has nothing to do for what the first folder has, unless a reader has come since. */
static bool is_needless(fl_load *load) {
    if (!load->slip.is_ahead || load->slip.is_probe || !shelf_count(load))
        return false;
    search(load, 1);
    fl_lock(&load->depot->lock);
    bool is_unwanted = !load->pages.missing && !load->piece->waiting;
    if (is_unwanted)
        fl_pieces_hide(&load->depot->pieces, load->piece);
    fl_unlock(&load->depot->lock);
    return is_unwanted;
}

static void run_load(fl_task *task) {
    fl_load *load = (fl_load *)task;
    fl_piece *piece = load->piece;
    fl_order_slip *slip = &load->slip;
    fl_lock(&load->depot->lock);
    bool is_first_try = !load->has_begun, is_cancelled = load->is_cancelled;
    load->has_begun = true;
    slip->begin = piece->begin;
    slip->end = piece->end;
    fl_unlock(&load->depot->lock);
    if (is_first_try)
        fl_pages_init(&load->pages, slip->begin, slip->end, NULL);
    if (is_cancelled || (is_first_try && is_needless(load))) {
        land_failure(load, FL_ERR_INTERRUPTED);
        return;
    }
    if (slip->is_probe) {
        run_probe(load);
        return;
    }
    if (is_first_try) {
        piece->memory = fl_alloc(load->pages.count, FL_PAGE_BYTES);
        if (!piece->memory) {
            land_failure(load, FL_ERR_MEMORY);
            return;
        }
        piece->data = piece->memory + slip->begin % FL_PAGE_BYTES;
        fl_pages_init(&load->pages, slip->begin, slip->end, piece->memory);
        search(load, shelf_count(load));
    }
    if (load->pages.missing && !claim(load)) {
        try_later(load);
        return;
    }
    /* Whoever had the claim before has stored the pages. */
    if (load->claims || !is_first_try)
        search(load, shelf_count(load));
    if (!load->pages.missing) {
        land(load, NULL);
        return;
    }
    if (load->pages.missing == load->pages.count) { /* the reply's own buffer will do */
        fl_free(piece->memory);
        piece->memory = NULL;
    }
    download(load);
}

fl_status fl_load_start(fl_depot *depot, const fl_order_slip *slip, fl_piece **out, fl_error *err) {
    FL_TRY(fl_tasks_start(&depot->tasks, err));
    size_t uri_bytes = strlen(slip->uri) + 1;
    fl_load *load = fl_alloc_zeroed(1, sizeof *load + uri_bytes);
    fl_piece *piece = load ? fl_alloc(1, sizeof *piece) : NULL;
    if (piece)
        *piece = (fl_piece){.edition = slip->edition,
                            .block = slip->is_probe ? FL_PROBE : slip->begin / FL_BLOCK_BYTES,
                            .begin = slip->begin,
                            .end = slip->end,
                            .holders = 1,
                            .is_ahead = slip->is_ahead,
                            .load = load};
    if (!piece || !fl_pieces_add(&depot->pieces, piece)) {
        fl_free(load);
        fl_free(piece);
        return fl_fail_memory(err);
    }
    fl_pieces_keep(&depot->pieces, piece, slip->is_staged ? FL_STAGED : FL_NOT_KEPT);
    load->task.run = run_load;
    load->depot = depot;
    load->tiers = depot->tiers;
    fl_ref(&load->tiers->refs);
    load->piece = piece;
    load->slip = *slip;
    load->slip.uri = memcpy(load->uri, slip->uri, uri_bytes);
    if (slip->lingers)
        fl_tasks_post_at(&depot->tasks, &load->task, fl_now_ns() + LINGER_NS);
    else
        fl_tasks_post(&depot->tasks, &load->task);
    *out = piece;
    return FL_OK;
}

bool fl_load_is_open(const fl_piece *piece) {
    return piece->load && !piece->load->has_begun && !piece->keeping;
}

void fl_load_cancel(fl_depot *depot, fl_piece *piece) {
    fl_load *load = piece->load;
    fl_pieces_hide(&depot->pieces, piece);
    load->is_cancelled = true;
    for (size_t i = 0; i < load->request_count && load->unfinished; i++)
        if (load->requests[i].is_submitted)
            fl_remote_cancel(&load->requests[i].transfer);
}
