/* Parsing a bundle takes tens of milliseconds. libcurl does it for each connection if it also has a
 * folder, and before version 7.87 always. So all connections are given one parsed store. */
#ifdef FL_HAVE_REMOTE

#include "io/http/trust.h"

#include "base/hash.h"
#include "base/lock.h"
#include "io/http/url.h"
#include "local/stamp.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/stat.h>

static bool shares_openssl;

static X509_STORE *shared_store;
static uint64_t made_from;
static bool is_loading;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t loaded = PTHREAD_COND_INITIALIZER;

/* libcurl may have been built on another TLS library, whose contexts are not ours to touch. */
void fl_trust_set_up(void) {
    const char *theirs = curl_version_info(CURLVERSION_NOW)->ssl_version; /* OpenSSL/3.0.1 */
    const char *ours = OpenSSL_version(OPENSSL_VERSION); /* OpenSSL 3.0.1 14 Dec 2021 */
    size_t name = strlen("OpenSSL/");
    shares_openssl = theirs && strncmp(theirs, "OpenSSL/", name) == 0 &&
                     strncmp(theirs + name, ours + name, strlen(theirs + name)) == 0;
}

static X509_STORE *load_store(const char *file, const char *folder) {
    X509_STORE *store = X509_STORE_new();
    /* The flags are libcurl's: an intermediate certificate in the bundle is trusted too. */
    if (store && (!file[0] || X509_STORE_load_locations(store, file, NULL)) &&
        (!folder[0] || X509_STORE_load_locations(store, NULL, folder)) &&
        X509_STORE_set_flags(store, X509_V_FLAG_TRUSTED_FIRST | X509_V_FLAG_PARTIAL_CHAIN))
        return store;
    X509_STORE_free(store);
    ERR_clear_error();
    return NULL;
}

static CURLcode give_store(CURL *easy, void *context, void *user) {
    (void)easy;
    const fl_settings *settings = user;
    uint64_t source = fl_hash_text(fl_hash_text(0, settings->ca_file), settings->ca_folder);
    struct stat info;
    if (stat(settings->ca_file, &info) == 0) {
        fl_revision revision = fl_stamp_revision(settings->ca_file, &info);
        source = fl_hash_bytes(source, &revision, sizeof revision);
    }
    fl_lock(&lock);
    while (is_loading)
        fl_cond_wait(&loaded, &lock);
    if (!shared_store || source != made_from) {
        is_loading = true;
        fl_unlock(&lock);
        X509_STORE_free(shared_store);
        shared_store = load_store(settings->ca_file, settings->ca_folder);
        made_from = source;
        fl_lock(&lock);
        is_loading = false;
        pthread_cond_broadcast(&loaded);
    }
    CURLcode code = shared_store ? CURLE_OK : CURLE_SSL_CACERT_BADFILE;
    if (shared_store)
        SSL_CTX_set1_cert_store(context, shared_store);
    fl_unlock(&lock);
    return code;
}

#define SET(option, value) (curl_easy_setopt(easy, CURLOPT_##option, (value)) == CURLE_OK)

bool fl_trust_apply(CURL *easy, fl_settings *settings, fl_arena *scratch) {
    const char *file = settings->ca_file, *folder = settings->ca_folder;
    if (shares_openssl) {
        /* libcurl reads nothing there, as its store is replaced. But it reuses a connection only
         * under the same path, and so none that other authorities vouched for. */
        const char *label = fl_arena_print(scratch, "%s:%s", file, folder);
        return label && SET(CAPATH, label) && SET(CAINFO, NULL) &&
               SET(SSL_CTX_FUNCTION, give_store) && SET(SSL_CTX_DATA, settings);
    }
    /* NULL drops the place that libcurl was built with. A TLS library that takes no folder refuses
     * the option. */
    (void)SET(CAPATH, folder[0] ? folder : NULL);
    return SET(CAINFO, file[0] ? file : NULL);
}

#endif
