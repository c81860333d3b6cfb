/* The storage account and its credentials, from a source's options and the variables of adlfs and
 * the Azure CLI. */
#include "io/http/credentials.h"
#include "io/providers/azure.h"
#include "io/providers/uri.h"

#include <string.h>

#define SPACES " \t\r\n"

/* Microsoft publishes these for its emulators. */
static const fl_azure_account development = {
    "devstoreaccount1",
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==", "",
    "http://127.0.0.1:10000/devstoreaccount1", ""};

static const char *trimmed(fl_settings *s, fl_slice text) {
    text = fl_slice_after(text, FL_MIN(strspn(text.data, SPACES), text.size));
    while (text.size && strchr(SPACES, text.data[text.size - 1]))
        text.size--;
    return fl_settings_check(s, fl_arena_copy(&s->arena, text.data, text.size));
}

static const char *first_of(const char *first, const char *second) {
    return first[0] ? first : second;
}

/* An endpoint tells it as https://NAME.blob.SUFFIX, or as an emulator's http://HOST/NAME. */
static void find_name(fl_settings *s, fl_azure_account *account) {
    fl_uri url = fl_uri_parse(account->endpoint, true);
    fl_slice name = {url.host.data, strspn(url.host.data, FL_AZURE_LETTERS)};
    if (account->name[0] || !url.scheme.size)
        return;
    if (strncmp(name.data + name.size, ".blob.", 6) != 0) {
        name.data = url.path.data + (url.path.size > 0);
        name.size = strspn(name.data, FL_AZURE_LETTERS);
    }
    account->name = trimmed(s, name);
}

/* Such as "AccountName=a;AccountKey=b". Its parts for other services are passed over. */
static fl_azure_account read_connection(fl_settings *s, const char *text, const char *origin) {
    fl_azure_account found = {"", "", "", "", ""};
    const char *protocol = "https", *uses_emulator = "";
    const struct {
        const char *name, **value;
    } parts[] = {{"accountname", &found.name},
                 {"accountkey", &found.key},
                 {"sharedaccesssignature", &found.sas},
                 {"blobendpoint", &found.endpoint},
                 {"endpointsuffix", &found.suffix},
                 {"defaultendpointsprotocol", &protocol},
                 {"usedevelopmentstorage", &uses_emulator}};
    bool is_valid = true;
    for (const char *at = text; *(at += strspn(at, ";" SPACES)); at += strcspn(at, ";")) {
        fl_slice name = {at, strcspn(at, "=;")};
        is_valid &= at[name.size] == '=';
        const char *value = at + name.size + is_valid;
        for (size_t i = 0; is_valid && i < FL_COUNT(parts); i++)
            if (fl_slice_matches(name, parts[i].name))
                *parts[i].value = trimmed(s, (fl_slice){value, strcspn(value, ";")});
    }
    if (fl_slice_matches(fl_slice_of(uses_emulator), "true"))
        return development;
    if (text[0] && (!is_valid || !(found.name[0] || found.endpoint[0])))
        s->problem = FL_SETTINGS_PRINT(
            s, "%s must be like AccountName=NAME;AccountKey=KEY, or have a BlobEndpoint", origin);
    if (!found.endpoint[0] && fl_slice_matches(fl_slice_of(protocol), "http"))
        found.endpoint = FL_SETTINGS_PRINT(s, "http://%s.blob.%s", found.name,
                                           first_of(found.suffix, "core.windows.net"));
    find_name(s, &found);
    return found;
}

static bool has_secret(const fl_azure_account *account) {
    return account->key[0] || account->sas[0];
}

static bool is_located(const fl_azure_account *account) {
    return account->name[0] || account->endpoint[0];
}

/* Fills the gaps in `account` from `other`, unless that may be another account. */
static void complete(fl_azure_account *account, const fl_azure_account *other, bool takes_secret) {
    if (account->name[0] && other->name[0] ? strcmp(account->name, other->name) != 0
                                           : is_located(account) && is_located(other))
        return;
    if (takes_secret && !has_secret(account)) {
        account->key = other->key;
        account->sas = other->sas;
    }
    account->name = first_of(account->name, other->name);
    account->endpoint = first_of(account->endpoint, other->endpoint);
    account->suffix = first_of(account->suffix, other->suffix);
}

static const char *either_variable(const char *first, const char *second) {
    return fl_variable(first, fl_variable(second, ""));
}

