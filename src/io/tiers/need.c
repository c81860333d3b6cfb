#include "io/tiers/need.h"

#include "base/environment.h"
#include "base/interrupt.h"
#include "io/providers/remote.h"
#include "io/providers/uri.h"
#include "io/tiers/load.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

/* Reads that are this close together share a request. */
#define NEAR_BYTES (2 * FL_PAGE_BYTES)
/* A block that is read again after this long sets read-ahead off again. */
#define RECENT_NS FL_NS_PER_SECOND
#define ACCOUNT_POLL_NS (10 * FL_NS_PER_MS)

static uint64_t page_start(uint64_t offset) {
    return offset - offset % FL_PAGE_BYTES;
}

static uint64_t block_end(uint64_t offset) {
    return (offset / FL_BLOCK_BYTES + 1) * FL_BLOCK_BYTES;
}

/* ---- Under the depot's lock ---- */

static void let_go(fl_depot *depot, fl_waiter *waiter) {
    while (waiter->count)
        fl_pieces_let_go(&depot->pieces, waiter->holds[--waiter->count].piece);
}

static fl_status hold(fl_waiter *waiter, fl_piece *piece, fl_error *err) {
    if (!fl_reserve(&waiter->holds, &waiter->capacity, waiter->count + 1, sizeof *waiter->holds))
        return fl_fail_memory(err);
    waiter->holds[waiter->count++] = (struct fl_hold){piece, waiter, NULL};
    piece->holders++;
    return FL_OK;
}

/* FL_PENDING if any piece that is held has yet to land. */
static fl_status park(fl_need *need) {
    fl_waiter *waiter = need->waiter;
    for (struct fl_hold *each = waiter->holds; each < waiter->holds + waiter->count; each++) {
        if (each->piece->load) {
            each->next = each->piece->waiting;
            each->piece->waiting = each;
            waiter->waiting++;
        }
    }
    return waiter->waiting ? FL_PENDING : FL_OK;
}

/* Starts to load the parts of a range that are not in memory, as far as there is room. */
static void load_ahead(fl_depot *depot, const char *uri, const fl_edition *edition, uint64_t begin,
                       uint64_t end) {
    end = FL_MIN(fl_round_up(end, FL_PAGE_BYTES), edition->revision.size_bytes);
    for (uint64_t offset = page_start(begin); offset < end;) {
        fl_surroundings found = fl_pieces_look(&depot->pieces, edition, offset);
        fl_piece *piece = found.at;
        fl_order_slip slip = {
            uri, *edition, offset, FL_MIN(found.gap_end, end), .is_staged = true, .is_ahead = true};
        if (!piece && (!fl_pieces_may_stage(&depot->pieces, slip.end - slip.begin, false) ||
                       fl_load_start(depot, &slip, &piece, NULL) != FL_OK))
            return;
        offset = piece->end;
    }
}

static void read_ahead(fl_need *need) {
    fl_depot *depot = need->depot;
    uint64_t next = block_end(need->end - 1), block = fl_hash_add(need->edition.id.low, next);
    struct fl_recent *recent = &depot->recent[block % FL_COUNT(depot->recent)];
    int64_t now_ns = fl_wall_ns();
    if (recent->block != block || now_ns - recent->read_ns > RECENT_NS)
        load_ahead(depot, need->extent.uri, &need->edition, next, next + FL_BLOCK_BYTES);
    *recent = (struct fl_recent){block, now_ns};
}

static bool has_memory_room(const fl_need *need) {
    return need->tiers->memory_bytes && !need->depot->pieces.is_memory_full && !need->is_transient;
}

/* Rounding a read out to whole pages costs nothing only if they will be kept. */
static bool will_be_kept(const fl_need *need) {
    for (int i = 0; i < need->tiers->count && need->edition.revision.tag; i++)
        if (!need->tiers->disks[i].is_full)
            return true;
    return has_memory_room(need);
}

