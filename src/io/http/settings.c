#include "io/http/settings.h"

#include "base/environment.h"
#include "base/handle.h"
#include "base/hash.h"
#include "base/thread.h"
#include "io/http/credentials.h"
#include "local/stamp.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_FILE_BYTES = 16 << 20,
    RETRY_SECONDS = 300,
    STALL_SECONDS = 30
};

/* ---- Reading --------------------------------------------------------------------------------- */

const char *fl_variable(const char *name, const char *otherwise) {
    const char *value = fl_getenv(name);
    return value && value[0] ? value : otherwise;
}

const char *fl_option(const fl_settings *settings, const char *name, const char *otherwise) {
    for (const char *const *each = settings->options; each && *each; each += 2)
        if (strcmp(*each, name) == 0)
            return each[1];
    return otherwise;
}

bool fl_is_on(fl_slice value) {
    return fl_slice_matches_any(value, (const char *const[]){"1", "true", "yes", "on", NULL});
}

bool fl_option_is_on(const fl_settings *settings, const char *name) {
    return fl_is_on(fl_slice_of(fl_option(settings, name, "")));
}

void fl_settings_set_endpoint(fl_settings *s, const char *url, const char *origin) {
    static const char *const schemes[] = {"http", "https", NULL};
    size_t length = strlen(url);
    while (length && url[length - 1] == '/')
        length--;
    s->endpoint = fl_settings_check(s, fl_arena_copy(&s->arena, url, length));
    fl_uri parts = fl_uri_parse(s->endpoint, true);
    if (!fl_slice_matches_any(parts.scheme, schemes) || !parts.host.size || parts.options.size ||
        parts.user.size || parts.query.size)
        s->problem = FL_SETTINGS_PRINT(
            s, "%s must be like https://host:port, with no user name and no query", origin);
    s->server_name = parts.host;
}

const char *fl_settings_check(fl_settings *settings, const char *text) {
    settings->lacks_memory |= !text;
    return text ? text : "";
}

const char *fl_settings_expand_home(fl_settings *settings, const char *path) {
    return strncmp(path, "~/", 2) == 0
               ? FL_SETTINGS_PRINT(settings, "%s%s", fl_variable("HOME", ""), path + 1)
               : path;
}

static uint64_t hash_stamp(uint64_t hash, const char *path) {
    struct stat info;
    bool is_file = stat(path, &info) == 0 && S_ISREG(info.st_mode);
    fl_revision revision = is_file ? fl_stamp_revision(path, &info) : (fl_revision){0};
    return fl_hash_bytes(hash, &revision, sizeof revision);
}