static fl_azure_account read_variables(fl_settings *s, const fl_azure_account *own) {
    const char *variable = "AZURE_STORAGE_CONNECTION_STRING";
    fl_azure_account joined = read_connection(s, fl_variable(variable, ""), variable);
    fl_azure_account apart = {
        either_variable("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"),
        either_variable("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"),
        fl_variable("AZURE_STORAGE_SAS_TOKEN", ""),
        fl_variable("AZURE_STORAGE_SERVICE_ENDPOINT", ""), ""};
    find_name(s, &apart);
    if (own->name[0] && is_located(&joined) && strcmp(own->name, joined.name) != 0)
        return apart;
    complete(&joined, &apart, true);
    return joined;
}

static fl_azure_account read_options(fl_settings *s) {
    const char *host = fl_option(s, "account_host", NULL);
    fl_azure_account own = {
        fl_option(s, "account_name", ""), fl_option(s, "account_key", ""),
        fl_option(s, "sas_token", ""),
        fl_option(s, "endpoint", host ? FL_SETTINGS_PRINT(s, "https://%s", host) : ""), ""};
    fl_azure_account joined = read_connection(s, fl_option(s, "connection_string", ""),
                                              "storage_options: connection_string");
    if (own.name[0] && joined.name[0] && strcmp(own.name, joined.name) != 0)
        s->problem = "storage_options: account_name and connection_string name two accounts";
    own.name = first_of(own.name, joined.name);
    own.endpoint = first_of(own.endpoint, joined.endpoint);
    own.suffix = joined.suffix;
    find_name(s, &own);
    if (!has_secret(&own)) {
        own.key = joined.key;
        own.sas = joined.sas;
    }
    return own;
}

static bool is_base64(const char *text) {
    size_t length = strlen(text);
    size_t digits =
        strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/");
    return length % 4 == 0 && length - digits <= 2 && strspn(text + digits, "=") == length - digits;
}

static void take_secret(fl_settings *s, fl_azure_account *account) {
    account->key = trimmed(s, fl_slice_of(account->key));
    if (account->key[0]) {
        account->sas = "";
        s->account = fl_account_of("key", account->key);
        if (!is_base64(account->key))
            s->problem = "the Azure account key is not in Base64; was it cut short?";
        return;
    }
    const char *sas = trimmed(s, fl_slice_of(account->sas));
    sas = fl_settings_check(s,
                            fl_uri_encode(fl_slice_of(sas + (sas[0] == '?')), "%&=:/,", &s->arena));
    account->sas = sas;
    if (strncmp(sas, "sig=", 4) != 0 && !strstr(sas, "&sig="))
        s->problem = "the Azure SAS token has no sig=; give only the part of its URL after the '?'";
    /* As for a signed URL, a renewal keeps what is cached. */
    fl_uri signed_url = {.query = fl_slice_of(FL_SETTINGS_PRINT(s, "?%s", sas))};
    s->account = fl_uri_hash_query(fl_account_of("sas", ""), &signed_url) | 1;
}

void fl_azure_configure(fl_settings *s) {
    fl_azure_account *account = s->own = fl_arena_alloc(&s->arena, 1, sizeof *account);
    s->lacks_memory |= !account;
    if (!account)
        return;
    *account = read_options(s);
    bool asks_callback = fl_option(s, "credential", NULL) || fl_option(s, "client_id", NULL);
    bool is_anonymous = fl_option(s, "anon", NULL)
                            ? fl_option_is_on(s, "anon")
                            : !has_secret(account) && !asks_callback &&
                                  fl_is_on(fl_slice_of(fl_variable("AZURE_STORAGE_ANON", "")));
    if (!fl_option(s, "connection_string", NULL)) {
        fl_azure_account general = read_variables(s, account);
        complete(account, &general, !asks_callback);
    }
    account->suffix = first_of(account->suffix, "core.windows.net");

    if (is_anonymous)
        account->key = account->sas = "";
    if (is_anonymous || has_secret(account))
        s->callback = NULL;
    if (has_secret(account))
        take_secret(s, account);
    if (account->name[strspn(account->name, FL_AZURE_LETTERS)])
        s->problem = "the name of an Azure storage account has only small letters and digits";
    else if (account->name[0] && !account->endpoint[0])
        account->endpoint =
            FL_SETTINGS_PRINT(s, "https://%s.blob.%s", account->name, account->suffix);
    if (account->endpoint[0])
        fl_settings_set_endpoint(s, account->endpoint, "the Azure endpoint");
    s->realm = account->endpoint = s->endpoint;
}