/* Finds a piece for a byte that none has: a neighbour that can still grow, or a new one. */
static fl_status fill_gap(fl_need *need, uint64_t offset, fl_piece **out, fl_error *err) {
    fl_pieces *pieces = &need->depot->pieces;
    bool is_wide = need->extent.is_sequential && fl_pieces_may_stage(pieces, FL_BLOCK_BYTES, true);
    fl_surroundings found = fl_pieces_look(pieces, &need->edition, offset);
    fl_order_slip slip = {need->extent.uri,
                          need->edition,
                          found.gap_begin,
                          found.gap_end,
                          .is_staged = is_wide,
                          .is_transient = need->is_transient,
                          .is_discreet = need->is_discreet};
    if (is_wide)
        return fl_load_start(need->depot, &slip, out, err);

    bool is_rounded = will_be_kept(need);
    slip.begin = FL_MAX(slip.begin, is_rounded ? page_start(offset) : offset);
    slip.end = FL_MIN(slip.end, is_rounded ? fl_round_up(need->end, FL_PAGE_BYTES) : need->end);
    bool follows = found.before && found.before->load && slip.begin - found.gap_begin <= NEAR_BYTES;
    if (follows && fl_load_is_open(found.before)) {
        (*out = found.before)->end = slip.end;
    } else if (found.after && fl_load_is_open(found.after) &&
               found.gap_end - slip.end <= NEAR_BYTES) {
        (*out = found.after)->begin = slip.begin;
    } else {
        slip.lingers = follows;
        return fl_load_start(need->depot, &slip, out, err);
    }
    return FL_OK;
}

/* Holds pieces that cover the range. Unless `may_load`, FL_END if they are not all there. */
static fl_status hold_pieces(fl_need *need, bool may_load, fl_error *err) {
    fl_status status = FL_OK;
    for (uint64_t offset = need->begin; offset < need->end && status == FL_OK;) {
        fl_piece *piece = fl_pieces_look(&need->depot->pieces, &need->edition, offset).at;
        if (!may_load && (!piece || piece->load))
            status = FL_END;
        else if (!piece)
            status = fill_gap(need, offset, &piece, err);
        if (status == FL_OK) {
            status = hold(need->waiter, piece, err);
            offset = piece->end;
        }
    }
    if (status != FL_OK)
        let_go(need->depot, need->waiter);
    return status;
}

static fl_status hold_probe(fl_need *need, fl_error *err) {
    const fl_extent *extent = &need->extent;
    fl_piece *piece = fl_pieces_find_probe(&need->depot->pieces, need->edition.id);
    if (!piece) {
        uint64_t offset = extent->size_bytes == FL_WHOLE_OBJECT ? 0 : extent->offset;
        uint64_t size_bytes = FL_MAX(FL_MIN(extent->size_bytes, FL_BLOCK_BYTES), 1);
        fl_order_slip slip = {
            extent->uri,
            {need->edition.id, {0, 0}},
            page_start(offset),
            FL_MIN(fl_round_up(offset + size_bytes, FL_PAGE_BYTES), block_end(offset)),
            .is_probe = true,
            .is_discreet = need->is_discreet,
            .is_in_memory = fl_depot_has_byte(need->depot, need->edition.id, offset),
            .is_staged = (need->is_first_look || extent->is_sequential) &&
                         fl_pieces_may_stage(&need->depot->pieces, FL_BLOCK_BYTES, true)};
        FL_TRY(fl_load_start(need->depot, &slip, &piece, err));
    }
    return hold(need->waiter, piece, err);
}

static void report(fl_need *need, fl_io *account) {
    fl_io_add(&need->io, account);
    *account = (fl_io){0};
}

static fl_status fail_as(const fl_piece *piece, fl_error *err) {
    if (!piece->error)
        return fl_fail_memory(err);
    if (err)
        *err = *piece->error;
    return piece->status;
}

static fl_status fail_stopped(fl_error *err) {
    return fl_fail(err, FL_ERR_INTERRUPTED, "the read was cancelled");
}

/* The probe stays held, so that its bytes are still there to be found. */
static fl_status take_probe(fl_need *need, fl_error *err) {
    need->probe = need->waiter->holds[--need->waiter->count].piece;
    report(need, &need->probe->io);
    if (need->probe->status != FL_OK)
        return fail_as(need->probe, err);
    need->edition.revision = need->probe->edition.revision;
    need->slowest = need->probe->origin;
    return FL_OK;
}

static fl_status set_range(fl_need *need, fl_error *err) {
    const fl_extent *extent = &need->extent;
    uint64_t object_bytes = need->edition.revision.size_bytes;
    bool is_whole = extent->size_bytes == FL_WHOLE_OBJECT;
    need->has_revision = true;
    if (extent->revision.size_bytes && extent->revision.size_bytes != object_bytes)
        return fl_fail(err, FL_ERR_CHANGED, "the object has changed since it was indexed");
    if (object_bytes > FL_MAX_OBJECT_BYTES)
        return fl_fail(err, FL_ERR_LIMIT, "the object is larger than 256 TiB");
    if (need->is_first_look)
        return FL_OK;
    need->begin = is_whole ? 0 : extent->offset;
    need->end = is_whole ? object_bytes : extent->offset + extent->size_bytes;
    if (need->end - need->begin > FL_MAX_EXTENT_BYTES)
        return fl_fail(err, FL_ERR_LIMIT,
                       "the object is larger than the limit of %" PRIu64 " bytes",
                       FL_MAX_EXTENT_BYTES);
    if (need->end > object_bytes)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "the object ends at byte %" PRIu64 " of %" PRIu64 "; was it changed?",
                       object_bytes, need->end);
    if (extent->is_sequential && need->end > need->begin)
        read_ahead(need);
    return FL_OK;
}