fl_slice fl_settings_read_file(fl_settings *settings, const char *path) {
    assert(settings->file_count < FL_COUNT(settings->files));
    settings->files[settings->file_count++] = path;
    settings->files_hash = hash_stamp(settings->files_hash, path);
    fl_slice text = {"", 0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct stat info;
    int failure = 0;
    if (fd < 0 || fstat(fd, &info) != 0) {
        failure = errno;
    } else if (info.st_size > MAX_FILE_BYTES) {
        failure = EFBIG;
    } else if (S_ISREG(info.st_mode)) {
        char *data = fl_arena_alloc(&settings->arena, (size_t)info.st_size, 1);
        settings->lacks_memory |= !data;
        ssize_t got = data ? read(fd, data, (size_t)info.st_size) : 0;
        failure = got < 0 ? errno : 0;
        if (got > 0)
            text = (fl_slice){data, (size_t)got};
    }
    if (fd >= 0)
        close(fd);
    if (text.size && memchr(text.data, 0, text.size))
        settings->problem =
            FL_SETTINGS_PRINT(settings, "%s is not plain text; save it as UTF-8", path);
    else if (failure && failure != ENOENT && failure != ENOTDIR)
        fl_notice("%s is passed over, since it cannot be read: %s", path, strerror(failure));
    return text;
}

/* By hand, since strtod() follows the locale. */
static int64_t read_seconds(fl_settings *settings, const char *name, int64_t usual) {
    const char *text = fl_variable(name, NULL), *c = text;
    if (!text)
        return usual * FL_NS_PER_SECOND;
    int64_t seconds = 0, fraction_ns = 0;
    for (; *c >= '0' && *c <= '9' && seconds < 100000000; c++)
        seconds = seconds * 10 + (*c - '0');
    int64_t unit_ns = FL_NS_PER_SECOND;
    for (c += *c == '.'; *c >= '0' && *c <= '9' && seconds < 100000000; c++)
        fraction_ns += (*c - '0') * (unit_ns /= 10);
    if (*c || (usual && !seconds && !fraction_ns))
        settings->problem = FL_SETTINGS_PRINT(settings, "%s is '%.40s'; give a number of seconds%s",
                                              name, text, usual ? " above 0" : "");
    return seconds * FL_NS_PER_SECOND + fraction_ns;
}

static bool is_bundle(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && info.st_size > 0 && access(path, R_OK) == 0;
}

/* That of the conda environment in whose bin/ the program lies. It need not have been activated. */
static const char *bundle_beside_program(fl_settings *settings) {
    char path[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", path, sizeof path - 1);
    path[FL_MAX(length, 0)] = '\0';
    const char *name = strrchr(path, '/');
    if (!name || name - path < 4 || memcmp(name - 4, "/bin", 4) != 0)
        return "";
    return FL_SETTINGS_PRINT(settings, "%.*s/ssl/cacert.pem", (int)(name - 4 - path), path);
}

/* The place that libcurl was built with may be that of another distribution. The system's bundle
 * comes before conda's, since it is where an administrator adds authorities. */
static const char *find_bundle(fl_settings *settings) {
    const char *conda = fl_variable("CONDA_PREFIX", NULL);
    const char *const places[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",                  /* RHEL, Amazon Linux */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",                                 /* Alpine */
        bundle_beside_program(settings),
        conda ? FL_SETTINGS_PRINT(settings, "%s/ssl/cacert.pem", conda) : "",
    };
    for (size_t i = 0; i < FL_COUNT(places); i++)
        if (is_bundle(places[i]))
            return places[i];
    return "";
}

static void find_authorities(fl_settings *settings) {
    if (settings->ca_file[0])
        return;
    settings->ca_folder = fl_settings_expand_home(settings, fl_variable("SSL_CERT_DIR", ""));
    settings->ca_file = fl_settings_expand_home(settings, fl_variable("SSL_CERT_FILE", ""));
    /* As in OpenSSL, a folder does not displace the bundle. RHEL's has no hashed names. */
    if (!settings->ca_file[0])
        settings->ca_file = find_bundle(settings);
    if (!settings->ca_file[0] && !settings->ca_folder[0])
        settings->ca_folder = "/etc/ssl/certs";
}

/* By libcurl's rules. Left to itself, it would call getenv() on a network thread. */
static void find_proxies(fl_settings *settings) {
    const char *any = fl_variable("all_proxy", fl_variable("ALL_PROXY", ""));
    settings->http_proxy = fl_variable("http_proxy", any);
    settings->https_proxy = fl_variable("https_proxy", fl_variable("HTTPS_PROXY", any));
    settings->no_proxy = fl_variable("no_proxy", fl_variable("NO_PROXY", ""));
}

/* What the process has for one provider, or for one of its handles. None is ever freed. */
typedef struct slot {
    const fl_provider *provider;
    fl_settings *current;
    int64_t files_due_ns;
    fl_credentials_fn callback;
    void *callback_user;
    uint64_t callback_changes;

    char handle[FL_HANDLE_BYTES];
    const char *const *options;
    struct slot *next; /* in its bucket */
} slot;

static fl_settings *read_settings(const slot *given, uint64_t inputs_hash) {
    fl_settings *s = fl_alloc(1, sizeof *s);
    if (!s)
        return NULL;
    *s = (fl_settings){.refs = 1, .inputs_hash = inputs_hash, .keys = {"", "", ""}};
    s->endpoint = s->realm = s->region = s->ca_file = s->ca_folder = s->ca_variable = "";
    s->callback = given->callback;
    s->callback_user = given->callback_user;
    s->account = fl_account_of("key", "");
    s->options = given->options;
    given->provider->configure(s);
    if (s->callback) {
        s->account = 0;
        s->renewal = fl_renewal_create(s, given->provider);
        s->lacks_memory |= !s->renewal;
    }
    find_authorities(s);
    find_proxies(s);
    s->retry_ns = read_seconds(s, "FEEDLINE_RETRY_SECONDS", RETRY_SECONDS);
    s->stall_ns = read_seconds(s, "FEEDLINE_STALL_SECONDS", STALL_SECONDS);
    s->listing_ns = read_seconds(s, "FEEDLINE_LISTING_SECONDS", 0);
    if (!s->lacks_memory)
        return s;
    fl_settings_release(s);
    return NULL;
}

/* ---- Sharing --------------------------------------------------------------------------------- */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static slot slots[FL_MAX_PROVIDERS], *handles[256];

/* The parent's threads may have been anywhere, so the child lets go of what they shared. */
static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    for (size_t i = 0; i < FL_COUNT(slots); i++)
        slots[i].current = NULL;
    for (size_t i = 0; i < FL_COUNT(handles); i++)
        for (slot *each = handles[i]; each; each = each->next)
            each->current = NULL;
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

static slot *lock_slot(const fl_provider *provider) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    fl_lock(&lock);
    slot *found = slots;
    while (found->provider && found->provider != provider)
        found++;
    found->provider = provider;
    return found;
}

/* Where the handle's slot is linked in, or would be. Under the lock. */
static slot **place_of(const fl_provider *provider, const char *handle) {
    slot **place = &handles[fl_hash_bytes(0, handle, FL_HANDLE_BYTES) % FL_COUNT(handles)];
    while (*place && ((*place)->provider != provider ||
                      memcmp((*place)->handle, handle, FL_HANDLE_BYTES) != 0))
        place = &(*place)->next;
    return place;
}

/* The variables must not stand in for options that are not known. */
static fl_settings *settings_of_unknown_handle(const fl_provider *provider) {
    fl_settings *s = read_settings(&(slot){.provider = provider}, 0);
    if (s) {
        s->account = 0;
        s->problem = "the URI comes from a source with storage_options in another process; pass "
                     "the dataset itself, or the plain URI and the options";
    }
    return s;
}

static bool have_files_changed(const fl_settings *settings) {
    uint64_t hash = 0;
    for (size_t i = 0; i < settings->file_count; i++)
        hash = hash_stamp(hash, settings->files[i]);
    return hash != settings->files_hash;
}

fl_settings *fl_settings_get(const fl_uri *uri, bool checks_files) {
    for (;;) {
        uint64_t inputs_hash = 0;
        for (char *const *entry = fl_environment(); entry && *entry; entry++)
            inputs_hash = fl_hash_text(inputs_hash, *entry);
        int64_t now_ns = fl_now_ns();
        slot *general = lock_slot(uri->provider);
        slot *shared = uri->options.size ? *place_of(uri->provider, uri->options.data) : general;
        if (!shared) {
            fl_unlock(&lock);
            return settings_of_unknown_handle(uri->provider);
        }
        slot seen = *shared;
        if (!seen.callback) {
            seen.callback = general->callback;
            seen.callback_user = general->callback_user;
            seen.callback_changes = general->callback_changes;
        }
        if (seen.current)
            fl_ref(&seen.current->refs);
        bool is_due = checks_files || now_ns >= seen.files_due_ns;
        if (is_due)
            shared->files_due_ns = now_ns + FL_NS_PER_SECOND;
        fl_unlock(&lock);
        inputs_hash = fl_hash_add(inputs_hash, seen.callback_changes);
        if (seen.current && seen.current->inputs_hash == inputs_hash &&
            !(is_due && have_files_changed(seen.current)))
            return seen.current;

        /* Of several threads that read them at once, the first to finish decides. */
        fl_settings *fresh = read_settings(&seen, inputs_hash);
        fl_lock(&lock);
        bool is_first = shared->current == seen.current;
        if (is_first)
            shared->current = fresh;
        if (is_first && fresh)
            fl_ref(&fresh->refs);
        fl_unlock(&lock);
        fl_settings_release(is_first ? seen.current : fresh);
        fl_settings_release(seen.current);
        if (is_first)
            return fresh;
    }
}

fl_status fl_settings_get_valid(const fl_uri *uri, bool checks_files, fl_settings **out,
                                fl_error *err) {
    *out = fl_settings_get(uri, checks_files);
    if (!*out)
        return fl_fail_memory(err);
    const char *problem = (*out)->problem;
    if (!problem && uri->provider->find_problem)
        problem = uri->provider->find_problem(uri, *out);
    if (!problem)
        return FL_OK;
    fl_error_set(err, FL_ERR_STORAGE, 0, "%s", problem);
    fl_settings_release(*out);
    *out = NULL;
    return FL_ERR_STORAGE;
}

void fl_settings_release(fl_settings *settings) {
    if (!settings || !fl_unref(&settings->refs))
        return;
    fl_renewal_free(settings->renewal);
    fl_arena_free(&settings->arena);
    fl_free(settings);
}

void fl_settings_set_callback(const fl_provider *provider, fl_credentials_fn callback, void *user) {
    slot *shared = lock_slot(provider);
    shared->callback = callback;
    shared->callback_user = user;
    shared->callback_changes++;
    fl_unlock(&lock);
}

fl_status fl_settings_add_options(const fl_provider *provider, const char *handle,
                                  const char *const *options, size_t count,
                                  fl_credentials_fn callback, void *user, bool *is_new,
                                  fl_error *err) {
    if (!fl_handle_bytes(handle) || count % 2)
        return fl_fail(err, FL_ERR_ARGUMENT, "the storage options are malformed");
    size_t size_bytes = sizeof(slot) + (count + 1) * sizeof *options;
    for (size_t i = 0; i < count; i++)
        size_bytes += strlen(options[i]) + 1;
    slot *added = fl_alloc_zeroed(1, size_bytes);
    if (!added)
        return fl_fail_memory(err);
    const char **copies = (const char **)(added + 1);
    char *text = (char *)(copies + count + 1);
    for (size_t i = 0; i < count; i++) {
        copies[i] = text;
        text = stpcpy(text, options[i]) + 1;
    }
    *added = (slot){provider, .callback = callback, .callback_user = user, .options = copies};
    memcpy(added->handle, handle, FL_HANDLE_BYTES);
    lock_slot(provider);
    slot **place = place_of(provider, handle);
    *is_new = !*place;
    if (*is_new)
        *place = added;
    fl_unlock(&lock);
    if (!*is_new)
        fl_free(added);
    return FL_OK;
}
