/* Azure Storage's Shared Key. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/azure.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <string.h>

enum {
    DIGEST_BYTES = 32
};

/* By hand, since strftime() follows the locale. */
const char *fl_azure_date(time_t now, fl_arena *arena) {
    static const char days[] = "SunMonTueWedThuFriSat",
                      months[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
    struct tm utc;
    gmtime_r(&now, &utc);
    return fl_arena_print(arena, "x-ms-date:%.3s, %02d %.3s %d %02d:%02d:%02d GMT",
                          &days[3 * (size_t)utc.tm_wday], utc.tm_mday,
                          &months[3 * (size_t)utc.tm_mon], utc.tm_year + 1900, utc.tm_hour,
                          utc.tm_min, utc.tm_sec);
}

/* "a=1&b=2" becomes "\na:1\nb:2", decoded. The values hold no '&' or '=' before that. */
static const char *canonical_query(const char *query, fl_arena *arena) {
    char *text = fl_arena_print(arena, "%s%s", query[0] ? "&" : "", query);
    for (char *c = text; c && (c = strpbrk(c, "&=")); c++)
        *c = *c == '&' ? '\n' : ':';
    return text && fl_uri_decode_at(text, text, false) ? text : NULL;
}

static bool sign_text(const char *key, const char *text, uint8_t out[DIGEST_BYTES],
                      fl_arena *arena) {
    size_t length = strlen(key);
    uint8_t *decoded = fl_arena_alloc(arena, length, 1);
    int size = decoded ? EVP_DecodeBlock(decoded, (const uint8_t *)key, (int)length) : -1;
    size -= (int)(length - strcspn(key, "=")); /* it decodes the padding too */
    return size > 0 &&
           HMAC(EVP_sha256(), decoded, size, (const uint8_t *)text, strlen(text), out, NULL);
}

bool fl_azure_sign(const fl_attempt *attempt, const fl_azure_account *account, time_t now,
                   const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena) {
    fl_slice path = fl_uri_parse(attempt->url, true).path;
    const char *date = fl_azure_date(now, arena), *query = canonical_query(attempt->query, arena);
    const char *length =
        attempt->body_bytes ? fl_arena_print(arena, "%zu", attempt->body_bytes) : "";
    if (!date || !query || !length)
        return false;
    /* The empty lines are for standard headers that are never sent. */
    const char *text =
        fl_arena_print(arena, "%s\n\n\n%s\n\n\n\n\n%s\n\n\n%s\n%s\n" FL_AZURE_VERSION "\n/%s%.*s%s",
                       attempt->method, length, attempt->if_match ? attempt->if_match : "",
                       attempt->range ? attempt->range : "", date, account->name, (int)path.size,
                       path.data, query);
    uint8_t digest[DIGEST_BYTES], signature[2 * DIGEST_BYTES];
    if (!text || !sign_text(account->key, text, digest, arena))
        return false;
    EVP_EncodeBlock(signature, digest, sizeof digest);
    headers[0] = fl_arena_print(arena, "Authorization: SharedKey %s:%s", account->name, signature);
    headers[1] = date;
    return headers[0];
}

#endif
