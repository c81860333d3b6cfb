/* A turn is a lock on one byte, chosen by the key, of an empty file in the kind's folder. */
#include "cache/turn.h"

#include "base/interrupt.h"
#include "cache/room.h"

#include <errno.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#define LONGEST_WAIT_NS (600 * FL_NS_PER_SECOND)
#define RETRY_NS (10 * FL_NS_PER_MS)

/* The first kind of lock also keeps the threads of one process apart. */
#ifdef F_OFD_SETLK
#define SET_LOCK F_OFD_SETLK
#else
#define SET_LOCK F_SETLK
#endif

static int open_locks(fl_cache_kind kind) {
    fl_cache_folder folder;
    uint64_t room_bytes;
    /* If the entry will not be stored, there is nothing to wait for. */
    if (!fl_cache_locate(kind, &folder) ||
        fl_cache_make_room(&folder, FL_CLAIM_ENTRY, 1, &room_bytes) != FL_CACHE_HAS_ROOM)
        return -1;
    char path[FL_CACHE_PATH_BYTES];
    fl_cache_path(&folder, "turns" FL_CACHE_TABLE, path);
    int fd = fl_cache_open(path, O_RDWR);
    fl_cache_draft draft;
    if (fd < 0 && errno == ENOENT && fl_cache_begin(&folder, 0, &draft) &&
        fl_cache_publish(&draft, path, false))
        fd = fl_cache_open(path, O_RDWR);
    return fd;
}

fl_status fl_turn_await(fl_cache_kind kind, fl_hash128 key, fl_turn *out, fl_error *err) {
    out->fd = open_locks(kind);
    struct flock lock = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)(key.low >> 34), .l_len = 1};
    int64_t deadline_ns = fl_now_ns() + LONGEST_WAIT_NS;
    while (out->fd >= 0 && fcntl(out->fd, SET_LOCK, &lock) != 0 &&
           (errno == EAGAIN || errno == EACCES || errno == EINTR) && fl_now_ns() < deadline_ns) {
        fl_status status = fl_check_interrupt(err);
        if (status != FL_OK) {
            fl_turn_end(out);
            return status;
        }
        nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
    }
    return FL_OK;
}

void fl_turn_end(fl_turn *turn) {
    if (turn->fd < 0)
        return;
    /* Closing is not enough if a forked child has the descriptor too. */
    fcntl(turn->fd, SET_LOCK, &(struct flock){.l_type = F_UNLCK, .l_whence = SEEK_SET});
    close(turn->fd);
    turn->fd = -1;
}
