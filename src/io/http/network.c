/* A request is given to one thread, which has its own connections. There it goes from the inbox to
 * the queue, into a slot while an attempt runs, and from there to those that have ended, or to
 * those that rest before another attempt. */
#include "io/http/transfer.h"

#ifdef FL_HAVE_REMOTE

#include "base/descriptors.h"
#include "io/http/events.h"
#include "io/http/request.h"
#include "io/http/trust.h"

#include <sched.h>
#include <stdlib.h>

#define REVIEW_NS (100 * FL_NS_PER_MS)

enum {
    MAX_SLOTS = 512, /* of all threads together */
    MAX_THREADS = 16,
    /* So many connections to a cloud's store bring about as much as one core decrypts. */
    LIGHT_LOAD = 8,
};

typedef struct request_list {
    fl_request *first, *last;
} request_list;

typedef struct slot {
    CURL *easy; /* made at need, and then kept */
    fl_request *request;
} slot;

typedef struct fl_network_thread {
    /* Under `lock`. */
    request_list inbox;
    bool has_cancels, is_woken;
    size_t load; /* its requests that have not ended */

    fl_events events;
    request_list queue, resting, ended;
    slot slots[MAX_SLOTS]; /* those in use come first */
    size_t slot_count, used_count;
    int64_t review_ns;
    fl_arena scratch;
} network;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_started = PTHREAD_COND_INITIALIZER;
static network threads[MAX_THREADS];
static size_t thread_count, thread_limit;
static bool is_starting;
static atomic_bool is_exiting;

/* A thread holds its own while it runs libcurl, OpenSSL or the rest of this folder, so that neither
 * a fork nor an exit finds them halfway. Nothing else takes it, so it is no shared lock. */
static pthread_mutex_t at_work[MAX_THREADS];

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
    request->is_on_way &= status == FL_PENDING;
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
    curl_multi_remove_handle(net->events.multi, easy);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, NULL);
    settle(net, request,
           request->is_cancelled ? fail_cancelled(request)
                                 : fl_request_after_attempt(request, easy, code));
}

static fl_status begin_attempt(network *net, fl_request *request) {
    if (request->is_cancelled)
        return fail_cancelled(request);
    slot *own = &net->slots[net->used_count];
    if (!own->easy) {
        CURL *easy = curl_easy_init();
        if (!easy || !fl_request_set_up(easy) || !fl_events_adopt(&net->events, easy)) {
            curl_easy_cleanup(easy);
            return fl_fail_memory(&request->transfer->error);
        }
        own->easy = easy;
    }
    fl_arena_reset(&net->scratch);
    FL_TRY(fl_request_begin(request, own->easy, &net->scratch));
    if (curl_multi_add_handle(net->events.multi, own->easy) != CURLM_OK)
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
    for (CURLMsg *message; (message = curl_multi_info_read(net->events.multi, &left));) {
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
    request->thread->load--;
    fl_unlock(&lock);
    fl_request_free(request);
    if (transfer->status != FL_OK) {
        fl_free(transfer->data);
        transfer->data = NULL;
        transfer->size_bytes = 0;
    }
    transfer->done(transfer);
}

static bool begin_work(pthread_mutex_t *own) {
    pthread_mutex_lock(own);
    if (!is_exiting)
        return true;
    pthread_mutex_unlock(own);
    return false;
}

static void *run(void *argument) {
    network *net = argument;
    pthread_mutex_t *own = &at_work[net - threads];
    for (;;) {
        fl_events_wait(&net->events, net->review_ns);
        if (!begin_work(own))
            return NULL;
        fl_events_act(&net->events);
        pthread_mutex_unlock(own);

        /* After the act, which takes the wakes, so that none is lost. */
        fl_lock(&lock);
        net->queue = join(net->queue, take_all(&net->inbox));
        bool has_cancels = net->has_cancels;
        net->has_cancels = net->is_woken = false;
        fl_unlock(&lock);

        if (!begin_work(own))
            return NULL;
        work(net, has_cancels);
        pthread_mutex_unlock(own);
        for (fl_request *request; (request = pop(&net->ended));)
            report(request);
    }
}

/* ---- Starting, forking and exiting ----------------------------------------------------------- */

static void pause_threads(void) {
    for (size_t i = 0; i < MAX_THREADS; i++)
        pthread_mutex_lock(&at_work[i]);
}

static void resume_threads(void) {
    for (size_t i = 0; i < MAX_THREADS; i++)
        pthread_mutex_unlock(&at_work[i]);
}

/* To clean up the parent's handles would end its TLS sessions, so they are left as they are. */
static void forget_in_child(void) {
    for (network *net = threads; net < threads + MAX_THREADS && net->events.multi; net++) {
        fl_events_abandon(&net->events);
        *net = (network){0};
    }
    thread_count = 0;
    is_starting = false;
    fl_saved_bodies_drop_all();
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&has_started, NULL);
    resume_threads();
}

/* OpenSSL frees its state at exit, in a handler that runs after this one. */
static void stop_at_exit(void) {
    is_exiting = true;
    pause_threads();
    resume_threads();
}

