#include "cache/account.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define DEFAULT_LIMIT_BYTES UINT64_C(50000000000)
#define MOST_CREDIT_BYTES (UINT64_C(16) << 20)
#define LOCK_TIMEOUT_NS (500 * FL_NS_PER_MS)
#define SLOW_FILE_NS FL_NS_PER_MS
#define PAUSE_NS (10 * FL_NS_PER_SECOND)
#define MINUTE_NS (60 * FL_NS_PER_SECOND)
#define HOUR_NS (60 * MINUTE_NS)

enum {
    FORMAT_VERSION = 1,
    /* Tables leave a tenth of the limit to entries. Remote data leaves a 64th free, so that it
     * seldom has to give way. */
    TABLE_HEADROOM_SHARE = 10,
    REMOTE_HEADROOM_SHARE = 64,
    /* Credit is this share of the free space, so that many writers overshoot only a little. */
    CREDIT_SHARE = 256,
    CREDIT_REFUSALS = 32
};

void fl_account_init(fl_account *account, const fl_cache_folder *folder, bool is_cache_folder) {
    *account = (fl_account){.folder = *folder, .is_cache_folder = is_cache_folder};
    account->folder.kind = FL_BLOCKS_KIND;
}

void fl_account_pause(fl_account *account) {
    account->paused_until_ns = fl_now_ns() + PAUSE_NS;
}

void fl_account_fail(fl_account *account, int os_error) {
    /* Somebody is emptying the cache, which is allowed, or has the object already. */
    if (os_error == ENOENT || os_error == EEXIST)
        return;
    bool is_first = !atomic_exchange(&account->paused_until_ns, fl_now_ns() + PAUSE_NS);
    if (account->is_cache_folder)
        fl_cache_report_unwritable(&account->folder, os_error);
    else if (is_first)
        fl_notice("cannot write to the cache tier %s: %s. What it lacks is fetched each time",
                  account->folder.root, strerror(os_error));
}

/* ---- The file -------------------------------------------------------------------------------- */

/* The file, locked and read. */
typedef struct transaction {
    fl_account *account;
    int fd;
    int64_t now_ns;
    bool is_slow;
    fl_usage usage;
} transaction;

static void seal(fl_usage *usage) {
    memcpy(usage->magic, "FLUSAGE", sizeof usage->magic);
    usage->format_version = FORMAT_VERSION;
    usage->checksum = fl_hash_bytes(0, usage, offsetof(fl_usage, checksum));
}

static bool read_usage(int fd, fl_usage *out) {
    if (fl_file_read_at(fd, out, sizeof *out, 0) != sizeof *out)
        return false;
    uint64_t checksum = out->checksum;
    seal(out);
    return out->checksum == checksum;
}

/* For a file that is new or damaged. A bucket without a folder needs no sweep. */
static void reset_usage(transaction *self) {
    memset(&self->usage, 0, sizeof self->usage);
    for (int bucket = 0; bucket < FL_BUCKETS; bucket++) {
        char path[FL_CACHE_PATH_BYTES];
        fl_bucket_path(&self->account->folder, bucket, path);
        self->usage.partitions[bucket].swept_ns = access(path, F_OK) == 0 ? 0 : self->now_ns;
    }
}

static void record(transaction *self, int partition, int64_t size_bytes) {
    struct fl_partition_usage *usage = &self->usage.partitions[partition];
    if (size_bytes > 0 && usage->swept_ns &&
        (!usage->used_bytes || usage->oldest_use_ns > self->now_ns))
        usage->oldest_use_ns = self->now_ns;
    if (size_bytes > 0 && partition == FL_LOCAL_PARTITION)
        self->usage.local_written_bytes += (uint64_t)size_bytes;
    if (size_bytes >= 0)
        usage->used_bytes += (uint64_t)size_bytes;
    else
        usage->used_bytes -= FL_MIN(usage->used_bytes, (uint64_t)-size_bytes);
}

/* A holder of the lock that has been stopped is waited for once. Going on without the lock can lose
 * an update, which the next sweep makes good. */
