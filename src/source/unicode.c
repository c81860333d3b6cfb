#include "source/unicode.h"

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

void fl_sort_names(const char **names, size_t count) {
    if (count)
        qsort((void *)names, count, sizeof *names, compare_pointed_names);
}

static size_t put_character(uint32_t point, char *into) {
    static const uint8_t lead[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t length = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, point >>= 6)
        into[i] = (char)(0x80 | (point & 0x3f));
    into[0] = (char)(lead[length] | point);
    return length;
}

static bool is_combining(uint32_t point) {
    return point >= 0x300 && point <= 0x36f;
}

bool fl_has_combining_mark(fl_slice text) {
    const uint8_t *at = (const uint8_t *)text.data, *end = at + text.size;
    while (at < end)
        if (is_combining(take_character(&at, (size_t)(end - at))))
            return true;
    return false;
}

size_t fl_fold_spelling(fl_slice text, bool blurs_accents, char *into) {
    const uint8_t *at = (const uint8_t *)text.data, *end = at + text.size;
    size_t size = 0;
    while (at < end) {
        uint32_t point = take_character(&at, (size_t)(end - at));
        if (point >= 0xff01 && point <= 0xff5e)
            point -= 0xff01 - '!';
        if (blurs_accents && is_combining(point) && size && (uint8_t)into[size - 1] < 0x80)
            into[size - 1] = '?';
        else if (blurs_accents && point >= 0xc0 && point <= 0x24f)
            into[size++] = '?';
        else if (point < 0x80 || is_surrogate(point))
            into[size++] = fl_lower((char)point);
        else
            size += put_character(point, into + size);
    }
    return size - (size && into[size - 1] == '.');
}

static uint32_t unit_at(const uint8_t *bytes, bool is_big_endian) {
    return (uint32_t)bytes[!is_big_endian] << 8 | bytes[is_big_endian];
}

bool fl_utf16_to_utf8(fl_bytes text, bool is_big_endian, char *into, size_t *written_bytes) {
    *written_bytes = 0;
    for (size_t at = 0; at + 2 <= text.size; at += 2) {
        uint32_t point = unit_at(text.data + at, is_big_endian);
        if (is_surrogate(point)) {
            at += 2;
            uint32_t low = at + 2 <= text.size ? unit_at(text.data + at, is_big_endian) : 0;
            if (point >= 0xdc00 || low < 0xdc00 || low > 0xdfff)
                return false;
            point = 0x10000 + ((point - 0xd800) << 10) + (low - 0xdc00);
        }
        *written_bytes += put_character(point, into + *written_bytes);
    }
    return text.size % 2 == 0;
}

bool fl_starts_as_wide_text(fl_bytes head) {
    const uint8_t *at = head.data;
    if (head.size >= 2 && (memcmp(at, "\xff\xfe", 2) == 0 || memcmp(at, "\xfe\xff", 2) == 0))
        return true;
    return head.size >= 4 && ((!at[0] && !at[2]) || (!at[1] && !at[3]));
}
