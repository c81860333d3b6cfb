/* The provider of hf:// URIs. Its variables and files are those of huggingface_hub. */
#include "io/providers/hub.h"

#include "cache/entry.h"
#include "io/providers/remote.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define LOG_IN "log in with `hf auth login`, or set HF_TOKEN"
#define ACCEPT_TERMS "the repository is gated; accept its terms on its page on the Hub"

/* ---- Settings -------------------------------------------------------------------------------- */

static const char *find_path(fl_settings *s, const char *given, const char *name) {
    const char *caches = fl_variable("XDG_CACHE_HOME", "~/.cache");
    const char *home = fl_variable("HF_HOME", FL_SETTINGS_PRINT(s, "%s/huggingface", caches));
    return fl_settings_expand_home(s, given ? given : FL_SETTINGS_PRINT(s, "%s/%s", home, name));
}

/* Tokens that expire are left to huggingface_hub, which the callback asks. */
static void find_token(fl_settings *s) {
    const char *option = fl_option(s, "token", NULL);
    fl_uri endpoint = fl_uri_parse(s->endpoint, true);
    if (option && strcmp(option, "true") != 0) {
        fl_take_bearer_token(s, fl_slice_of(option));
    } else if (!option &&
               (fl_is_on(fl_slice_of(fl_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", ""))) ||
                !fl_uri_is_confidential(&endpoint))) {
        s->callback = NULL;
    } else if (!s->callback || !fl_variable("HF_OIDC_RESOURCE", NULL)) {
        const char *given = fl_variable("HF_TOKEN", fl_variable("HUGGING_FACE_HUB_TOKEN", NULL));
        const char *path = find_path(s, fl_variable("HF_TOKEN_PATH", NULL), "token");
        fl_slice token = given ? fl_slice_of(given) : fl_settings_read_file(s, path);
        bool expires = !given && token.size > 9 && memcmp(token.data, "hf_oauth_", 9) == 0;
        if (!expires || !s->callback)
            fl_take_bearer_token(s, token);
    }
}

static void configure(fl_settings *s) {
    const char *endpoint = fl_option(s, "endpoint", NULL);
    fl_settings_set_endpoint(
        s, endpoint ? endpoint : fl_variable("HF_ENDPOINT", "https://huggingface.co"),
        endpoint ? "storage_options: endpoint" : "HF_ENDPOINT");
    s->realm = s->endpoint;
    s->own = (void *)find_path(
        s, fl_variable("HF_HUB_CACHE", fl_variable("HUGGINGFACE_HUB_CACHE", NULL)), "hub");
    if (fl_is_on(
            fl_slice_of(fl_variable("HF_HUB_OFFLINE", fl_variable("TRANSFORMERS_OFFLINE", "")))))
        s->why_offline = FL_SETTINGS_PRINT(
            s,
            "HF_HUB_OFFLINE is set, and neither Feedline's cache nor %s has this; run once without "
            "it, or fetch the repository with `hf download`",
            (const char *)s->own);
    find_token(s);
}

/* ---- Requests -------------------------------------------------------------------------------- */

static fl_status check(const fl_uri *uri, bool is_listing, fl_error *err) {
    fl_hub_name name;
    FL_TRY(fl_hub_parse(uri, &name, err));
    return name.path[0] || is_listing ? FL_OK
                                      : fl_fail_os(err, EISDIR, "this is a repository, not a file");
}

/* A query is the API's verb, and then what follows the revision. */
static const char *address(const fl_attempt *attempt, fl_arena *arena) {
    fl_hub_name name;
    if (fl_hub_parse(&attempt->uri, &name, NULL) != FL_OK)
        return ""; /* `check` lets no request come this far */
    const char *endpoint = attempt->settings->endpoint, *query = attempt->query;
    const char *revision = fl_uri_encode(fl_slice_of(name.revision), "", arena);
    const char *path = fl_uri_encode(fl_slice_of(name.path), "/", arena);
    if (!revision || !path)
        return NULL;
    int verb = (int)strcspn(query, "/?");
    if (verb)
        return fl_arena_print(arena, "%s/api/%s/%.*s/%.*s/%.*s/%s%s", endpoint, name.kind,
                              FL_SHOWN(name.owner), FL_SHOWN(name.name), verb, query, revision,
                              query + verb);
    bool is_model = strcmp(name.kind, "models") == 0;
    return fl_arena_print(arena, "%s/%s%s%.*s/%.*s/resolve/%s%s", endpoint,
                          is_model ? "" : name.kind, is_model ? "" : "/", FL_SHOWN(name.owner),
                          FL_SHOWN(name.name), revision, path);
}

static const char *list_query(const fl_page_request *request, fl_arena *arena) {
    const char *start = request->prefix.data, *end = memrchr(start, '/', request->prefix.size);
    const char *folder = fl_uri_encode(fl_slice_between(start, end ? end : start), "", arena);
    const char *next = fl_uri_encode(fl_slice_of(request->token), FL_URL_MARKS, arena);
    if (!folder || !next)
        return NULL;
    const char *first = request->groups_folders ? "?recursive=false" : "?recursive=true";
    return fl_arena_print(arena, "tree%s%s%s", folder[0] ? "/" : "", folder,
                          next[0] ? next : first);
}

static const char *advise_on_denial(const fl_refusal *refusal, bool is_token_refused) {
    fl_uri endpoint = fl_uri_parse(refusal->settings->endpoint, true);
    bool is_gated = strcmp(refusal->code, "GatedRepo") == 0;
    if (!fl_uri_is_confidential(&endpoint))
        return "the repository does not exist or needs a token, and none is sent over plain http; "
               "give HF_ENDPOINT as https";
    if (is_token_refused)
        return "the token is not valid, or no longer; " LOG_IN;
    if (!refusal->was_authorized)
        return is_gated
                   ? ACCEPT_TERMS ", and " LOG_IN
                   : "the repository does not exist or is private; check its name, and " LOG_IN;
    if (is_gated)
        return ACCEPT_TERMS " as the token's owner, and let the token read gated repositories";
    return "may the token read this repository, and is the repository enabled?";
}

static void classify(fl_refusal *refusal) {
    if (refusal->kind == FL_REFUSAL_NONE || refusal->kind == FL_REFUSAL_TRANSIENT)
        return;
    if (refusal->is_elsewhere) {
        refusal->kind = refusal->kind == FL_REFUSAL_ABSENT ? FL_REFUSAL_OTHER : refusal->kind;
        refusal->advice = "the host to which the Hub redirects refuses the request; does a proxy "
                          "or a firewall block it?";
        return;
    }
    fl_slice code = fl_header(refusal->headers, "x-error-code");
    if (code.size < sizeof refusal->code &&
        strspn(code.data, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ") == code.size)
        memcpy(refusal->code, code.data, code.size + 1);
    bool is_token_refused = refusal->status == 401 && refusal->was_authorized;
    if (is_token_refused && refusal->settings->callback)
        refusal->kind = FL_REFUSAL_EXPIRED;
    refusal->advice = advise_on_denial(refusal, is_token_refused);
    if (fl_slice_matches(code, "RevisionNotFound")) {
        refusal->missing = "revision";
        refusal->remedy = "after the @, give a branch, a tag or a commit of the repository. Only "
                          "datasets that the Hub has converted have ~parquet";
    } else if (fl_slice_matches(code, "RepoNotFound")) {
        refusal->missing = "repository";
        refusal->remedy = "or it is private, and the token may not read it. A dataset's URI starts "
                          "with hf://datasets/";
    }
}

static const fl_repository_ops repository_ops = {
    .tag_header = "x-linked-etag",
    .size_header = "x-linked-size",
    .split = fl_hub_split,
    .is_pinned = fl_hub_is_pinned,
    .find_copy = fl_hub_find_copy,
    .list_copy = fl_hub_list_copy,
};

const fl_provider fl_hub_provider = {
    .schemes = {"hf"},
    .credentials_name = "Hugging Face credentials",
    .follows_redirects = true,
    .revision_header = "etag",
    .option_names = (const char *const[]){"token", "endpoint", NULL},
    .configure = configure,
    .check = check,
    .address = address,
    .authorize = fl_authorize_bearer,
    .classify = classify,
    .list_query = list_query,
    .parse_page = fl_hub_parse_page,
    .repository = &repository_ops,
};

/* ---- Commits --------------------------------------------------------------------------------- */

/* The last answer for each revision, as its 40 digits, for use offline. */
static const fl_cache_kind commits_kind = {"commits", 1};

static fl_status ask_for_commit(const char *uri, fl_hash128 key, char commit[FL_COMMIT_BYTES],
                                fl_error *err) {
    fl_awaited got = {.transfer.extent.uri = uri,
                      .call = {.method = "GET", .query = "revision?expand=sha"}};
    FL_TRY(fl_awaited_run(&got, err));
    fl_status status =
        fl_hub_parse_commit((fl_bytes){got.transfer.data, got.transfer.size_bytes}, commit, err);
    fl_awaited_free(&got);
    if (status == FL_OK)
        fl_cache_write(commits_kind, key, &(fl_bytes){(uint8_t *)commit, FL_COMMIT_BYTES - 1}, 1);
    return status;
}

static bool recall_commit(fl_hash128 key, char commit[FL_COMMIT_BYTES]) {
    fl_cache_entry entry;
    fl_cache_read(commits_kind, key, &entry);
    fl_slice text = {(const char *)entry.content.data, entry.content.size};
    bool is_found = fl_hub_is_commit(text);
    if (is_found)
        snprintf(commit, FL_COMMIT_BYTES, "%.*s", FL_SHOWN(text));
    fl_cache_release(&entry);
    return is_found;
}

static fl_status find_commit(const char *uri, char commit[FL_COMMIT_BYTES], fl_error *err) {
    fl_uri parts;
    fl_hub_name name;
    FL_TRY(fl_remote_split(uri, &parts, err));
    FL_TRY(fl_hub_parse(&parts, &name, err));
    if (fl_hub_is_pinned(&parts)) {
        memcpy(commit, name.revision, FL_COMMIT_BYTES);
        return FL_OK;
    }
    fl_settings *settings;
    FL_TRY(fl_settings_get_valid(&parts, true, &settings, err));
    uint64_t seed =
        fl_hash_text(fl_hash_text(fl_hash_text(0, settings->realm), name.kind), name.revision);
    fl_hash128 key = fl_hash_bytes128(seed, name.owner.data, name.owner.size + 1 + name.name.size);
    bool is_offline = settings->why_offline;
    bool is_known =
        fl_hub_read_ref(settings, &name, name.revision, commit) || recall_commit(key, commit);
    fl_settings_release(settings);
    fl_status status = is_offline && is_known ? FL_OK : ask_for_commit(uri, key, commit, err);
    if (status == FL_ERR_STORAGE && is_known && err && err->os_error != EACCES &&
        err->os_error != ENOENT)
        fl_error_prefix(
            err,
            "the Hub cannot say what is newest, but HF_HUB_OFFLINE=1 would read what is cached: ");
    return status;
}

fl_status fl_hub_find_commit(const char *uri, char commit[FL_COMMIT_BYTES], fl_error *err) {
    fl_status status = find_commit(uri, commit, err);
    if (status != FL_OK)
        fl_name_uri(err, uri);
    return status;
}