static fl_status find_revision(fl_need *need, bool may_wait, fl_error *err) {
    if (need->waiter->count) {
        FL_TRY(take_probe(need, err));
    } else if (need->extent.revision.tag) {
        need->edition.revision = need->extent.revision;
    } else if (need->is_first_look ||
               !fl_depot_recall(need->depot, need->edition.id, &need->edition.revision)) {
        if (!may_wait)
            return FL_PENDING;
        FL_TRY(hold_probe(need, err));
        return park(need);
    }
    return set_range(need, err);
}

/* ---- These take the lock where they need it ---- */

static fl_status succeed(fl_need *need) {
    fl_lock(&need->depot->lock);
    fl_waiter *waiter = need->waiter;
    fl_pieces *pieces = &need->depot->pieces;
    for (size_t i = 0; i < waiter->count; i++) {
        fl_piece *piece = waiter->holds[i].piece;
        report(need, &piece->io);
        if (piece->keeping != FL_RESIDENT || piece->served_bytes == 0)
            need->slowest = FL_MAX(need->slowest, piece->origin);
        fl_pieces_serve(pieces, piece,
                        FL_MIN(piece->end, need->end) - FL_MAX(piece->begin, need->begin));
    }
    if (!waiter->count && !need->is_transient)
        fl_pieces_may_reside(pieces, need->tiers->memory_bytes,
                             fl_read_id(need->edition.id, need->begin), need->end - need->begin);
    let_go(need->depot, waiter);
    report(need, fl_depot_unreported(need->depot, need->edition.id));
    fl_unlock(&need->depot->lock);
    ++*(need->slowest == FL_NETWORK ? &need->io.misses : &need->io.hits[need->slowest]);
    need->bytes = (fl_bytes){need->buffer, need->end - need->begin};
    return FL_OK;
}

/* It has room for whole pages, as only those can be checked. */
static fl_status make_buffer(fl_need *need, fl_error *err) {
    uint64_t end = FL_MIN(fl_round_up(need->end, FL_PAGE_BYTES), need->edition.revision.size_bytes);
    if (!need->buffer)
        need->buffer = fl_arena_alloc(need->arena, end - page_start(need->begin), 1);
    return need->buffer ? FL_OK : fl_fail_memory(err);
}

static fl_status gather(fl_need *need, fl_error *err) {
    const fl_waiter *waiter = need->waiter;
    FL_TRY(make_buffer(need, err));
    for (size_t i = 0; i < waiter->count; i++) {
        const fl_piece *piece = waiter->holds[i].piece;
        if (piece->status != FL_OK)
            return fail_as(piece, err);
        uint64_t begin = FL_MAX(piece->begin, need->begin), end = FL_MIN(piece->end, need->end);
        memcpy(need->buffer + (begin - need->begin), piece->data + (begin - piece->begin),
               end - begin);
    }
    return succeed(need);
}

/* Reads straight from the first folder. FL_END or FL_PENDING if that will not do. */
static fl_status read_shelf(fl_need *need, bool may_wait, fl_error *err) {
    if (!need->tiers->count || !need->edition.revision.tag)
        return FL_END;
    FL_TRY(make_buffer(need, err));
    uint64_t start = page_start(need->begin);
    for (uint64_t offset = start; offset < need->end; offset = block_end(offset)) {
        fl_pages pages;
        fl_pages_init(&pages, offset, FL_MIN(block_end(offset), need->end),
                      need->buffer + (offset - start));
        FL_TRY(fl_disk_tier_read(&need->tiers->disks[0], &need->edition, &pages, 1, may_wait));
        if (pages.missing)
            return FL_END;
    }
    /* The result is aligned as the arena's own are. */
    if (need->begin % 16)
        memmove(need->buffer, need->buffer + (need->begin - start), need->end - need->begin);
    else
        need->buffer += need->begin - start;
    need->slowest = FL_MAX(need->slowest, 1);
    return succeed(need);
}

/* Nothing can be looked up before the account is known. This is the one wait of a need that takes a
 * thread, and it comes once for each change of the settings. */
