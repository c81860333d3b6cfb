#include "io/tiers/pieces.h"

#include <string.h>

#define MOST_STAGED_BYTES (UINT64_C(512) << 20)
#define STAGED_IDLE_NS (30 * FL_NS_PER_SECOND)

static fl_piece **slot_of(const fl_pieces *pieces, fl_hash128 id, uint64_t block) {
    return &pieces->slots[fl_mix(id.low + block) & (pieces->slot_count - 1)];
}

fl_surroundings fl_pieces_look(const fl_pieces *pieces, const fl_edition *edition,
                               uint64_t offset) {
    uint64_t block = offset / FL_BLOCK_BYTES;
    fl_surroundings found = {
        .gap_begin = block * FL_BLOCK_BYTES,
        .gap_end = FL_MIN((block + 1) * FL_BLOCK_BYTES, edition->revision.size_bytes)};
    for (fl_piece *each = pieces->count ? *slot_of(pieces, edition->id, block) : NULL;
         each && !found.at; each = each->next_in_slot) {
        if (each->block != block || memcmp(&each->edition, edition, sizeof *edition) != 0)
            continue;
        if (each->begin <= offset && offset < each->end) {
            found.at = each;
        } else if (each->end <= offset && each->end > found.gap_begin) {
            found.before = each;
            found.gap_begin = each->end;
        } else if (each->begin > offset && each->begin < found.gap_end) {
            found.after = each;
            found.gap_end = each->begin;
        }
    }
    return found;
}

fl_piece *fl_pieces_find_probe(const fl_pieces *pieces, fl_hash128 id) {
    fl_piece *each = pieces->count ? *slot_of(pieces, id, FL_PROBE) : NULL;
    while (each && (each->block != FL_PROBE || memcmp(&each->edition.id, &id, sizeof id) != 0))
        each = each->next_in_slot;
    return each;
}

static void put_in_slot(fl_pieces *pieces, fl_piece *piece) {
    fl_piece **slot = slot_of(pieces, piece->edition.id, piece->block);
    piece->next_in_slot = *slot;
    *slot = piece;
}

static void grow(fl_pieces *pieces) {
    size_t old_count = pieces->slot_count, count = FL_MAX(4 * old_count, 1024);
    fl_piece **old = pieces->slots, **slots = fl_alloc_zeroed(count, sizeof(fl_piece *));
    if (!slots)
        return;
    pieces->slots = slots;
    pieces->slot_count = count;
    for (size_t i = 0; i < old_count; i++) {
        for (fl_piece *each = old[i], *next; each; each = next) {
            next = each->next_in_slot;
            put_in_slot(pieces, each);
        }
    }
    fl_free(old);
}

bool fl_pieces_add(fl_pieces *pieces, fl_piece *piece) {
    if (pieces->count >= pieces->slot_count)
        grow(pieces);
    if (!pieces->slot_count)
        return false;
    put_in_slot(pieces, piece);
    pieces->count++;
    piece->is_findable = true;
    return true;
}

/* Keeping */

static fl_piece_list *list_of(fl_pieces *pieces, const fl_piece *piece) {
    return piece->keeping == FL_STAGED ? &pieces->staged : &pieces->resident;
}

static uint64_t cost_of(const fl_piece *piece) {
    return piece->end - piece->begin + sizeof *piece;
}

void fl_pieces_keep(fl_pieces *pieces, fl_piece *piece, fl_keeping keeping) {
    if (piece->keeping) {
        fl_piece_list *list = list_of(pieces, piece);
        *(piece->older ? &piece->older->newer : &list->oldest) = piece->newer;
        *(piece->newer ? &piece->newer->older : &list->newest) = piece->older;
        list->count--;
        list->size_bytes -= cost_of(piece);
    }
    piece->keeping = keeping;
    if (keeping) {
        fl_piece_list *list = list_of(pieces, piece);
        piece->older = list->newest;
        piece->newer = NULL;
        *(list->newest ? &list->newest->newer : &list->oldest) = piece;
        list->newest = piece;
        list->count++;
        list->size_bytes += cost_of(piece);
        piece->used_ns = fl_wall_ns();
    }
}

void fl_pieces_hide(fl_pieces *pieces, fl_piece *piece) {
    fl_pieces_keep(pieces, piece, FL_NOT_KEPT);
    if (!piece->is_findable)
        return;
    fl_piece **link = slot_of(pieces, piece->edition.id, piece->block);
    while (*link != piece)
        link = &(*link)->next_in_slot;
    *link = piece->next_in_slot;
    pieces->count--;
    piece->is_findable = false;
}

