#include "io/providers/settings.h"

#ifdef FL_HAVE_REMOTE

#include "base/environment.h"
#include "base/hash.h"
#include "base/thread.h"
#include "io/providers/keys.h"
#include "io/providers/profile.h"
#include "io/providers/uri.h"
#include "local/stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_FILE_BYTES = 16 << 20,
    RETRY_SECONDS = 300,
    STALL_SECONDS = 30
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static fl_settings *current;
static int64_t files_due_ns;
static fl_credentials_fn callback;
static void *callback_user;

/* ---- Reading --------------------------------------------------------------------------------- */

/* An empty variable counts as none. */
static const char *variable(const char *name, const char *otherwise) {
    const char *value = fl_getenv(name);
    return value && value[0] ? value : otherwise;
}

/* The variable, or else the value from the files. */
static bool is_on(const char *name, fl_slice otherwise) {
    static const char *const words[] = {"1", "true", "yes", "on", NULL};
    const char *value = name ? variable(name, NULL) : NULL;
    return fl_slice_matches_any(value ? fl_slice_of(value) : otherwise, words);
}

typedef struct reader {
    fl_settings *settings;
    bool lacks_memory;
} reader;

static const char *checked(reader *r, const char *text) {
    r->lacks_memory |= !text;
    return text ? text : "";
}

#define PRINT(r, ...) checked((r), fl_arena_print(&(r)->settings->arena, __VA_ARGS__))

static const char *keep(reader *r, fl_slice text) {
    return text.size ? checked(r, fl_arena_copy(&r->settings->arena, text.data, text.size)) : "";
}

/* The first that is set, of two variables and a value from the files. */
static const char *choose(reader *r, const char *first, const char *second, fl_slice third) {
    const char *value = variable(first, second ? variable(second, NULL) : NULL);
    return keep(r, value ? fl_slice_of(value) : third);
}

static const char *expand_home(reader *r, const char *path) {
    return strncmp(path, "~/", 2) == 0 ? PRINT(r, "%s%s", variable("HOME", ""), path + 1)
                                       : PRINT(r, "%s", path);
}