static bool begin(transaction *self, fl_account *account) {
    static _Atomic uint64_t stuck_root;
    int64_t start_ns = fl_now_ns();
    char path[FL_CACHE_PATH_BYTES];
    fl_cache_path(&account->folder, FL_ACCOUNT_FILE, path);
    self->account = account;
    self->fd = fl_cache_create(&account->folder, path, 0);
    if (self->fd < 0) {
        fl_account_fail(account, errno);
        return false;
    }
    uint64_t root = fl_hash_text(0, account->folder.root);
    if (fl_cache_lock(self->fd, 0, stuck_root == root ? 0 : LOCK_TIMEOUT_NS))
        atomic_compare_exchange_strong(&stuck_root, &root, 0);
    else
        stuck_root = root;
    self->now_ns = fl_wall_ns();
    bool is_intact = read_usage(self->fd, &self->usage);
    self->is_slow = fl_now_ns() - start_ns > SLOW_FILE_NS;
    if (!is_intact)
        reset_usage(self);

    account->credit_bytes = account->credit_refusals = 0;
    for (int i = 0; i < FL_PARTITIONS; i++)
        if (account->unrecorded_bytes[i])
            record(self, i, atomic_exchange(&account->unrecorded_bytes[i], 0));
    self->usage.epochs.refusals += atomic_exchange(&account->unrecorded_refusals, 0);
    self->usage.epochs.refused_bytes += atomic_exchange(&account->unrecorded_refused_bytes, 0);
    return true;
}

static bool commit(transaction *self) {
    seal(&self->usage);
    bool is_written = fl_file_write_at(self->fd, &self->usage, sizeof self->usage, 0);
    if (!is_written)
        fl_account_fail(self->account, errno);
    fl_cache_unlock(self->fd);
    close(self->fd);
    return is_written;
}

/* Commits, sweeps a partition without the lock, and begins again with its figures corrected. */
static bool sweep(transaction *self, int partition, fl_eviction eviction) {
    struct fl_partition_usage *usage = &self->usage.partitions[partition];
    /* What is written meanwhile is added to the count. Several processes may sweep the local
     * partition at once, and must not take each other's corrections for writes. */
    const uint64_t *written_bytes =
        partition == FL_LOCAL_PARTITION ? &self->usage.local_written_bytes : &usage->used_bytes;
    uint64_t before_bytes = *written_bytes;
    usage->oldest_use_ns = usage->swept_ns = self->now_ns; /* other writers choose another */
    if (!commit(self))
        return false;
    fl_sweep found;
    bool is_listed = fl_cache_sweep(&self->account->folder, partition, eviction, &found);
    if (!begin(self, self->account))
        return false;
    if (is_listed) {
        uint64_t added_bytes = *written_bytes - FL_MIN(*written_bytes, before_bytes);
        usage->used_bytes = found.kept_bytes + added_bytes;
        usage->oldest_use_ns = found.oldest_use_ns;
        if (partition != FL_LOCAL_PARTITION)
            fl_epoch_tracker_evicted(&self->usage.epochs, found.freed_bytes);
    }
    return true;
}

void fl_account_adjust(fl_account *account, int partition, int64_t size_bytes) {
    transaction self;
    account->unrecorded_bytes[partition] += size_bytes;
    if (size_bytes && begin(&self, account))
        commit(&self);
}

/* ---- Limits ---------------------------------------------------------------------------------- */

/* The bound keeps a sum of damaged figures from overflowing. */
static uint64_t sum_usage(const fl_usage *usage, int first, int end) {
    uint64_t total = 0;
    for (int i = first; i < end; i++)
        total += FL_MIN(usage->partitions[i].used_bytes, UINT64_C(1) << 54);
    return total;
}

static uint64_t find_limit(const fl_cache_folder *folder, uint64_t used_bytes) {
    struct statvfs disk;
    if (folder->has_limit || statvfs(folder->root, &disk) != 0)
        return folder->has_limit ? folder->limit_bytes : DEFAULT_LIMIT_BYTES;
    /* The cache's own files count as free, or the limit would shrink as it was approached. */
    return FL_MIN(DEFAULT_LIMIT_BYTES, ((uint64_t)disk.f_bavail * disk.f_frsize + used_bytes) / 5);
}

