/* A request goes from the inbox to the queue, into a slot while an attempt runs, and from there to
 * those that have ended, or to those that rest before another attempt. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/network.h"

#include "io/providers/events.h"
#include "io/providers/request.h"

#include <stdlib.h>
#include <sys/resource.h>

#define REVIEW_NS (100 * FL_NS_PER_MS)

enum {
    MAX_SLOTS = 512
};

typedef struct request_list {
    fl_request *first, *last;
} request_list;

typedef struct slot {
    CURL *easy; /* made at need, and then kept */
    fl_request *request;
} slot;

typedef struct network {
    fl_events *events;
    request_list inbox; /* under `lock` */
    bool has_cancels;   /* under `lock` */
    bool is_woken;      /* under `lock` */

    request_list queue, resting, ended;
    slot slots[MAX_SLOTS]; /* those in use come first */
    size_t slot_count, used_count;
    int64_t review_ns;
    fl_arena scratch;
} network;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Held while libcurl or OpenSSL is at work, so that neither a fork nor an exit finds them halfway.
 * It comes after `lock`, and no other part of the library runs under it. */
static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static network *current;
static atomic_bool is_exiting;

/* NOLINTBEGIN(clang-analyzer-core.NullDereference): after one list is emptied, the analyser takes
 * the other lists and the slots for empty too. */
static void push(request_list *list, fl_request *request) {
    request->next = NULL;
    *(list->first ? &list->last->next : &list->first) = request;
    list->last = request;
}

static fl_request *pop(request_list *list) {
    fl_request *request = list->first;
    if (request)
        list->first = request->next;
    return request;
}

static request_list take_all(request_list *list) {
    request_list all = *list;
    *list = (request_list){0};
    return all;
}

static request_list join(request_list head, request_list tail) {
    if (!head.first || !tail.first)
        return head.first ? head : tail;
    head.last->next = tail.first;
    return (request_list){head.first, tail.last};
}

/* ---- The thread ------------------------------------------------------------------------------ */

static void settle(network *net, fl_request *request, fl_status status) {
    fl_reply_free(request);
    if (status == FL_PENDING) {
        net->review_ns = FL_MIN(net->review_ns, request->due_ns);
        push(&net->resting, request);
    } else {
        status = fl_recheck_end(request, status);
        request->transfer->status = status;
        push(&net->ended, request);
    }
}

static fl_status fail_cancelled(fl_request *request) {
    return fl_fail(&request->transfer->error, FL_ERR_INTERRUPTED, "the transfer was cancelled");
}

static void end_attempt(network *net, fl_request *request, CURLcode code) {
    slot *own = &net->slots[request->slot], *last = &net->slots[--net->used_count];
    CURL *easy = own->easy;
    last->request->slot = request->slot;
    *own = *last;
    *last = (slot){easy, NULL};
    curl_multi_remove_handle(fl_events_multi(net->events), easy);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, NULL);
    settle(net, request,
           request->is_cancelled ? fail_cancelled(request) : fl_request_judge(request, easy, code));
}

static fl_status begin_attempt(network *net, fl_request *request) {
    if (request->is_cancelled)
        return fail_cancelled(request);
    slot *own = &net->slots[net->used_count];
    if (!own->easy) {
        CURL *easy = curl_easy_init();
        if (!easy || !fl_request_set_up(easy) || !fl_events_adopt(net->events, easy)) {
            curl_easy_cleanup(easy);
            return fl_fail_memory(&request->transfer->error);
        }
        own->easy = easy;
    }
    fl_arena_reset(&net->scratch);
    FL_TRY(fl_request_begin(request, own->easy, &net->scratch));
    if (curl_multi_add_handle(fl_events_multi(net->events), own->easy) != CURLM_OK)
        return fl_fail_memory(&request->transfer->error);
    own->request = request;
    request->slot = net->used_count++;
    net->review_ns = FL_MIN(net->review_ns, request->active_ns + REVIEW_NS);
    return FL_OK;
}

static bool has_stalled(const slot *own, int64_t now_ns) {
    fl_request *request = own->request;
    curl_off_t sent_bytes = 0;
    if (request->call && request->call->body.size)
        curl_easy_getinfo(own->easy, CURLINFO_SIZE_UPLOAD_T, &sent_bytes);
    if ((uint64_t)sent_bytes != request->sent_bytes)
        request->active_ns = now_ns;
    request->sent_bytes = (uint64_t)sent_bytes;
    return now_ns - request->active_ns > request->settings->stall_ns;
}

/* Ends what was cancelled or has stalled, and puts what has rested enough at the queue's front. */
static void review(network *net, bool has_cancels) {
    int64_t now_ns = fl_now_ns();
    if (!has_cancels && now_ns < net->review_ns)
        return;
    for (size_t i = net->used_count; i--;)
        if (net->slots[i].request->is_cancelled || has_stalled(&net->slots[i], now_ns))
            end_attempt(net, net->slots[i].request, CURLE_OPERATION_TIMEDOUT);
    net->review_ns = net->used_count ? now_ns + REVIEW_NS : FL_NEVER;

    request_list left = take_all(&net->resting), due = {0};
    if (has_cancels)
        left = join(left, take_all(&net->queue));
    for (fl_request *request; (request = pop(&left));) {
        if (request->is_cancelled)
            settle(net, request, fail_cancelled(request));
        else if (request->due_ns <= now_ns)
            push(&due, request);
        else
            settle(net, request, FL_PENDING);
    }
    net->queue = join(due, net->queue);
}

/* NOLINTEND(clang-analyzer-core.NullDereference) */

