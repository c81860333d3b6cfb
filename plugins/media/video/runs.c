#include "video/runs.h"

#include "common/ffmpeg_io.h"

#include <stdlib.h>

static int compare_wanted(const void *left, const void *right) {
    const wanted_frame *a = left, *b = right;
    return a->packet != b->packet ? FFDIFFSIGN(a->packet, b->packet)
                                  : FFDIFFSIGN(a->place, b->place);
}

const wanted_frame *video_runs_find(const video_runs *runs, uint32_t packet) {
    size_t low = 0, high = runs->wanted_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (runs->wanted[middle].packet < packet)
            low = middle + 1;
        else
            high = middle;
    }
    return low < runs->wanted_count && runs->wanted[low].packet == packet ? &runs->wanted[low]
                                                                          : NULL;
}

static uint32_t key_at_or_before(const video_index *index, uint32_t packet) {
    while (!(index->flags[packet] & PACKET_KEY))
        packet--;
    return packet;
}

/* A container may call a frame a key that later frames reach across. One that has not been read is
 * taken on trust, until the next round. */
static fl_status is_false_key(const video_file *video, const video_index *index, uint32_t key,
                              bool *out) {
    const video_packet *packet = &index->packets[key];
    *out = false;
    if (index->flags[key] & PACKET_VERIFIED ||
        ffmpeg_copy_bytes(video->call, video->field, &video->file, packet->offset, NULL,
                          packet->size_bytes) < packet->size_bytes)
        return FL_OK;
    video_bytes bytes;
    TRY(video_packet_bytes(video, &index->header, packet, &bytes));
    video_syntax syntax = video_syntax_at(index, key);
    *out = !video_inspect(&syntax, bytes).is_entry;
    return FL_OK;
}

/* Each step back from a false key is twice as long, so that few rounds reach the file's start. */
static fl_status find_start(const video_file *video, const video_index *index, uint32_t packet,
                            uint32_t *out) {
    *out = key_at_or_before(index, packet);
    if (*out && index->flags[packet] & PACKET_LEADING)
        *out = key_at_or_before(index, *out - 1);
    for (uint32_t step = 1;; step *= 2) {
        bool is_false;
        TRY(is_false_key(video, index, *out, &is_false));
        if (!is_false)
            return FL_OK;
        uint32_t floor = video_setup_of(index, *out)->first_packet;
        floor = floor < *out ? floor : 0;
        *out = key_at_or_before(index, *out - FFMIN(step, *out - floor));
    }
}

static fl_status join_runs(const video_file *video, const video_index *index, video_runs *self) {
    packet_run *end = self->runs + self->wanted_count, *run = end;
    for (size_t i = self->wanted_count; i--;) {
        uint32_t packet = self->wanted[i].packet;
        if (run == end || packet < run->first)
            *--run = (packet_run){packet, packet};
        else if (!(index->flags[packet] & PACKET_LEADING))
            continue;
        uint32_t start;
        TRY(find_start(video, index, packet, &start));
        run->first = FFMIN(run->first, start);
    }
    self->runs = run;
    self->count = (size_t)(end - run);
    return FL_OK;
}

fl_status video_runs_plan(const video_file *video, const video_index *index, const int64_t *frames,
                          size_t count, video_runs *out) {
    *out = (video_runs){fl->scratch(video->call, count * sizeof(wanted_frame)), count,
                        fl->scratch(video->call, count * sizeof(packet_run)), 0};
    if (!out->wanted || !out->runs)
        return FL_ERR_MEMORY;
    for (size_t i = 0; i < count; i++)
        out->wanted[i] = (wanted_frame){index->frame_packets[frames[i]], (uint32_t)i};
    qsort(out->wanted, count, sizeof *out->wanted, compare_wanted);
    TRY(join_runs(video, index, out));

    packet_reads reads = {.video = video};
    for (const packet_run *run = out->runs; run < out->runs + out->count; run++)
        for (uint32_t packet = run->first; packet <= run->last; packet++)
            TRY(packet_reads_add(&reads, &index->packets[packet]));
    return packet_reads_end(&reads);
}
