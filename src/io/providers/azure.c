/* The provider of az://container/name and abfs[s]://container@account.dfs.core.windows.net/name.
 * Both go to the Blob service, which also serves accounts with a hierarchical namespace. */
#include "io/providers/azure.h"

#include "io/providers/remote.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#ifdef FL_HAVE_REMOTE

/* The parts of a URI's host. The last two are empty if it names no account. */
typedef struct place {
    fl_slice container, account, suffix;
} place;

static place place_of(const fl_uri *uri) {
    const char *start = uri->host.data, *end = start + uri->host.size;
    const char *account = memchr(start, '@', uri->host.size);
    if (!account)
        return (place){uri->host, {end, 0}, {end, 0}};
    const char *service = account + 1 + strspn(account + 1, FL_AZURE_LETTERS);
    size_t skipped = strncmp(service, ".dfs.", 5) == 0    ? 5
                     : strncmp(service, ".blob.", 6) == 0 ? 6
                                                          : 0;
    return (place){fl_slice_between(start, account), fl_slice_between(account + 1, service),
                   fl_slice_between(skipped ? service + skipped : end, end)};
}

/* Whether the settings' endpoint and secret are for the URI's account. */
static bool is_configured(const fl_azure_account *own, const place *where) {
    return !where->account.size || !own->name[0] ||
           fl_slice_equals(where->account, fl_slice_of(own->name));
}

static fl_status check(const fl_uri *uri, bool is_listing, fl_error *err) {
    place where = place_of(uri);
    if (uri->user.size)
        return fl_fail(err, FL_ERR_ARGUMENT, "an Azure URI takes no keys; see storage_options");
    if (!where.container.size ||
        strspn(where.container.data, FL_AZURE_LETTERS "-$") < where.container.size ||
        (where.container.size < uri->host.size && !(where.account.size && where.suffix.size)))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "this is no name of a container; write az://container/name or "
                       "abfs://container@account.dfs.core.windows.net/name");
    if (uri->path.size <= 1 && !is_listing)
        return fl_fail_os(err, EISDIR, "this is a container, not a blob");
    return FL_OK;
}

/* A manifest may name any host, and a token must go only to Azure's. */
static const char *find_problem(const fl_uri *uri, const fl_settings *settings) {
    static const char *const clouds[] = {"core.windows.net", "core.chinacloudapi.cn",
                                         "core.usgovcloudapi.net", NULL};
    const fl_azure_account *own = settings->own;
    place where = place_of(uri);
    if (where.suffix.size && !fl_slice_matches_any(where.suffix, clouds) &&
        !fl_slice_equals(where.suffix, fl_slice_of(own->suffix)))
        return "the URI's host is not one of Azure's; name it as the endpoint in storage_options, "
               "and write az://container/name";
    if (!where.account.size && !own->name[0] && (!own->endpoint[0] || own->key[0]))
        return "no storage account is named; set AZURE_STORAGE_ACCOUNT_NAME, or give "
               "storage_options={\"account_name\": ...}";
    return NULL;
}

static const char *address(const fl_attempt *attempt, fl_arena *arena) {
    const fl_azure_account *own = attempt->settings->own;
    place where = place_of(&attempt->uri);
    bool is_own = is_configured(own, &where);
    const char *endpoint = own->endpoint, *sas = is_own ? own->sas : "", *query = attempt->query;
    if (!is_own || !endpoint[0])
        endpoint = fl_arena_print(arena, "https://%.*s.blob.%.*s", (int)where.account.size,
                                  where.account.data, (int)where.suffix.size, where.suffix.data);
    const char *name = fl_uri_encode(attempt->uri.path, "/", arena);
    if (!endpoint || !name)
        return NULL;
    return fl_arena_print(arena, "%s/%.*s%s%s%s%s%s", endpoint, (int)where.container.size,
                          where.container.data, name, query[0] || sas[0] ? "?" : "", query,
                          query[0] && sas[0] ? "&" : "", sas);
}

