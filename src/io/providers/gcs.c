/* The provider of gs:// URIs. It uses Google Cloud Storage's JSON API, as Google's own clients and
 * the emulators do. An object's revision is its generation. */
#include "data/json_parser.h"
#include "io/providers/remote.h"

#include <errno.h>
#include <string.h>

typedef struct gcs_options {
    const char *billing; /* a parameter and its '&', for a requester-pays bucket; or "" */
} gcs_options;

static void read_endpoint(fl_settings *s, const char *emulator) {
    const char *own = fl_option(s, "endpoint_url", NULL);
    if (own)
        fl_settings_set_endpoint(s, own, "storage_options: endpoint_url");
    else if (emulator) /* Google's client for Go takes a bare host */
        fl_settings_set_endpoint(
            s, strstr(emulator, "://") ? emulator : FL_SETTINGS_PRINT(s, "http://%s", emulator),
            "STORAGE_EMULATOR_HOST");
    else
        fl_settings_set_endpoint(s, "https://storage.googleapis.com", "");
    s->realm = s->endpoint;
}

static const char *read_billing(fl_settings *s) {
    const char *project = fl_option(s, "requester_pays", "false");
    if (strcmp(project, "false") == 0)
        return "";
    if (strcmp(project, "true") == 0)
        project = fl_option(s, "project", fl_variable("GOOGLE_CLOUD_PROJECT", ""));
    if (!project[0])
        s->problem = "storage_options: requester_pays needs the project that is to pay";
    project = fl_settings_check(s, fl_uri_encode(fl_slice_of(project), "", &s->arena));
    return FL_SETTINGS_PRINT(s, "userProject=%s&", project);
}

static void configure(fl_settings *s) {
    gcs_options *options = s->own = fl_arena_alloc(&s->arena, 1, sizeof *options);
    s->lacks_memory |= !options;
    if (!options)
        return;
    options->billing = read_billing(s);
    const char *emulator =
        fl_option(s, "endpoint_url", NULL) ? NULL : fl_variable("STORAGE_EMULATOR_HOST", NULL);
    read_endpoint(s, emulator);
    const char *own = fl_option(s, "token", NULL); /* which the callback makes sense of */
    if (fl_option_is_on(s, "anon") || (own ? strcmp(own, "anon") == 0 : emulator != NULL)) {
        s->callback = NULL;
    } else if (!own && (own = fl_variable("CLOUDSDK_AUTH_ACCESS_TOKEN", NULL))) {
        fl_take_bearer_token(s, fl_slice_of(own));
    }
}

#ifdef FL_HAVE_REMOTE

static fl_status check(const fl_uri *uri, bool is_listing, fl_error *err) {
    if (uri->user.size)
        return fl_fail(err, FL_ERR_ARGUMENT, "a gs:// URI takes no keys; see storage_options");
    if (!uri->host.size ||
        strspn(uri->host.data, "abcdefghijklmnopqrstuvwxyz0123456789-_.") < uri->host.size)
        return fl_fail(err, FL_ERR_ARGUMENT, "this is no name of a bucket; write gs://bucket/name");
    if (uri->path.size <= 1 && !is_listing)
        return fl_fail_os(err, EISDIR, "this is a bucket, not an object");
    return FL_OK;
}

static bool is_upload(const fl_attempt *attempt) {
    return strcmp(attempt->method, "POST") == 0;
}

static const char *address(const fl_attempt *attempt, fl_arena *arena) {
    const char *endpoint = attempt->settings->endpoint;
    const char *billing = ((const gcs_options *)attempt->settings->own)->billing;
    int length = (int)attempt->uri.host.size;
    const char *bucket = attempt->uri.host.data;
    if (!attempt->uri.path.size)
        return fl_arena_print(arena, "%s/storage/v1/b/%.*s/o?%s%s", endpoint, length, bucket,
                              billing, attempt->query);
    const char *name = fl_uri_encode(fl_slice_after(attempt->uri.path, 1), "", arena);
    if (!name)
        return NULL;
    if (is_upload(attempt))
        return fl_arena_print(arena, "%s/upload/storage/v1/b/%.*s/o?%suploadType=media&name=%s",
                              endpoint, length, bucket, billing, name);
    return fl_arena_print(arena, "%s/download/storage/v1/b/%.*s/o/%s?%salt=media", endpoint, length,
                          bucket, name, billing);
}

static bool authorize(const fl_attempt *attempt, const fl_keys *keys,
                      const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena) {
    if (!fl_authorize_bearer(attempt, keys, headers, arena))
        return false;
    if (headers[0] && is_upload(attempt))
        headers[1] = "Content-Type: application/octet-stream";
    return true;
}

static bool says(const fl_refusal *refusal, const char *words) {
    return refusal->body.size &&
           memmem(refusal->body.data, refusal->body.size, words, strlen(words));
}

/* The errors of a download are plain text, and no error has a code for these. None is quoted, since
 * they name the account. */
static void classify(fl_refusal *refusal) {
    if (refusal->kind == FL_REFUSAL_ABSENT && says(refusal, "bucket does not exist")) {
        refusal->missing = "bucket";
    } else if (refusal->status == 400 && says(refusal, "requester pays")) {
        refusal->kind = FL_REFUSAL_DENIED;
        refusal->advice = "the requester pays for this bucket, so name a project in "
                          "storage_options={\"requester_pays\": ...}";
    } else if (!refusal->was_authorized) {
        refusal->advice = "no Google credentials were sent. Install google-auth, and set "
                          "GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth application-default "
                          "login`";
    } else if (refusal->status == 401) {
        refusal->kind = FL_REFUSAL_EXPIRED;
    } else {
        refusal->advice = "the account needs a role such as Storage Object Viewer on the bucket";
    }
}