static fl_status find_account(fl_need *need, fl_depot *depot, bool may_wait, fl_error *err) {
    fl_status status;
    while ((status = fl_remote_find_account(need->extent.uri, err)) == FL_PENDING && may_wait) {
        fl_lock(&depot->lock);
        bool is_stopped = need->waiter->is_stopped;
        fl_unlock(&depot->lock);
        if (is_stopped)
            return fail_stopped(err);
        if (!need->waiter->task)
            FL_TRY(fl_check_interrupt(err));
        nanosleep(&(struct timespec){.tv_nsec = ACCOUNT_POLL_NS}, NULL);
    }
    return status;
}

static fl_status start(fl_need *need, bool may_wait, fl_error *err) {
    const fl_extent *extent = &need->extent;
    if (extent->size_bytes != FL_WHOLE_OBJECT &&
        (extent->offset > FL_MAX_OBJECT_BYTES || extent->size_bytes > FL_MAX_EXTENT_BYTES))
        return fl_fail(err, FL_ERR_LIMIT,
                       "a read of %" PRIu64 " bytes at byte %" PRIu64 " is past the limits",
                       extent->size_bytes, extent->offset);
    fl_depot *depot = fl_depot_get();
    if (!depot)
        return fl_fail_memory(err);
    FL_TRY(find_account(need, depot, may_wait, err));
    need->edition.id = fl_remote_identity(extent->uri);
    need->depot = depot;
    return FL_OK;
}

static fl_status step(fl_need *need, bool may_wait, fl_error *err) {
    if (!need->depot)
        FL_TRY(start(need, may_wait, err));
    fl_depot *depot = need->depot;
    fl_lock(&depot->lock);
    if (!need->tiers) {
        need->tiers = depot->tiers;
        fl_ref(&need->tiers->refs);
    }
    fl_status status = need->waiter->is_stopped ? fail_stopped(err) : FL_OK;
    if (status == FL_OK && !need->has_revision)
        status = find_revision(need, may_wait, err);
    if (status == FL_OK && !need->waiter->count)
        status = hold_pieces(need, false, err);
    bool is_for_memory = status == FL_END && has_memory_room(need);
    fl_unlock(&depot->lock);
    if (status == FL_OK && need->end == need->begin) {
        need->bytes = (fl_bytes){(const uint8_t *)"", 0};
        return FL_OK;
    }
    if (status != FL_END)
        return status == FL_OK ? gather(need, err) : status;

    status = is_for_memory ? FL_END : read_shelf(need, may_wait, err);
    if (status != FL_END)
        return status;
    if (!may_wait)
        return FL_PENDING;
    fl_lock(&depot->lock);
    status = need->waiter->is_stopped ? fail_stopped(err) : hold_pieces(need, true, err);
    if (status == FL_OK)
        status = park(need);
    fl_unlock(&depot->lock);
    return status == FL_OK ? gather(need, err) : status;
}

/* A listing describes the stored bytes, and does not say whether they have a Content-Encoding. */
static bool may_be_encoded(const fl_need *need) {
    if (need->extent.size_bytes != FL_WHOLE_OBJECT || !need->extent.revision.tag ||
        need->bytes.size < 3 || memcmp(need->bytes.data, "\x1f\x8b\x08", 3) != 0)
        return false;
    fl_uri uri = fl_uri_split(need->extent.uri);
    return uri.is_s3 && !fl_uri_names_gzip(&uri);
}

fl_status fl_need_step(fl_need *need, bool may_wait, fl_error *err) {
    FL_TRY(step(need, may_wait, err));
    if (!may_be_encoded(need))
        return FL_OK;
    /* It is read as if it had no revision, and cached beside the stored bytes. */
    need->edition.id.low = fl_hash_add(need->edition.id.low, need->extent.revision.tag);
    need->extent.revision = need->edition.revision = (fl_revision){0};
    need->has_revision = false;
    need->buffer = NULL;
    need->bytes = (fl_bytes){0};
    return step(need, may_wait, err);
}

void fl_need_free(fl_need *need) {
    fl_waiter *waiter = need->waiter;
    if (waiter->count || need->probe) {
        fl_lock(&need->depot->lock);
        for (size_t i = 0; i < waiter->count; i++)
            report(need, &waiter->holds[i].piece->io);
        let_go(need->depot, waiter);
        if (need->probe)
            fl_pieces_let_go(&need->depot->pieces, need->probe);
        fl_unlock(&need->depot->lock);
    }
    fl_free(waiter->holds);
    waiter->holds = NULL;
    waiter->capacity = 0;
    fl_tiers_release(need->tiers);
}

