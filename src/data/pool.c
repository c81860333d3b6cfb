#include "data/pool.h"

#include "base/thread.h"

struct fl_pool {
    fl_refs refs; /* the owner and every buffer */
    fl_allocator allocator;
    uint64_t fork_generation;
    _Atomic size_t total_bytes;
    pthread_mutex_t lock;
    fl_buffer *idle; /* the latest first, as it is the likeliest to be in cache */
    size_t keep_bytes;
};

static void *allocate_block(void *user, size_t size_bytes) {
    (void)user;
    return fl_alloc_block(size_bytes);
}

static void release_block(void *user, void *memory, size_t size_bytes) {
    (void)user;
    fl_free_block(memory, size_bytes);
}

fl_pool *fl_pool_create(const fl_allocator *allocator) {
    fl_pool *pool = fl_alloc_zeroed(1, sizeof *pool);
    if (!pool)
        return NULL;
    pool->refs = 1;
    pool->allocator = allocator
                          ? *allocator
                          : (fl_allocator){.allocate = allocate_block, .release = release_block};
    pool->fork_generation = fl_fork_generation();
    pthread_mutex_init(&pool->lock, NULL);
    return pool;
}

static void unref_pool(fl_pool *pool) {
    if (!fl_unref(&pool->refs))
        return;
    if (pool->allocator.done)
        pool->allocator.done(pool->allocator.user);
    pthread_mutex_destroy(&pool->lock);
    fl_free(pool);
}

static void free_buffers(fl_buffer *buffer) {
    while (buffer) {
        fl_buffer *next = buffer->next;
        fl_pool *pool = buffer->pool;
        pool->allocator.release(pool->allocator.user, buffer->data, buffer->capacity_bytes);
        pool->total_bytes -= buffer->capacity_bytes;
        fl_free(buffer);
        unref_pool(pool);
        buffer = next;
    }
}

/* False if nothing may stay idle: the allocator sees to reuse itself, or a fork may have left the
 * lock held. */
static bool lock_idle(fl_pool *pool) {
    if (pool->allocator.recycles || pool->fork_generation != fl_fork_generation())
        return false;
    fl_lock(&pool->lock);
    return true;
}

/* Unlocks, and frees the buffers that have been idle longest and are past the limit. */
static void trim_and_unlock(fl_pool *pool) {
    fl_buffer **link = &pool->idle;
    for (size_t kept = 0; *link && (kept += (*link)->capacity_bytes) <= pool->keep_bytes;)
        link = &(*link)->next;
    fl_buffer *surplus = *link;
    *link = NULL;
    fl_unlock(&pool->lock);
    free_buffers(surplus);
}

void fl_pool_keep(fl_pool *pool, size_t idle_bytes) {
    if (!lock_idle(pool))
        return;
    pool->keep_bytes = idle_bytes;
    trim_and_unlock(pool);
}

size_t fl_pool_bytes(fl_pool *pool) {
    return pool->total_bytes;
}

fl_pool *fl_pool_retain(fl_pool *pool) {
    fl_ref(&pool->refs);
    return pool;
}

void fl_pool_release(fl_pool *pool) {
    if (!pool)
        return;
    fl_pool_keep(pool, 0);
    unref_pool(pool);
}

static fl_buffer *take_idle(fl_pool *pool, size_t size_bytes) {
    if (!lock_idle(pool))
        return NULL;
    fl_buffer **link = &pool->idle;
    while (*link &&
           ((*link)->capacity_bytes < size_bytes || (*link)->capacity_bytes / 2 > size_bytes))
        link = &(*link)->next;
    fl_buffer *buffer = *link;
    if (buffer)
        *link = buffer->next;
    fl_unlock(&pool->lock);
    return buffer;
}

fl_buffer *fl_pool_take(fl_pool *pool, size_t size_bytes) {
    size_bytes = FL_MAX(size_bytes, FL_CACHE_LINE);
    fl_buffer *buffer = take_idle(pool, size_bytes);
    if (!buffer) {
        buffer = fl_alloc(1, sizeof *buffer);
        void *data = buffer ? pool->allocator.allocate(pool->allocator.user, size_bytes) : NULL;
        if (!data) {
            fl_free(buffer);
            return NULL;
        }
        *buffer = (fl_buffer){.data = data, .capacity_bytes = size_bytes, .pool = pool};
        pool->total_bytes += size_bytes;
        fl_ref(&pool->refs);
    }
    buffer->refs = 1;
    buffer->next = NULL;
    return buffer;
}

void fl_buffer_release(fl_buffer *buffer) {
    if (!buffer || !fl_unref(&buffer->refs))
        return;
    fl_pool *pool = buffer->pool;
    if (!lock_idle(pool)) {
        free_buffers(buffer);
        return;
    }
    buffer->next = pool->idle;
    pool->idle = buffer;
    trim_and_unlock(pool);
}