static const char *list_query(const fl_page_request *request, fl_arena *arena) {
    const char *prefix = fl_uri_encode(request->prefix, "", arena);
    const char *token = fl_uri_encode(fl_slice_of(request->token), "", arena);
    if (!prefix || !token)
        return NULL;
    return fl_arena_print(arena,
                          "fields=kind,nextPageToken,prefixes,items(name,size,generation)&"
                          "prettyPrint=false&%s%s%s%s%sprefix=%s",
                          request->groups_folders ? "delimiter=%2F&" : "",
                          request->wants_one ? "maxResults=1&" : "", token[0] ? "pageToken=" : "",
                          token, token[0] ? "&" : "", prefix);
}

/* ---- Listings -------------------------------------------------------------------------------- */

typedef struct page_reader {
    fl_page *page;
    char member[16], field[16]; /* the last keys of the page and of an item */
    size_t entries;
    fl_revision revision;
    bool has_size, is_listing;
} page_reader;

static fl_status add_name(fl_strings *names, const fl_json_event *event, fl_error *err) {
    if (event->type != FL_JSON_STRING || memchr(event->text.data, 0, event->text.size))
        return FL_ERR_CORRUPT;
    return fl_strings_add(names, event->text) ? FL_OK : fl_fail_memory(err);
}

static fl_status end_item(page_reader *r, fl_error *err) {
    fl_page *page = r->page;
    if (!r->has_size || page->keys.count != r->entries + 1)
        return FL_ERR_CORRUPT;
    if (!fl_reserve(&page->revisions, &page->revision_capacity, r->entries + 1, sizeof r->revision))
        return fl_fail_memory(err);
    page->revisions[r->entries++] = r->revision;
    r->revision = (fl_revision){0};
    r->has_size = false;
    return FL_OK;
}

static fl_status read_item(page_reader *r, const fl_json_event *event, fl_error *err) {
    if (event->depth == 2)
        return event->type == FL_JSON_OBJECT       ? FL_OK
               : event->type == FL_JSON_OBJECT_END ? end_item(r, err)
                                                   : FL_ERR_CORRUPT;
    if (strcmp(r->field, "name") == 0)
        return add_name(&r->page->keys, event, err);
    if (strcmp(r->field, "size") == 0)
        r->has_size = fl_parse_size(event->text, &r->revision.size_bytes);
    else if (strcmp(r->field, "generation") == 0)
        r->revision.tag = fl_etag_hash(event->text);
    return FL_OK;
}

/* False, and "", if it does not fit. */
static bool copy_text(char *into, size_t capacity, fl_slice text) {
    bool fits = text.size < capacity && (!text.size || !memchr(text.data, 0, text.size));
    if (fits && text.size)
        memcpy(into, text.data, text.size);
    into[fits ? text.size : 0] = '\0';
    return fits;
}

static fl_status read_event(void *user, const fl_json_event *event, fl_error *err) {
    page_reader *r = user;
    if (event->type == FL_JSON_KEY) {
        if (event->depth == 1 || event->depth == 3)
            copy_text(event->depth == 1 ? r->member : r->field, sizeof r->member, event->text);
    } else if (event->depth == 1 && strcmp(r->member, "kind") == 0) {
        r->is_listing = fl_slice_matches(event->text, "storage#objects");
    } else if (event->depth == 1 && strcmp(r->member, "nextPageToken") == 0) {
        if (event->type != FL_JSON_NULL &&
            (event->type != FL_JSON_STRING ||
             !copy_text(r->page->token, sizeof r->page->token, event->text)))
            return FL_ERR_CORRUPT;
    } else if (event->depth == 2 && strcmp(r->member, "prefixes") == 0) {
        return add_name(&r->page->prefixes, event, err);
    } else if ((event->depth == 2 || event->depth == 3) && strcmp(r->member, "items") == 0) {
        return read_item(r, event, err);
    }
    return FL_OK;
}

static fl_status parse_page(fl_bytes body, const fl_strings *headers, fl_page *out, fl_error *err) {
    (void)headers;
    page_reader r = {.page = out};
    fl_arena arena = {0};
    fl_json_parser *parser;
    fl_status status = fl_json_open(&arena, read_event, &r, &parser, err);
    if (status == FL_OK && body.size)
        status = fl_json_feed(parser, (fl_slice){(const char *)body.data, body.size}, err);
    if (status == FL_OK)
        status = fl_json_finish(parser, err);
    fl_arena_free(&arena);
    if (status == FL_ERR_MEMORY || status == FL_ERR_UNSUPPORTED ||
        (status == FL_OK && r.is_listing && out->keys.count == r.entries))
        return status;
    return fl_fail(err, FL_ERR_STORAGE,
                   "the server's reply is no valid listing; is the endpoint that of Google Cloud "
                   "Storage?");
}

/* One request takes an object of any size. */
static fl_status put(const char *uri, fl_bytes content, fl_error *err) {
    fl_awaited sent = {.transfer.extent.uri = uri, .call = {.method = "POST", .body = content}};
    FL_TRY(fl_awaited_run(&sent, err));
    fl_awaited_free(&sent);
    return FL_OK;
}

#endif

const fl_provider fl_gcs_provider = {
    .schemes = {"gs", "gcs"},
    .credentials_name = "Google credentials",
    .revision_header = "x-goog-generation",
    .tags_every_object = true,
    .option_names =
        (const char *const[]){"token", "anon", "endpoint_url", "project", "requester_pays", NULL},
    .configure = configure,
#ifdef FL_HAVE_REMOTE
    .check = check,
    .address = address,
    .authorize = authorize,
    .classify = classify,
    .list_query = list_query,
    .parse_page = parse_page,
    .put = put,
#endif
};