uint64_t fl_cache_limit(const fl_cache_folder *folder) {
    if (folder->has_limit)
        return folder->limit_bytes;
    char path[FL_CACHE_PATH_BYTES];
    fl_cache_path(folder, FL_ACCOUNT_FILE, path);
    int fd = fl_cache_open(path, O_RDONLY);
    fl_usage usage;
    bool is_intact = fd >= 0 && read_usage(fd, &usage);
    if (fd >= 0)
        close(fd);
    return find_limit(folder, is_intact ? sum_usage(&usage, 0, FL_PARTITIONS) : 0);
}

/* ---- Reserving ------------------------------------------------------------------------------- */

/* What the folder would hold with a reservation, and what it may. */
typedef struct balance {
    uint64_t total_bytes, limit_bytes;
    /* The same for the writer's type. Entries and tables count remote data as free space, since it
     * saves the least for its size. */
    uint64_t used_bytes, share_bytes;
} balance;

static balance find_balance(const transaction *self, fl_reservation wanted) {
    const fl_account *account = self->account;
    uint64_t remote_bytes = sum_usage(&self->usage, 0, FL_BUCKETS);
    uint64_t total =
        sum_usage(&self->usage, 0, account->is_cache_folder ? FL_PARTITIONS : FL_BUCKETS);
    uint64_t limit = find_limit(&account->folder, total);
    if (wanted.type == FL_CACHED_REMOTE) {
        total += FL_MAX(wanted.size_bytes, FL_PAGE_BYTES);
        uint64_t headroom = account->is_cache_folder ? limit / REMOTE_HEADROOM_SHARE : 0;
        return (balance){total, limit, total, limit - headroom};
    }
    total += wanted.size_bytes;
    uint64_t headroom = wanted.type == FL_CACHED_TABLE ? limit / TABLE_HEADROOM_SHARE : 0;
    return (balance){total, limit, total - remote_bytes, limit - headroom};
}

/* Corrects the figures that are due: each bucket's once an hour, one for each reservation; and the
 * local partition's at a process's first write and once a minute, which also clears its drafts. */
static bool recount(transaction *self, fl_cached_type writer) {
    static _Atomic uint64_t last_local_sweep;
    const fl_eviction none = {.writer = writer, .target_bytes = UINT64_MAX};
    const struct fl_partition_usage *partitions = self->usage.partitions;
    bool has_swept = false;
    for (int i = 0; writer == FL_CACHED_REMOTE && i < FL_BUCKETS; i++) {
        if (partitions[i].swept_ns > (has_swept ? 0 : self->now_ns - HOUR_NS))
            continue;
        if (!sweep(self, i, none))
            return false;
        has_swept = true;
    }
    if (!self->account->is_cache_folder)
        return true;
    uint64_t occasion = fl_hash_add((uint64_t)getpid(), (uint64_t)(self->now_ns / MINUTE_NS));
    occasion = fl_hash_text(occasion, self->account->folder.root);
    bool is_due = atomic_exchange(&last_local_sweep, occasion) != occasion;
    return (!is_due && partitions[FL_LOCAL_PARTITION].swept_ns) ||
           sweep(self, FL_LOCAL_PARTITION, none);
}

/* The bucket that was used longest ago, if that was before the cutoff. Otherwise -1. */
static int find_oldest_bucket(const fl_usage *usage, const bool *is_swept, int64_t cutoff_ns) {
    int oldest = -1;
    for (int i = 0; i < FL_BUCKETS; i++) {
        const struct fl_partition_usage *bucket = &usage->partitions[i];
        if (!is_swept[i] && bucket->used_bytes && bucket->oldest_use_ns < cutoff_ns) {
            cutoff_ns = bucket->oldest_use_ns;
            oldest = i;
        }
    }
    return oldest;
}