static fl_slice read_file(reader *r, const char *path) {
    fl_slice text = {"", 0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct stat info;
    int failure = 0;
    if (fd < 0 || fstat(fd, &info) != 0) {
        failure = errno;
    } else if (info.st_size > MAX_FILE_BYTES) {
        failure = EFBIG;
    } else if (S_ISREG(info.st_mode)) {
        char *data = fl_arena_alloc(&r->settings->arena, (size_t)info.st_size, 1);
        r->lacks_memory |= !data;
        ssize_t got = data ? read(fd, data, (size_t)info.st_size) : 0;
        failure = got < 0 ? errno : 0;
        if (got > 0)
            text = (fl_slice){data, (size_t)got};
    }
    if (fd >= 0)
        close(fd);
    if (text.size && memchr(text.data, 0, text.size))
        r->settings->s3_problem = PRINT(r, "%s is not plain text; save it as UTF-8", path);
    else if (failure && failure != ENOENT && failure != ENOTDIR)
        fl_notice("%s is passed over, since it cannot be read: %s", path, strerror(failure));
    return text;
}

/* By hand, since strtod() follows the locale. */
static int64_t read_seconds(reader *r, const char *name, int64_t usual) {
    const char *text = variable(name, NULL), *c = text;
    if (!text)
        return usual * FL_NS_PER_SECOND;
    int64_t seconds = 0, fraction_ns = 0;
    for (; *c >= '0' && *c <= '9' && seconds < 100000000; c++)
        seconds = seconds * 10 + (*c - '0');
    int64_t unit_ns = FL_NS_PER_SECOND;
    for (c += *c == '.'; *c >= '0' && *c <= '9' && seconds < 100000000; c++)
        fraction_ns += (*c - '0') * (unit_ns /= 10);
    if (*c || (usual && !seconds && !fraction_ns))
        r->settings->problem = PRINT(r, "%s is '%.40s'; give a number of seconds%s", name, text,
                                     usual ? " above 0" : "");
    return seconds * FL_NS_PER_SECOND + fraction_ns;
}

/* botocore's order is a role, single sign-on, the credentials file, a login or a helper program,
 * and the config file. NULL if the first of them that the profile has is not plain keys. */
static const struct fl_profile_keys *keys_in_files(const fl_profile *profile) {
    if (profile->role.size || profile->sign_on.size ||
        variable("AWS_WEB_IDENTITY_TOKEN_FILE", NULL))
        return NULL;
    if (profile->in_credentials.access_key.size || profile->in_credentials.secret_key.size)
        return &profile->in_credentials;
    return profile->helper.size ? NULL : &profile->in_config;
}

static void read_keys(reader *r, const fl_profile *profile, const char *profile_name) {
    fl_settings *s = r->settings;
    const fl_slice none = {"", 0};
    fl_keys *keys = &s->keys;
    *keys = (fl_keys){"", "", ""};
    s->account = fl_account_of("key", "");
    if (is_on("AWS_NO_SIGN_REQUEST", none))
        return;
    *keys = (fl_keys){choose(r, "AWS_ACCESS_KEY_ID", NULL, none),
                      choose(r, "AWS_SECRET_ACCESS_KEY", NULL, none),
                      choose(r, "AWS_SECURITY_TOKEN", "AWS_SESSION_TOKEN", none)};
    const char *owner = variable("AWS_ACCOUNT_ID", "");
    const struct fl_profile_keys *filed = keys_in_files(profile);
    if (!keys->access_key[0] && !keys->secret_key[0] && filed) {
        *keys = (fl_keys){
            keep(r, filed->access_key), keep(r, filed->secret_key),
            keep(r, filed->security_token.size ? filed->security_token : filed->session_token)};
        /* Tools renew temporary keys in place, so the place says whose they are. */
        owner = PRINT(r, "%s [%s] %s", s->files[filed == &profile->in_credentials], profile_name,
                      keep(r, filed->account));
    }
    s->account = keys->access_key[0] && keys->session_token[0] && owner[0]
                     ? fl_account_of("owner", owner)
                     : fl_account_of("key", keys->access_key);
    if (!keys->access_key[0] != !keys->secret_key[0]) {
        s->s3_problem = "the AWS settings hold an access key or a secret key, but not both";
    } else if (!fl_keys_are_printable(keys)) {
        s->s3_problem = "an AWS key holds a space, a line break or a letter beyond ASCII";
    } else if (!keys->access_key[0] && callback) {
        s->callback = callback;
        s->callback_user = callback_user;
        s->account = 0;
        s->grant = fl_grant_create();
        r->lacks_memory |= !s->grant;
    }
}

/* "fips-us-gov-west-1" and "us-east-1-fips" are old ways to ask for FIPS. */
static void read_region(reader *r, const fl_profile *profile) {
    fl_settings *s = r->settings;
    const char *region = choose(r, "AWS_REGION", "AWS_DEFAULT_REGION", profile->region);
    size_t length = strlen(region);
    s->uses_fips = true;
    if (strncmp(region, "fips-", 5) == 0)
        region += 5;
    else if (length > 5 && strcmp(region + length - 5, "-fips") == 0)
        region = keep(r, (fl_slice){region, length - 5});
    else
        s->uses_fips = is_on("AWS_USE_FIPS_ENDPOINT", profile->uses_fips);
    s->uses_dualstack = profile->s3_uses_dualstack.size
                            ? is_on(NULL, profile->s3_uses_dualstack)
                            : is_on("AWS_USE_DUALSTACK_ENDPOINT", profile->uses_dualstack);
    s->region = region[0] && strcmp(region, "aws-global") != 0 ? region : "us-east-1";
    if (!fl_is_region(s->region))
        s->s3_problem = PRINT(r, "'%.80s' is no AWS region, such as eu-west-1", s->region);
    else if (s->uses_fips && !s->endpoint[0] && strncmp(s->region, "cn-", 3) == 0)
        s->s3_problem = "S3 has no FIPS endpoint in China; unset AWS_USE_FIPS_ENDPOINT, or the "
                        "profile's use_fips_endpoint";
}

static void read_endpoint(reader *r, const fl_profile *profile) {
    fl_settings *s = r->settings;
    fl_slice endpoint =
        fl_slice_of(choose(r, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL",
                           profile->s3_endpoint.size ? profile->s3_endpoint : profile->endpoint));
    while (endpoint.size && endpoint.data[endpoint.size - 1] == '/')
        endpoint.size--;
    bool is_ignored = is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", profile->ignores_endpoints);
    s->endpoint = is_ignored ? "" : keep(r, endpoint);
    static const char *const schemes[] = {"http", "https", NULL};
    fl_uri parts = fl_uri_split(s->endpoint);
    if (s->endpoint[0] && (!fl_slice_matches_any(parts.scheme, schemes) || !parts.host.size ||
                           parts.user.size || parts.query.size))
        s->s3_problem = "the S3 endpoint (AWS_ENDPOINT_URL, or the profile's) must be like "
                        "https://host:port, with no user name and no query";
    s->addressing_style = keep(r, profile->addressing_style);
}

static bool is_bundle(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && info.st_size > 0 && access(path, R_OK) == 0;
}

/* That of the conda environment in whose bin/ the program lies. It need not have been activated. */
static const char *bundle_beside_program(reader *r) {
    char path[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", path, sizeof path - 1);
    path[FL_MAX(length, 0)] = '\0';
    const char *name = strrchr(path, '/');
    if (!name || name - path < 4 || memcmp(name - 4, "/bin", 4) != 0)
        return "";
    return PRINT(r, "%.*s/ssl/cacert.pem", (int)(name - 4 - path), path);
}

/* The place that libcurl was built with may be that of another distribution. The system's bundle
 * comes before conda's, since it is where an administrator adds authorities. */
static const char *find_bundle(reader *r) {
    const char *conda = variable("CONDA_PREFIX", NULL);
    const char *const places[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",                  /* RHEL, Amazon Linux */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
        "/etc/ssl/cert.pem",                                 /* Alpine */
        bundle_beside_program(r),
        conda ? PRINT(r, "%s/ssl/cacert.pem", conda) : "",
    };
    for (size_t i = 0; i < FL_COUNT(places); i++)
        if (is_bundle(places[i]))
            return places[i];
    return "";
}

static void find_authorities(reader *r, const fl_profile *profile) {
    fl_settings *s = r->settings;
    const char *file = choose(r, "AWS_CA_BUNDLE", NULL, profile->ca_bundle);
    s->ca_folder = file[0] ? "" : expand_home(r, variable("SSL_CERT_DIR", ""));
    s->ca_file = expand_home(r, file[0] ? file : variable("SSL_CERT_FILE", ""));
    /* As in OpenSSL, a folder does not displace the bundle. RHEL's has no hashed names. */
    if (!s->ca_file[0])
        s->ca_file = find_bundle(r);
    if (!s->ca_file[0] && !s->ca_folder[0])
        s->ca_folder = "/etc/ssl/certs";
}

/* By libcurl's rules. Left to itself, it would call getenv() on the network thread. */
static void find_proxies(reader *r) {
    fl_settings *s = r->settings;
    const fl_slice none = {"", 0}, any = fl_slice_of(choose(r, "all_proxy", "ALL_PROXY", none));
    s->http_proxy = choose(r, "http_proxy", NULL, any);
    s->https_proxy = choose(r, "https_proxy", "HTTPS_PROXY", any);
    s->no_proxy = choose(r, "no_proxy", "NO_PROXY", none);
}

static uint64_t hash_variables(void) {
    uint64_t hash = 0;
    for (char *const *entry = fl_environment(); entry && *entry; entry++)
        hash = fl_hash_text(hash, *entry);
    return hash;
}

static uint64_t hash_files(const fl_settings *settings) {
    uint64_t hash = 0;
    for (size_t i = 0; i < FL_COUNT(settings->files); i++) {
        struct stat info;
        if (stat(settings->files[i], &info) != 0 || !S_ISREG(info.st_mode))
            continue;
        fl_stamp stamp = fl_stamp_of(&info);
        hash = fl_hash_bytes(fl_hash_add(hash, i), &stamp, sizeof stamp);
    }
    return hash;
}

static fl_settings *read_settings(uint64_t variables_hash) {
    fl_settings *s = fl_alloc_zeroed(1, sizeof *s);
    if (!s)
        return NULL;
    reader r = {s, false};
    s->refs = 1;
    s->variables_hash = variables_hash;
    s->files[0] = expand_home(&r, variable("AWS_CONFIG_FILE", "~/.aws/config"));
    s->files[1] = expand_home(&r, variable("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"));
    s->files_hash = hash_files(s);

    const char *name = variable("AWS_DEFAULT_PROFILE", variable("AWS_PROFILE", "default"));
    fl_profile profile = {0};
    for (size_t i = 0; i < FL_COUNT(s->files); i++)
        fl_profile_read(&profile, read_file(&r, s->files[i]), i == 0, name);
    if (!profile.is_found && !s->s3_problem && strcmp(name, "default") != 0)
        s->s3_problem = PRINT(&r, "the AWS profile '%.80s' is in neither %s nor %s", name,
                              s->files[0], s->files[1]);
    read_keys(&r, &profile, name);
    read_endpoint(&r, &profile);
    read_region(&r, &profile);
    find_authorities(&r, &profile);
    find_proxies(&r);
    s->retry_ns = read_seconds(&r, "FEEDLINE_RETRY_SECONDS", RETRY_SECONDS);
    s->stall_ns = read_seconds(&r, "FEEDLINE_STALL_SECONDS", STALL_SECONDS);
    s->listing_ns = read_seconds(&r, "FEEDLINE_LISTING_SECONDS", 0);
    if (!r.lacks_memory)
        return s;
    fl_settings_release(s);
    return NULL;
}

/* ---- Sharing --------------------------------------------------------------------------------- */

/* The parent's threads may have been anywhere, so the child lets go of what they shared. */
static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    current = NULL;
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

static void take_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    fl_lock(&lock);
}

fl_settings *fl_settings_get(bool checks_files) {
    uint64_t variables_hash = hash_variables();
    int64_t now_ns = fl_now_ns();
    take_lock();
    bool is_stale = !current || current->variables_hash != variables_hash;
    if (!is_stale && (checks_files || now_ns >= files_due_ns)) {
        is_stale = hash_files(current) != current->files_hash;
        files_due_ns = now_ns + FL_NS_PER_SECOND;
    }
    if (is_stale) {
        fl_settings_release(current);
        current = read_settings(variables_hash);
    }
    fl_settings *settings = current;
    if (settings)
        fl_ref(&settings->refs);
    fl_unlock(&lock);
    return settings;
}

void fl_settings_release(fl_settings *settings) {
    if (!settings || !fl_unref(&settings->refs))
        return;
    fl_grant_free(settings->grant);
    fl_arena_free(&settings->arena);
    fl_free(settings);
}

void fl_set_credentials_callback(fl_credentials_fn new_callback, void *user) {
    take_lock();
    callback = new_callback;
    callback_user = user;
    fl_settings_release(current);
    current = NULL;
    fl_unlock(&lock);
}

uint64_t fl_account_of(const char *kind, const char *name) {
    return fl_hash_text(fl_hash_text(0, kind), name) | 1;
}

bool fl_is_region(const char *text) {
    size_t length =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    return length && length < FL_REGION_BYTES && !text[length];
}

bool fl_keys_are_printable(const fl_keys *keys) {
    const char *const shown[] = {keys->access_key, keys->session_token};
    for (size_t i = 0; i < FL_COUNT(shown); i++)
        for (const unsigned char *c = (const unsigned char *)shown[i]; *c; c++)
            if (*c <= ' ' || *c > '~')
                return false;
    return true;
}

#endif
