/* AWS Signature Version 4. */
#ifdef FL_HAVE_REMOTE

#include "io/providers/s3.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <string.h>

enum {
    DIGEST_BYTES = 32
};

static const char empty_hash[] = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

static void to_hex(const uint8_t digest[DIGEST_BYTES], char out[FL_SHA256_TEXT_BYTES]) {
    for (size_t i = 0; i < DIGEST_BYTES; i++) {
        *out++ = "0123456789abcdef"[digest[i] >> 4];
        *out++ = "0123456789abcdef"[digest[i] & 15];
    }
    *out = '\0';
}

bool fl_sha256_text(fl_bytes data, char out[FL_SHA256_TEXT_BYTES]) {
    uint8_t digest[DIGEST_BYTES];
    if (!EVP_Digest(data.data, data.size, digest, NULL, EVP_sha256(), NULL))
        return false;
    to_hex(digest, out);
    return true;
}

static bool hmac(const void *key, size_t key_bytes, const char *text, uint8_t out[DIGEST_BYTES]) {
    uint8_t digest[DIGEST_BYTES];
    if (!HMAC(EVP_sha256(), key, (int)key_bytes, (const uint8_t *)text, strlen(text), digest, NULL))
        return false;
    memcpy(out, digest, sizeof digest);
    return true;
}

/* The key of a day and a region takes four of a signature's five HMACs, so the last one is kept. */
static const uint8_t *derive_key(const char *secret, const char *day, const char *region,
                                 fl_arena *arena) {
    static _Thread_local char made_from[512];
    static _Thread_local uint8_t key[DIGEST_BYTES];
    const char *source = fl_arena_print(arena, "%s/%s/AWS4%s", day, region, secret);
    if (!source)
        return NULL;
    if (strcmp(source, made_from) == 0)
        return key;
    made_from[0] = '\0';
    const char *first = source + strlen(day) + strlen(region) + 2;
    if (!hmac(first, strlen(first), day, key) || !hmac(key, sizeof key, region, key) ||
        !hmac(key, sizeof key, "s3", key) || !hmac(key, sizeof key, "aws4_request", key))
        return NULL;
    if (strlen(source) < sizeof made_from)
        memcpy(made_from, source, strlen(source) + 1);
    return key;
}

bool fl_s3_sign(const fl_attempt *attempt, const fl_keys *keys, time_t now,
                const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena) {
    fl_uri url = fl_uri_parse(attempt->url, true);
    struct tm utc;
    char moment[32], day[16], hash[FL_SHA256_TEXT_BYTES];
    gmtime_r(&now, &utc);
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", &utc);
    strftime(day, sizeof day, "%Y%m%d", &utc);
    const char *token = keys->session_token;
    const char *body_hash = attempt->body_hash ? attempt->body_hash : empty_hash;
    const char *names = token[0] ? "host;x-amz-content-sha256;x-amz-date;x-amz-security-token"
                                 : "host;x-amz-content-sha256;x-amz-date";
    const char *canonical = fl_arena_print(
        arena, "%s\n%.*s\n%s\nhost:%.*s\nx-amz-content-sha256:%s\nx-amz-date:%s\n%s%s%s\n%s\n%s",
        attempt->method, (int)url.path.size, url.path.data, attempt->query, (int)url.host.size,
        url.host.data, body_hash, moment, token[0] ? "x-amz-security-token:" : "", token,
        token[0] ? "\n" : "", names, body_hash);
    if (!canonical ||
        !fl_sha256_text((fl_bytes){(const uint8_t *)canonical, strlen(canonical)}, hash))
        return false;
    const char *signed_text =
        fl_arena_print(arena, "AWS4-HMAC-SHA256\n%s\n%s/%s/s3/aws4_request\n%s", moment, day,
                       attempt->region, hash);
    const uint8_t *key = derive_key(keys->secret_key, day, attempt->region, arena);
    uint8_t signature[DIGEST_BYTES];
    if (!signed_text || !key || !hmac(key, DIGEST_BYTES, signed_text, signature))
        return false;
    to_hex(signature, hash);
    headers[0] = fl_arena_print(arena,
                                "Authorization: AWS4-HMAC-SHA256 Credential=%s/%s/%s/s3/"
                                "aws4_request, SignedHeaders=%s, Signature=%s",
                                keys->access_key, day, attempt->region, names, hash);
    headers[1] = fl_arena_print(arena, "x-amz-content-sha256: %s", body_hash);
    headers[2] = fl_arena_print(arena, "x-amz-date: %s", moment);
    /* libcurl would leave a default port out of the host that was signed. */
    headers[3] = fl_arena_print(arena, "Host: %.*s", (int)url.host.size, url.host.data);
    headers[4] = token[0] ? fl_arena_print(arena, "x-amz-security-token: %s", token) : NULL;
    return headers[0] && headers[1] && headers[2] && headers[3] && (headers[4] || !token[0]);
}

#endif