static void work(network *net, bool has_cancels) {
    int left;
    for (CURLMsg *message; (message = curl_multi_info_read(fl_events_multi(net->events), &left));) {
        char *request = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &request);
        end_attempt(net, (fl_request *)request, message->data.result);
    }
    review(net, has_cancels);
    while (net->queue.first && net->used_count < net->slot_count) {
        fl_request *request = pop(&net->queue);
        fl_status status = begin_attempt(net, request);
        if (status != FL_OK)
            settle(net, request, status == FL_END ? FL_OK : status);
    }
}

static void report(fl_request *request) {
    fl_transfer *transfer = request->transfer;
    fl_lock(&lock);
    transfer->state = NULL;
    fl_unlock(&lock);
    fl_request_free(request);
    if (transfer->status != FL_OK || transfer->is_unchanged) {
        fl_free(transfer->data);
        transfer->data = NULL;
        transfer->size_bytes = 0;
    }
    transfer->done(transfer);
}

static bool enter_library(void) {
    fl_lock(&library_lock);
    if (!is_exiting)
        return true;
    fl_unlock(&library_lock);
    return false;
}

static void *run(void *argument) {
    network *net = argument;
    for (;;) {
        fl_events_wait(net->events, net->review_ns);
        if (!enter_library())
            return NULL;
        fl_events_act(net->events);
        fl_unlock(&library_lock);

        /* After the act, which takes the wakes, so that none is lost. */
        fl_lock(&lock);
        net->queue = join(net->queue, take_all(&net->inbox));
        bool has_cancels = net->has_cancels;
        net->has_cancels = net->is_woken = false;
        fl_unlock(&lock);

        if (!enter_library())
            return NULL;
        work(net, has_cancels);
        fl_unlock(&library_lock);
        for (fl_request *request; (request = pop(&net->ended));)
            report(request);
    }
}

/* ---- Starting, forking and exiting ----------------------------------------------------------- */

static void before_fork(void) {
    fl_lock(&library_lock);
}

static void after_fork(void) {
    fl_unlock(&library_lock);
}

/* To clean up the parent's handles would end its TLS sessions, so they are left as they are. */
static void forget_in_child(void) {
    if (current)
        fl_events_abandon(current->events);
    current = NULL;
    fl_spools_drop_all();
    pthread_mutex_init(&lock, NULL);
    fl_unlock(&library_lock);
}

/* OpenSSL frees its state at exit, in a handler that runs after this one. */
static void stop_at_exit(void) {
    fl_lock(&library_lock);
    is_exiting = true;
    fl_unlock(&library_lock);
}

static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork, forget_in_child);
}

/* A connection takes up to three descriptors while its host is looked up, and the program needs
 * some too. */
static size_t count_slots(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return MAX_SLOTS / 8;
    return FL_MAX(FL_MIN(limit.rlim_cur / 4, MAX_SLOTS), 1);
}

static fl_status start(fl_error *err) {
    static bool has_library;
    static network *prepared; /* until it has its thread */
    static uint64_t generation;
    if (!has_library) {
        if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || atexit(stop_at_exit) != 0)
            return fl_fail(err, FL_ERR_STORAGE, "libcurl cannot start");
        has_library = true;
    }
    if (!prepared || generation != fl_fork_generation())
        prepared = fl_alloc_zeroed(1, sizeof *prepared);
    if (!prepared)
        return fl_fail_memory(err);
    generation = fl_fork_generation();
    prepared->slot_count = count_slots();
    prepared->review_ns = FL_NEVER;
    if (!prepared->events)
        FL_TRY(fl_events_open(prepared->slot_count, &prepared->events, err));
    pthread_t thread;
    FL_TRY(fl_thread_start(&thread, "fl-network", run, prepared, err));
    pthread_detach(thread);
    current = prepared;
    return FL_OK;
}

static void take_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    fl_fork_generation(); /* its first call takes a lock that a fork holds */
    fl_lock(&lock);
}

/* Lets go of `lock`. */
static void wake(network *net) {
    bool was_woken = net->is_woken;
    net->is_woken = true;
    fl_unlock(&lock);
    if (!was_woken)
        fl_events_wake(net->events);
}

fl_status fl_network_submit(fl_transfer *transfer, fl_call *call, fl_error *err) {
    fl_request *request;
    FL_TRY(fl_request_create(transfer, call, &request, err));
    transfer->status = FL_OK;
    transfer->revision = (fl_revision){0};
    transfer->is_unchanged = false;
    transfer->data = NULL;
    transfer->size_bytes = 0;
    transfer->io = (fl_io){0};

    take_lock();
    fl_status status =
        is_exiting ? fl_fail(err, FL_ERR_INTERRUPTED, "the program is ending") : FL_OK;
    if (status == FL_OK && !current) {
        fl_lock(&library_lock);
        status = start(err);
        fl_unlock(&library_lock);
    }
    if (status != FL_OK) {
        fl_unlock(&lock);
        fl_request_free(request);
        return status;
    }
    transfer->state = request;
    push(&current->inbox, request);
    wake(current);
    return FL_OK;
}

fl_status fl_remote_submit(fl_transfer *transfer, fl_error *err) {
    return fl_network_submit(transfer, NULL, err);
}

void fl_remote_cancel(fl_transfer *transfer) {
    take_lock();
    fl_request *request = transfer->state;
    if (!request || !current) {
        fl_unlock(&lock);
        return;
    }
    request->is_cancelled = true;
    current->has_cancels = true;
    wake(current);
}

#endif