static void watch_forks(void) {
    for (size_t i = 0; i < MAX_THREADS; i++)
        pthread_mutex_init(&at_work[i], NULL);
    pthread_atfork(pause_threads, resume_threads, forget_in_child);
}

size_t fl_network_assumed_cores;

/* A quarter of the cores and one more, as most are needed for decoding. On two cores, a second
 * thread only costs time. fl_cpu_share() is not asked, since it reads the environment. */
static size_t count_threads(size_t slots) {
    cpu_set_t allowed;
    size_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed)
                                                                       : CPU_SETSIZE;
    size_t most = FL_MIN(FL_MAX(slots / LIGHT_LOAD, 1), MAX_THREADS);
    return FL_MIN(most, 1 + (fl_network_assumed_cores ? fl_network_assumed_cores : cores) / 4);
}

static fl_status open_events(network *net, fl_error *err) {
    static bool has_library;
    if (!has_library) {
        if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || atexit(stop_at_exit) != 0)
            return fl_fail(err, FL_ERR_STORAGE, "libcurl cannot start");
        fl_trust_set_up();
        has_library = true;
    }
    if (net->events.multi) /* its thread could not be started before */
        return FL_OK;
    if (net == threads) {
        /* A connection takes up to three descriptors while its host is looked up. */
        size_t slots = 2 * (size_t)fl_descriptor_share(MAX_SLOTS / 2);
        thread_limit = count_threads(slots);
        net->slot_count = slots / thread_limit;
    } else {
        net->slot_count = threads[0].slot_count;
    }
    net->review_ns = FL_NEVER;
    return fl_events_open(&net->events, net->slot_count, err);
}

/* Under `lock`, which it lets go of meanwhile. */
static fl_status add_thread(fl_error *err) {
    network *net = &threads[thread_count];
    pthread_mutex_t *own = &at_work[thread_count];
    is_starting = true;
    fl_unlock(&lock);
    pthread_mutex_lock(own);
    fl_status status = open_events(net, err);
    pthread_mutex_unlock(own);
    pthread_t thread;
    if (status == FL_OK)
        status = fl_thread_start(&thread, "fl-network", run, net, err);
    if (status == FL_OK)
        pthread_detach(thread);
    fl_lock(&lock);
    thread_count += status == FL_OK;
    is_starting = false;
    pthread_cond_broadcast(&has_started);
    return status;
}

/* The first with a light load, so that few requests keep to few connections; else the least busy.
 */
static network *find_thread(void) {
    network *found = threads;
    for (network *net = threads; net < threads + thread_count && found->load >= LIGHT_LOAD; net++)
        found = net->load < found->load ? net : found;
    return found;
}

static bool needs_thread(void) {
    return !thread_count || find_thread()->load >= LIGHT_LOAD;
}

/* Under `lock`. Only the first thread is a must. One that is starting is waited for, or a burst
 * would open all its connections on the others. */
static fl_status ensure_threads(fl_error *err) {
    while (is_starting && needs_thread())
        fl_cond_wait(&has_started, &lock);
    if (is_exiting)
        return fl_fail(err, FL_ERR_INTERRUPTED, "the program is ending");
    if (!thread_count)
        return add_thread(err);
    if (!is_starting && thread_count < thread_limit && needs_thread())
        add_thread(NULL);
    return FL_OK;
}

static void take_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    fl_lock(&lock);
}

/* Lets go of `lock`. */
static void wake(network *net) {
    bool was_woken = net->is_woken;
    net->is_woken = true;
    fl_unlock(&lock);
    if (!was_woken)
        fl_events_wake(&net->events);
}

fl_status fl_network_submit(const fl_uri *uri, fl_transfer *transfer, fl_call *call,
                            fl_error *err) {
    fl_request *request;
    FL_TRY(fl_request_create(uri, transfer, call, &request, err));
    transfer->status = FL_OK;
    transfer->revision = (fl_revision){0};
    transfer->data = NULL;
    transfer->size_bytes = 0;
    transfer->io = (fl_io){0};

    take_lock();
    fl_status status = ensure_threads(err);
    if (status != FL_OK) {
        fl_unlock(&lock);
        fl_request_free(request);
        return status;
    }
    transfer->state = request;
    network *net = request->thread = find_thread();
    net->load++;
    push(&net->inbox, request);
    wake(net);
    return FL_OK;
}

void fl_remote_cancel(fl_transfer *transfer) {
    take_lock();
    fl_request *request = transfer->state;
    /* In a forked child, the request may be its parent's. */
    if (!request || request->thread >= threads + thread_count) {
        fl_unlock(&lock);
        return;
    }
    request->is_cancelled = true;
    request->thread->has_cancels = true;
    wake(request->thread);
}

#else

/* fl_remote_split() lets no request come this far. */
fl_status fl_network_submit(const fl_uri *uri, fl_transfer *transfer, fl_call *call,
                            fl_error *err) {
    (void)uri, (void)transfer, (void)call;
    return fl_fail(err, FL_ERR_UNSUPPORTED, "this build has no libcurl");
}

void fl_remote_cancel(fl_transfer *transfer) {
    (void)transfer;
}

#endif
