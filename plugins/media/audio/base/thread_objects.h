/* The libraries' objects, which a thread keeps from one sample to the next. */
#ifndef MEDIA_AUDIO_BASE_THREAD_OBJECTS_H
#define MEDIA_AUDIO_BASE_THREAD_OBJECTS_H

#include <stddef.h>

typedef enum audio_slot {
    AUDIO_SLOT_FLAC,
    AUDIO_SLOT_MP3,
    AUDIO_SLOT_VORBIS,
    AUDIO_SLOT_OPUS,
    AUDIO_SLOT_FFMPEG,
    AUDIO_SLOT_SOXR,
    AUDIO_SLOT_COUNT
} audio_slot;

typedef struct audio_kept {
    void *object;
    void (*release)(void *object);
} audio_kept;

typedef struct audio_thread_objects {
    audio_kept slots[AUDIO_SLOT_COUNT];
} audio_thread_objects;

/* Releases what the slot has, and puts `object` there, which may be NULL. */
static inline void audio_keep(audio_kept *slot, void *object, void (*release)(void *object)) {
    if (slot->object)
        slot->release(slot->object);
    *slot = (audio_kept){object, release};
}

static inline void audio_release_objects(audio_thread_objects *objects) {
    for (int i = 0; i < AUDIO_SLOT_COUNT; i++)
        audio_keep(&objects->slots[i], NULL, NULL);
}

#endif
