#include "sources/unicode.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

static bool is_surrogate(uint32_t point) {
    return point >= 0xd800 && point <= 0xdfff;
}

/* Takes one character. A byte that starts none comes back as a surrogate. It reads nothing past a
 * zero byte, so `left` may be too large for a terminated string. */
static uint32_t take_character(const uint8_t **text, size_t left) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (*text)++;
    if (bytes[0] < 0x80)
        return bytes[0];
    uint32_t escaped = 0xdc00U + bytes[0];
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > left)
        return escaped;
    uint32_t point = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return escaped;
        point = point << 6 | (bytes[i] & 0x3f);
    }
    if (point < smallest[length] || point > 0x10ffff || is_surrogate(point))
        return escaped;
    *text = bytes + length;
    return point;
}

bool fl_is_utf8(fl_slice text) {
    const uint8_t *at = (const uint8_t *)text.data, *end = at + text.size;
    while (at < end) {
        uint64_t word = UINT64_MAX;
        if ((size_t)(end - at) >= sizeof word)
            memcpy(&word, at, sizeof word);
        if (!(word & UINT64_C(0x8080808080808080)))
            at += sizeof word;
        else if (is_surrogate(take_character(&at, (size_t)(end - at))))
            return false;
    }
    return true;
}

int fl_compare_names(const char *a, const char *b) {
    const uint8_t *left = (const uint8_t *)a, *right = (const uint8_t *)b;
    size_t same = 0;
    while (left[same] && left[same] == right[same])
        same++;
    if ((left[same] | right[same]) < 0x80)
        return left[same] - right[same];
    for (;;) {
        uint32_t first = take_character(&left, SIZE_MAX), second = take_character(&right, SIZE_MAX);
        if (first != second)
            return first < second ? -1 : 1;
    }
}

static int compare_pointed_names(const void *a, const void *b) {
    return fl_compare_names(*(const char *const *)a, *(const char *const *)b);
}

const char **fl_sorted_names(const fl_strings *names) {
    const char **sorted = (const char **)fl_alloc(names->count, sizeof *sorted);
    if (!sorted)
        return NULL;
    for (size_t i = 0; i < names->count; i++)
        sorted[i] = fl_strings_get(names, i).data;
    qsort((void *)sorted, names->count, sizeof *sorted, compare_pointed_names);
    return sorted;
}

fl_status fl_decode_text(fl_bytes encoded, const char *encoding, char **out, size_t *size_bytes,
                         fl_error *err) {
    *out = NULL;
    *size_bytes = 0;
    iconv_t decoder = iconv_open("UTF-8", encoding);
    if ((intptr_t)decoder == -1)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "this system cannot decode '%s'; `iconv -l` lists the encodings that it can",
                       encoding);
    /* One byte may be a character that takes three. */
    size_t room_bytes = 3 * encoded.size + 1;
    char *from = (char *)encoded.data, *to = *out = fl_alloc(room_bytes, 1);
    bool is_decoded = to && iconv(decoder, &from, &encoded.size, &to, &room_bytes) != SIZE_MAX;
    iconv_close(decoder);
    if (!*out)
        return fl_fail_memory(err);
    *size_bytes = (size_t)(to - *out);
    return is_decoded ? FL_OK
                      : fl_fail(err, FL_ERR_CORRUPT,
                                "the text is not valid %s; was it saved in another encoding, or "
                                "cut short?",
                                encoding);
}

bool fl_starts_as_wide_text(fl_bytes head) {
    const uint8_t *at = head.data;
    if (head.size >= 2 && (memcmp(at, "\xff\xfe", 2) == 0 || memcmp(at, "\xfe\xff", 2) == 0))
        return true;
    return head.size >= 4 && ((!at[0] && !at[2]) || (!at[1] && !at[3]));
}
