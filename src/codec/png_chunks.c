/* After the 8-byte signature, each chunk is a 32-bit length, a 4-letter type, the body and a CRC.
 * The body of a text chunk is a keyword, a zero byte, and then:
 *   tEXt  the text
 *   zTXt  a method byte, and the text through zlib
 *   iTXt  a flag for zlib, a method byte, two zero-ended strings, and the text */
#include "codec/png_chunks.h"

#include "codec/format.h"
#include "codec/png_inflate.h"

#define SIGNATURE_BYTES 8
/* Pillow's limit too. Longer text is cut here. */
#define MOST_INFLATED_BYTES ((size_t)1 << 20)

typedef struct chunk_reader {
    fl_bytes file;
    size_t offset;
    bool is_cut;
    char type[5];
    fl_bytes body;
} chunk_reader;

typedef struct text {
    fl_bytes bytes;
    bool is_deflated;
} text;

/* False at IEND, and where no whole chunk follows. */
static bool next_chunk(chunk_reader *reader) {
    if (reader->offset + 8 > reader->file.size)
        return false;
    const uint8_t *start = reader->file.data + reader->offset;
    memcpy(reader->type, start + 4, 4);
    for (int i = 0; i < 4; i++) {
        int letter = start[4 + i] | 0x20;
        if (letter < 'a' || letter > 'z')
            return false;
    }
    if (strcmp(reader->type, "IEND") == 0)
        return false;
    reader->body = (fl_bytes){start + 8, fl_read_big_endian(start, 4)};
    reader->is_cut = reader->body.size > reader->file.size - reader->offset - 8;
    reader->offset += 8 + reader->body.size + 4;
    return !reader->is_cut;
}

bool fl_png_ends_inside_chunk(fl_bytes encoded) {
    chunk_reader reader = {.file = encoded, .offset = SIGNATURE_BYTES};
    while (next_chunk(&reader)) {
    }
    return reader.is_cut;
}

/* Moves past the first `delimiter`, or to the end if there is none. */
static void skip_past(fl_bytes *bytes, uint8_t delimiter) {
    const uint8_t *found = memchr(bytes->data, delimiter, bytes->size);
    size_t skipped = found ? (size_t)(found - bytes->data) + 1 : bytes->size;
    *bytes = (fl_bytes){bytes->data + skipped, bytes->size - skipped};
}

/* Leaves `found` as it is unless the chunk is text under `keyword`, which ends in a zero byte. */
static void match_text(const chunk_reader *reader, fl_bytes keyword, text *found) {
    fl_bytes rest = reader->body;
    if (!fl_bytes_take(&rest, keyword))
        return;
    if (strcmp(reader->type, "tEXt") == 0) {
        *found = (text){rest, false};
    } else if (strcmp(reader->type, "zTXt") == 0 && rest.size >= 1) {
        *found = (text){{rest.data + 1, rest.size - 1}, true};
    } else if (strcmp(reader->type, "iTXt") == 0 && rest.size >= 2) {
        *found = (text){{rest.data + 2, rest.size - 2}, rest.data[0] != 0};
        skip_past(&found->bytes, 0);
        skip_past(&found->bytes, 0);
    }
}

/* Damaged text becomes empty. */
static fl_status inflate_text(text *found, fl_arena *arena, fl_error *err) {
    if (!found->is_deflated)
        return FL_OK;
    uint8_t *plain = fl_arena_alloc(arena, MOST_INFLATED_BYTES, 1);
    size_t size_bytes = MOST_INFLATED_BYTES;
    if (!plain || !fl_png_inflate_text(found->bytes, plain, &size_bytes, arena))
        return fl_fail_memory(err);
    *found = (text){{plain, size_bytes}, false};
    return FL_OK;
}

static int hex_digit(uint8_t character) {
    if (character >= '0' && character <= '9')
        return character - '0';
    character |= 0x20;
    return character >= 'a' && character <= 'f' ? character - 'a' + 10 : -1;
}

/* ImageMagick's form of EXIF: three lines of heading, and then lines of hexadecimal digits. */
static fl_status read_raw_profile(text profile, fl_bytes *exif, fl_arena *arena, fl_error *err) {
    FL_TRY(inflate_text(&profile, arena, err));
    for (int line = 0; line < 3; line++)
        skip_past(&profile.bytes, '\n');
    uint8_t *bytes = fl_arena_alloc(arena, profile.bytes.size / 2 + 1, 1);
    if (!bytes)
        return fl_fail_memory(err);
    size_t digit_count = 0;
    for (size_t i = 0; i < profile.bytes.size; i++) {
        int digit = hex_digit(profile.bytes.data[i]);
        if (digit < 0)
            continue;
        uint8_t *byte = bytes + digit_count / 2;
        *byte = (uint8_t)(digit_count++ % 2 ? *byte | digit : digit << 4);
    }
    *exif = (fl_bytes){bytes, digit_count / 2};
    return FL_OK;
}

/* The last chunk of each sort counts, so at most two are ever inflated. */
fl_status fl_png_orientation(fl_bytes encoded, fl_orientation *orientation, fl_arena *arena,
                             fl_error *err) {
    text exif = {0}, profile = {0}, xmp = {0};
    for (chunk_reader reader = {.file = encoded, .offset = SIGNATURE_BYTES}; next_chunk(&reader);) {
        if (strcmp(reader.type, "eXIf") == 0)
            exif.bytes = reader.body;
        if (strcmp(reader.type, "tEXt") == 0)
            match_text(&reader, FL_LITERAL("exif\0"), &exif);
        match_text(&reader, FL_LITERAL("Raw profile type exif\0"), &profile);
        match_text(&reader, FL_LITERAL("XML:com.adobe.xmp\0"), &xmp);
    }
    if (!exif.bytes.data && profile.bytes.data)
        FL_TRY(read_raw_profile(profile, &exif.bytes, arena, err));
    FL_TRY(inflate_text(&xmp, arena, err));
    *orientation = fl_find_orientation(exif.bytes, xmp.bytes);
    return FL_OK;
}
