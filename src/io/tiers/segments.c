#include "io/tiers/segments.h"

#include <string.h>

#define MOST_STAGED_BYTES (UINT64_C(512) << 20)
#define STAGED_IDLE_NS (30 * FL_NS_PER_SECOND)

static fl_segment **slot_of(const fl_segments *segments, fl_hash128 id, uint64_t block) {
    return &segments->slots[fl_mix(id.low + block) & (segments->slot_count - 1)];
}

fl_surroundings fl_segments_find(const fl_segments *segments, const fl_edition *edition,
                                 uint64_t offset) {
    uint64_t block = offset / FL_BLOCK_BYTES;
    fl_surroundings found = {
        .gap_begin = block * FL_BLOCK_BYTES,
        .gap_end = FL_MIN((block + 1) * FL_BLOCK_BYTES, edition->revision.size_bytes)};
    for (fl_segment *each = *slot_of(segments, edition->id, block); each && !found.at;
         each = each->next_in_slot) {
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

fl_segment *fl_segments_find_lookup(const fl_segments *segments, fl_hash128 id) {
    fl_segment *each = *slot_of(segments, id, FL_LOOKUP);
    while (each && (each->block != FL_LOOKUP || memcmp(&each->edition.id, &id, sizeof id) != 0))
        each = each->next_in_slot;
    return each;
}

static void put_in_slot(fl_segments *segments, fl_segment *segment) {
    fl_segment **slot = slot_of(segments, segment->edition.id, segment->block);
    segment->next_in_slot = *slot;
    *slot = segment;
}

fl_segment **fl_segments_rehash(fl_segments *segments, fl_segment **slots, size_t slot_count) {
    size_t old_count = segments->slot_count;
    fl_segment **old = segments->slots;
    segments->slots = slots;
    segments->slot_count = slot_count;
    for (size_t i = 0; i < old_count; i++) {
        for (fl_segment *each = old[i], *next; each; each = next) {
            next = each->next_in_slot;
            put_in_slot(segments, each);
        }
    }
    return old;
}

void fl_segments_free(fl_segment *first) {
    for (fl_segment *each = first, *next; each; each = next) {
        next = each->next_in_slot;
        fl_free(each->error);
        fl_free(each->memory);
        fl_free(each);
    }
}

void fl_segments_add(fl_segments *segments, fl_segment *segment) {
    put_in_slot(segments, segment);
    segments->count++;
    segment->is_findable = true;
}

/* Retention */

static fl_segment_list *list_of(fl_segments *segments, const fl_segment *segment) {
    return segment->retention == FL_STAGED ? &segments->staged : &segments->resident;
}

static uint64_t cost_of(const fl_segment *segment) {
    return segment->end - segment->begin + sizeof *segment;
}

void fl_segments_keep(fl_segments *segments, fl_segment *segment, fl_retention retention) {
    if (segment->retention) {
        fl_segment_list *list = list_of(segments, segment);
        *(segment->older ? &segment->older->newer : &list->oldest) = segment->newer;
        *(segment->newer ? &segment->newer->older : &list->newest) = segment->older;
        list->count--;
        list->size_bytes -= cost_of(segment);
    }
    segment->retention = retention;
    if (retention) {
        fl_segment_list *list = list_of(segments, segment);
        segment->older = list->newest;
        segment->newer = NULL;
        *(list->newest ? &list->newest->newer : &list->oldest) = segment;
        list->newest = segment;
        list->count++;
        list->size_bytes += cost_of(segment);
        segment->used_ns = fl_wall_ns();
    }
}

void fl_segments_hide(fl_segments *segments, fl_segment *segment) {
    fl_segments_keep(segments, segment, FL_NOT_KEPT);
    if (!segment->is_findable)
        return;
    fl_segment **link = slot_of(segments, segment->edition.id, segment->block);
    while (*link != segment)
        link = &(*link)->next_in_slot;
    *link = segment->next_in_slot;
    segments->count--;
    segment->is_findable = false;
}

void fl_segments_release(fl_segments *segments, fl_segment *segment) {
    if (--segment->holders || segment->retention)
        return;
    fl_segments_hide(segments, segment);
    segment->next_in_slot = segments->unused;
    segments->unused = segment;
}

static void drop(fl_segments *segments, fl_segment *segment) {
    segment->holders++;
    fl_segments_keep(segments, segment, FL_NOT_KEPT);
    fl_segments_release(segments, segment);
}

void fl_segments_drop(fl_segments *segments, fl_segment_list *list) {
    for (fl_segment *each = list->oldest, *next; each; each = next) {
        next = each->newer;
        if (!each->fill)
            drop(segments, each);
    }
}

void fl_segments_forget(fl_segments *segments, const fl_edition *edition) {
    uint64_t blocks =
        FL_MIN(edition->revision.size_bytes, FL_MAX_OBJECT_BYTES) / FL_BLOCK_BYTES + 1;
    for (uint64_t block = 0; block < blocks && segments->count; block++) {
        for (fl_segment *each = *slot_of(segments, edition->id, block), *next; each; each = next) {
            next = each->next_in_slot;
            if (each->block == FL_LOOKUP || memcmp(&each->edition, edition, sizeof *edition) != 0)
                continue;
            each->holders++;
            fl_segments_hide(segments, each);
            fl_segments_release(segments, each);
        }
    }
}

void fl_segments_serve(fl_segments *segments, fl_segment *segment, uint64_t size_bytes) {
    segment->served_bytes += size_bytes;
    if (segment->retention == FL_STAGED)
        segment->read_at = ++segments->staged_reads;
    fl_segments_keep(segments, segment, segment->retention);
}

/* Nobody reads a shard's headers, so few segments are served whole. The others count as done with
 * once many reads have gone elsewhere. Dropping one sooner would have it downloaded twice. */
static bool is_done_with(const fl_segments *segments, const fl_segment *segment,
                         bool is_short_of_room) {
    if (segment->fill)
        return false;
    /* One that ends within a block keeps the next fill from downloading its bytes again. */
    bool is_boundary = segment->end % FL_BLOCK_BYTES &&
                       segment->end < segment->edition.revision.size_bytes &&
                       segments->staged.size_bytes < MOST_STAGED_BYTES / 8;
    return (segment->served_bytes >= segment->end - segment->begin && !is_boundary) ||
           (segment->read_at &&
            segments->staged_reads - segment->read_at > 1024 + 6 * segments->staged.count) ||
           (is_short_of_room && fl_wall_ns() - segment->used_ns > STAGED_IDLE_NS);
}

bool fl_segments_may_stage(fl_segments *segments, uint64_t size_bytes, bool is_wanted_now) {
    uint64_t room_bytes = (is_wanted_now ? 4 : 3) * (MOST_STAGED_BYTES / 4) - size_bytes;
    for (fl_segment *each = segments->staged.oldest, *next; each; each = next) {
        next = each->newer;
        if (is_done_with(segments, each, segments->staged.size_bytes > room_bytes))
            drop(segments, each);
    }
    return segments->staged.size_bytes <= room_bytes;
}

bool fl_segments_may_reside(fl_segments *segments, uint64_t limit_bytes, uint64_t read_id,
                            uint64_t size_bytes) {
    size_bytes += sizeof(fl_segment);
    if (size_bytes > limit_bytes)
        return false;
    int64_t now_ns = fl_wall_ns();
    fl_segment_list *list = &segments->resident;
    for (fl_segment *each = list->oldest, *next; each; each = next) {
        if (list->size_bytes + size_bytes <= limit_bytes ||
            each->used_ns >= fl_epoch_tracker_cutoff(&segments->epochs, now_ns))
            break;
        next = each->newer;
        fl_epoch_tracker_evicted(&segments->epochs, cost_of(each));
        drop(segments, each);
    }
    segments->is_memory_full = list->size_bytes + size_bytes > limit_bytes;
    if (segments->is_memory_full)
        fl_epoch_tracker_refuse(&segments->epochs, read_id, size_bytes, now_ns);
    return !segments->is_memory_full;
}