static bool authorize(const fl_attempt *attempt, const fl_keys *keys,
                      const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena) {
    fl_azure_account account = *(const fl_azure_account *)attempt->settings->own;
    place where = place_of(&attempt->uri);
    bool is_own = is_configured(&account, &where);
    if (is_own && account.key[0]) {
        if (!account.name[0])
            account.name = fl_arena_copy(arena, where.account.data, where.account.size);
        return account.name && fl_azure_sign(attempt, &account, time(NULL), headers, arena);
    }
    if (!keys->session_token[0] && !(is_own && account.sas[0]))
        return true;
    /* With a SAS, the date alone says that the request was authorized. */
    if (!fl_authorize_bearer(attempt, keys, headers, arena))
        return false;
    const char **date = &headers[headers[0] != NULL];
    return (*date = fl_azure_date(time(NULL), arena));
}

static bool is_directory(const fl_strings *headers) {
    return fl_slice_matches(fl_header(headers, "x-ms-resource-type"), "directory") ||
           fl_slice_matches(fl_header(headers, "x-ms-meta-hdi_isfolder"), "true");
}

static bool has_code(const fl_refusal *refusal, const char *code) {
    return strcmp(refusal->code, code) == 0;
}

/* Only the code is shown, since the rest quotes the request and its signature. */
static void classify(fl_refusal *refusal) {
    const fl_azure_account *own = refusal->settings->own;
    fl_slice code = fl_header(refusal->headers, "x-ms-error-code");
    if (strspn(code.data, FL_AZURE_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == code.size)
        snprintf(refusal->code, sizeof refusal->code, "%s", code.data);
    if (refusal->kind == FL_REFUSAL_NONE && is_directory(refusal->headers)) {
        refusal->kind = FL_REFUSAL_ABSENT;
    } else if (has_code(refusal, "ContainerNotFound")) {
        refusal->missing = "container";
    } else if (!refusal->was_authorized) {
        /* To a stranger, a private container looks absent. */
        if (has_code(refusal, "ResourceNotFound") || has_code(refusal, "PublicAccessNotPermitted"))
            refusal->kind = FL_REFUSAL_DENIED;
        refusal->advice = "no Azure credentials for this account were sent. Set "
                          "AZURE_STORAGE_CONNECTION_STRING, or install azure-identity and run `az "
                          "login`";
    } else if (own->key[0] || own->sas[0]) {
        refusal->advice = own->key[0] ? "are the account key and this machine's clock right?"
                                      : "has the SAS expired, or does it lack a permission?";
    } else if (refusal->status == 401 || has_code(refusal, "AuthenticationFailed")) {
        refusal->kind = FL_REFUSAL_EXPIRED;
    } else {
        refusal->advice = "the identity needs a role such as Storage Blob Data Reader";
    }
}

static const char *list_query(const fl_page_request *request, fl_arena *arena) {
    const char *prefix = fl_uri_encode(request->prefix, "", arena);
    const char *token = fl_uri_encode(fl_slice_of(request->token), "", arena);
    if (!prefix || !token)
        return NULL;
    return fl_arena_print(
        arena, "comp=list%s&include=metadata%s%s%s%s%s&restype=container",
        request->groups_folders ? "&delimiter=%2F" : "", token[0] ? "&marker=" : "", token,
        request->wants_one ? "&maxresults=1" : "", prefix[0] ? "&prefix=" : "", prefix);
}

#endif

const fl_provider fl_azure_provider = {
    .schemes = {"az", "abfs", "abfss"},
    .names_accounts = true,
    .credentials_name = "Azure credentials",
    .revision_header = "etag",
    .tags_every_object = true,
    .version_header = FL_AZURE_VERSION,
    .option_names =
        (const char *const[]){"account_name", "account_key", "sas_token", "connection_string",
                              "credential", "tenant_id", "client_id", "client_secret", "anon",
                              "account_host", "endpoint", NULL},
    .configure = fl_azure_configure,
#ifdef FL_HAVE_REMOTE
    .check = check,
    .find_problem = find_problem,
    .address = address,
    .authorize = authorize,
    .classify = classify,
    .is_directory = is_directory,
    .list_query = list_query,
    .parse_page = fl_azure_parse_page,
    .put = fl_azure_put,
#endif
};