void fl_pieces_let_go(fl_pieces *pieces, fl_piece *piece) {
    if (--piece->holders || piece->keeping)
        return;
    fl_pieces_hide(pieces, piece);
    fl_free(piece->error);
    fl_free(piece->memory);
    fl_free(piece);
}

static void drop(fl_pieces *pieces, fl_piece *piece) {
    piece->holders++;
    fl_pieces_keep(pieces, piece, FL_NOT_KEPT);
    fl_pieces_let_go(pieces, piece);
}

void fl_pieces_drop(fl_pieces *pieces, fl_piece_list *list) {
    for (fl_piece *each = list->oldest, *next; each; each = next) {
        next = each->newer;
        if (!each->load)
            drop(pieces, each);
    }
}

void fl_pieces_forget(fl_pieces *pieces, const fl_edition *edition) {
    uint64_t blocks =
        FL_MIN(edition->revision.size_bytes, FL_MAX_OBJECT_BYTES) / FL_BLOCK_BYTES + 1;
    for (uint64_t block = 0; block < blocks && pieces->count; block++) {
        for (fl_piece *each = *slot_of(pieces, edition->id, block), *next; each; each = next) {
            next = each->next_in_slot;
            if (each->block == FL_PROBE || memcmp(&each->edition, edition, sizeof *edition) != 0)
                continue;
            each->holders++;
            fl_pieces_hide(pieces, each);
            fl_pieces_let_go(pieces, each);
        }
    }
}

void fl_pieces_serve(fl_pieces *pieces, fl_piece *piece, uint64_t size_bytes) {
    piece->served_bytes += size_bytes;
    if (piece->keeping == FL_STAGED)
        piece->read_at = ++pieces->staged_reads;
    fl_pieces_keep(pieces, piece, piece->keeping);
}

/* Nobody reads a shard's headers, so most pieces are seen to be done with only when reads have gone
 * to the others for long. Dropping one sooner would have it fetched twice. */
static bool is_done_with(const fl_pieces *pieces, const fl_piece *piece, bool is_pressed) {
    if (piece->load)
        return false;
    /* One that stops within a block keeps the next from reaching back over it. */
    bool is_marker = piece->end % FL_BLOCK_BYTES &&
                     piece->end < piece->edition.revision.size_bytes &&
                     pieces->staged.size_bytes < MOST_STAGED_BYTES / 8;
    return (piece->served_bytes >= piece->end - piece->begin && !is_marker) ||
           (piece->read_at &&
            pieces->staged_reads - piece->read_at > 1024 + 6 * pieces->staged.count) ||
           (is_pressed && fl_wall_ns() - piece->used_ns > STAGED_IDLE_NS);
}

bool fl_pieces_may_stage(fl_pieces *pieces, uint64_t size_bytes, bool is_wanted_now) {
    uint64_t room_bytes = (is_wanted_now ? 4 : 3) * (MOST_STAGED_BYTES / 4) - size_bytes;
    for (fl_piece *each = pieces->staged.oldest, *next; each; each = next) {
        next = each->newer;
        if (is_done_with(pieces, each, pieces->staged.size_bytes > room_bytes))
            drop(pieces, each);
    }
    return pieces->staged.size_bytes <= room_bytes;
}

bool fl_pieces_may_reside(fl_pieces *pieces, uint64_t limit_bytes, uint64_t read_id,
                          uint64_t size_bytes) {
    size_bytes += sizeof(fl_piece);
    if (size_bytes > limit_bytes)
        return false;
    int64_t now_ns = fl_wall_ns();
    fl_piece_list *list = &pieces->resident;
    for (fl_piece *each = list->oldest, *next; each; each = next) {
        if (list->size_bytes + size_bytes <= limit_bytes ||
            each->used_ns >= fl_epoch_tracker_cutoff(&pieces->epochs, now_ns))
            break;
        next = each->newer;
        fl_epoch_tracker_evicted(&pieces->epochs, cost_of(each));
        drop(pieces, each);
    }
    pieces->is_memory_full = list->size_bytes + size_bytes > limit_bytes;
    if (pieces->is_memory_full)
        fl_epoch_tracker_refuse(&pieces->epochs, read_id, size_bytes, now_ns);
    return !pieces->is_memory_full;
}