void fl_waiter_stop(fl_depot *depot, fl_waiter *waiter) {
    fl_lock(&depot->lock);
    waiter->is_stopped = true;
    for (size_t i = 0; waiter->waiting && i < waiter->count; i++) {
        fl_piece *piece = waiter->holds[i].piece;
        if (!piece->load)
            continue;
        struct fl_hold **link = &piece->waiting;
        while (*link != &waiter->holds[i])
            link = &(*link)->next;
        *link = waiter->holds[i].next;
        if (!piece->waiting && !piece->is_ahead)
            fl_load_cancel(depot, piece);
        if (--waiter->waiting == 0)
            fl_waiter_wake(depot, waiter);
    }
    fl_unlock(&depot->lock);
}

void fl_drop_read_ahead(fl_depot *depot) {
    fl_lock(&depot->lock);
    for (fl_piece *each = depot->pieces.staged.oldest, *next; each; each = next) {
        next = each->newer;
        if (each->load && !each->waiting)
            fl_load_cancel(depot, each);
    }
    fl_pieces_drop(&depot->pieces, &depot->pieces.staged);
    fl_unlock(&depot->lock);
}

fl_status fl_need_meet(fl_need *need, fl_error *err) {
    fl_environment(); /* so that the threads that download see the variables of now */
    pthread_cond_t landed;
    fl_cond_init(&landed);
    fl_waiter waiter = {.landed = &landed};
    need->waiter = &waiter;
    fl_status status;
    while ((status = fl_need_step(need, true, err)) == FL_PENDING) {
        fl_depot *depot = need->depot;
        fl_lock(&depot->lock);
        while (waiter.waiting) {
            if (fl_cond_wait_until(&landed, &depot->lock, fl_now_ns() + FL_INTERRUPT_POLL_NS))
                continue;
            fl_unlock(&depot->lock);
            if (fl_check_interrupt(NULL) != FL_OK)
                fl_waiter_stop(depot, &waiter);
            fl_lock(&depot->lock);
        }
        fl_unlock(&depot->lock);
    }
    fl_need_free(need);
    need->waiter = NULL;
    pthread_cond_destroy(&landed);
    return status;
}

/* ---- The store ---- */

static fl_status read_remote(const fl_extent *extent, bool may_wait, fl_arena *arena, fl_bytes *out,
                             fl_io *io, fl_error *err) {
    fl_waiter waiter = {0};
    fl_need need = {.extent = *extent, .arena = arena, .waiter = &waiter};
    fl_status status = may_wait ? fl_need_meet(&need, err) : fl_need_step(&need, false, err);
    if (!may_wait)
        fl_need_free(&need);
    if (io)
        fl_io_add(io, &need.io);
    *out = need.bytes;
    return status;
}

static fl_status stat_remote(const char *uri, fl_revision *out, fl_error *err) {
    fl_depot *depot = fl_depot_get();
    if (!depot)
        return fl_fail_memory(err);
    fl_depot_refresh(depot);
    FL_TRY(fl_remote_stat(uri, out, err));
    fl_edition edition = {fl_remote_identity(uri), *out};
    fl_lock(&depot->lock);
    fl_depot_remember(depot, &edition);
    fl_unlock(&depot->lock);
    return FL_OK;
}

static void prefetch_remote(const fl_extent *extent) {
    fl_depot *depot = fl_depot_get();
    bool is_whole = extent->size_bytes == FL_WHOLE_OBJECT;
    uint64_t begin = is_whole ? 0 : extent->offset;
    if (!depot || begin > FL_MAX_OBJECT_BYTES || !extent->size_bytes ||
        fl_remote_find_account(extent->uri, NULL) != FL_OK)
        return;
    uint64_t end = begin + FL_MIN(extent->size_bytes, FL_MAX_EXTENT_BYTES);
    fl_edition edition = {fl_remote_identity(extent->uri), extent->revision};
    fl_lock(&depot->lock);
    if (edition.revision.tag || fl_depot_recall(depot, edition.id, &edition.revision)) {
        load_ahead(depot, extent->uri, &edition, begin, end);
    } else if (!fl_pieces_find_probe(&depot->pieces, edition.id) &&
               fl_pieces_may_stage(&depot->pieces, FL_BLOCK_BYTES, false)) {
        fl_order_slip slip = {
            extent->uri,       {edition.id, {0, 0}},
            page_start(begin), FL_MIN(fl_round_up(end, FL_PAGE_BYTES), block_end(begin)),
            .is_probe = true,  .is_staged = true,
            .is_ahead = true};
        fl_piece *piece;
        fl_load_start(depot, &slip, &piece, NULL);
    }
    fl_unlock(&depot->lock);
}

const fl_store_ops fl_remote_store = {read_remote, stat_remote, prefetch_remote};