/* The partition to evict from next, or -1 if none would help. */
static int plan_eviction(const transaction *self, fl_reservation wanted, balance now,
                         const bool *is_swept, fl_eviction *out) {
    const struct fl_partition_usage *local = &self->usage.partitions[FL_LOCAL_PARTITION];
    bool is_remote = wanted.type == FL_CACHED_REMOTE, fits = now.used_bytes <= now.share_bytes;
    *out =
        (fl_eviction){wanted.type, fl_epoch_tracker_cutoff(&self->usage.epochs, self->now_ns), 0};
    if (wanted.size_bytes > now.share_bytes || (fits && now.total_bytes <= now.limit_bytes))
        return -1;
    bool has_stale = self->account->is_cache_folder && local->used_bytes &&
                     local->oldest_use_ns < self->now_ns - FL_CACHE_STALE_NS;
    if (!fits && !is_swept[FL_LOCAL_PARTITION] && (!is_remote || has_stale)) {
        uint64_t other_bytes = now.used_bytes - FL_MIN(now.used_bytes, local->used_bytes);
        out->target_bytes = now.share_bytes - FL_MIN(now.share_bytes, other_bytes);
        return FL_LOCAL_PARTITION;
    }
    if (!fits && !is_remote)
        return -1;
    int bucket =
        find_oldest_bucket(&self->usage, is_swept, is_remote ? out->dead_before_ns : INT64_MAX);
    if (bucket < 0)
        return -1;
    /* At least enough that a large tier lists each bucket only a few times. */
    uint64_t excess = now.total_bytes - (is_remote ? now.share_bytes : now.limit_bytes);
    uint64_t held_bytes = self->usage.partitions[bucket].used_bytes;
    out->target_bytes =
        held_bytes - FL_MIN(held_bytes, FL_MAX(excess, now.limit_bytes / FL_BUCKETS / 4));
    return bucket;
}

static fl_space reserve_in_file(fl_account *account, fl_reservation wanted) {
    transaction self;
    if (!begin(&self, account) || !recount(&self, wanted.type))
        return FL_SPACE_UNUSABLE;
    balance now = find_balance(&self, wanted);
    bool is_swept[FL_PARTITIONS] = {0};
    fl_eviction eviction;
    for (int next; (next = plan_eviction(&self, wanted, now, is_swept, &eviction)) >= 0;) {
        is_swept[next] = true;
        if (!sweep(&self, next, eviction))
            return FL_SPACE_UNUSABLE;
        now = find_balance(&self, wanted);
    }
    bool fits = now.used_bytes <= now.share_bytes;
    if (fits) {
        record(&self, wanted.partition, (int64_t)wanted.size_bytes);
        if (wanted.type == FL_CACHED_TABLE || self.is_slow)
            account->credit_bytes = (int64_t)FL_MIN(
                (now.share_bytes - now.used_bytes) / CREDIT_SHARE, MOST_CREDIT_BYTES);
    } else if (wanted.type == FL_CACHED_REMOTE) {
        fl_epoch_tracker *epochs = &self.usage.epochs;
        fl_epoch_tracker_refuse(epochs, wanted.read_id, FL_MAX(wanted.size_bytes, FL_PAGE_BYTES),
                                self.now_ns);
        for (int i = 0; i < FL_TRACKED_READS; i++)
            account->tracked_reads[i] = epochs->reads[i].id;
        /* A tracker with a free place wants to see every refusal. */
        if (self.is_slow && epochs->reads[FL_TRACKED_READS - 1].sightings)
            account->credit_refusals = CREDIT_REFUSALS;
    }
    return !commit(&self) ? FL_SPACE_UNUSABLE : fits ? FL_SPACE_RESERVED : FL_SPACE_FULL;
}

static bool take_credit(_Atomic int64_t *credit, uint64_t amount) {
    return *credit > (int64_t)amount && atomic_fetch_sub(credit, (int64_t)amount) > (int64_t)amount;
}

static bool is_tracked(const fl_account *account, uint64_t read_id) {
    for (int i = 0; i < FL_TRACKED_READS; i++)
        if (account->tracked_reads[i] == read_id)
            return true;
    return false;
}

fl_space fl_account_reserve(fl_account *account, fl_reservation wanted) {
    if ((account->folder.has_limit && !account->folder.limit_bytes) ||
        (account->paused_until_ns && fl_now_ns() < account->paused_until_ns))
        return FL_SPACE_UNUSABLE;
    if (take_credit(&account->credit_bytes, wanted.size_bytes)) {
        account->unrecorded_bytes[wanted.partition] += (int64_t)wanted.size_bytes;
        return FL_SPACE_RESERVED;
    }
    if (!is_tracked(account, wanted.read_id) && take_credit(&account->credit_refusals, 1)) {
        account->unrecorded_refusals++;
        account->unrecorded_refused_bytes += wanted.size_bytes;
        return FL_SPACE_FULL;
    }
    return reserve_in_file(account, wanted);
}
