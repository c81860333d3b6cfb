#include "codec/sniff.h"

#include "codec/format.h"

typedef struct signature {
    fl_bytes bytes;
    size_t offset;
    const char *words;
} signature;

static const signature NON_IMAGES[] = {
    {FL_LITERAL_INIT("version https://git-lfs"), 0,
     "a Git LFS pointer, not an image; run `git lfs pull`"},
    {FL_LITERAL_INIT("/annex/objects/"), 0,
     "a git-annex pointer, not an image; run `git annex get`"},
    {FL_LITERAL_INIT("\x00\x05\x16\x07\x00\x02"), 0, "macOS metadata (AppleDouble), not an image"},
    {FL_LITERAL_INIT("%PDF-"), 0, "a PDF document, not an image"},
    {FL_LITERAL_INIT("PK\x03\x04"), 0, "a ZIP archive, not an image"},
    {FL_LITERAL_INIT("\x1f\x8b\x08"), 0, "gzip data, not an image"},
    {FL_LITERAL_INIT("\x93NUMPY"), 0, "a NumPy array, not an encoded image"},
    {FL_LITERAL_INIT("\x89PNG\n\x1a"), 0, "a PNG whose line ends were changed by a text-mode copy"},
    {FL_LITERAL_INIT("\x89PNG\r\r"), 0, "a PNG whose line ends were changed by a text-mode copy"},
    {FL_LITERAL_INIT("\xef\xbf\xbd"), 0, "binary data that was damaged by being saved as text"},
};

/* These are matched in lower case, after any white space. */
static const signature TEXTS[] = {
    {FL_LITERAL_INIT("<!doctype html"), 0, "an HTML page, not an image; did its download fail?"},
    {FL_LITERAL_INIT("<html"), 0, "an HTML page, not an image; did its download fail?"},
    {FL_LITERAL_INIT("<head"), 0, "an HTML page, not an image; did its download fail?"},
    {FL_LITERAL_INIT("<svg"), 0, "an SVG drawing, which has no pixels to decode"},
    {FL_LITERAL_INIT("<?xml"), 0, "XML text, such as an SVG drawing or a server's error reply"},
    {FL_LITERAL_INIT("{\""), 0, "JSON text, not an image; did its download fail?"},
    {FL_LITERAL_INIT("data:image/"), 0, "a data URL; decode its base64 text first"},
    {FL_LITERAL_INIT("/9j/"), 0, "a JPEG in base64; decode that text first"},
    {FL_LITERAL_INIT("ivborw0kggo"), 0, "a PNG in base64; decode that text first"},
};

static const signature OTHER_IMAGES[] = {
    {FL_LITERAL_INIT("GIF8"), 0, "GIF"},
    {FL_LITERAL_INIT("BM"), 0, "BMP"},
    {FL_LITERAL_INIT("II*\0"), 0, "TIFF"},
    {FL_LITERAL_INIT("MM\0*"), 0, "TIFF"},
    {FL_LITERAL_INIT("P5"), 0, "PGM"},
    {FL_LITERAL_INIT("P6"), 0, "PPM"},
    {FL_LITERAL_INIT("ftypavif"), 4, "AVIF"},
    {FL_LITERAL_INIT("ftypheic"), 4, "HEIC"},
    {FL_LITERAL_INIT("jP  \r\n"), 4, "JPEG 2000"},
};

static const char *look_up(const signature *table, size_t count, fl_bytes content) {
    for (size_t i = 0; i < count; i++)
        if (fl_bytes_hold(content, table[i].offset, table[i].bytes))
            return table[i].words;
    return NULL;
}

static const char *sniff_text(fl_bytes content) {
    fl_bytes_take(&content, FL_LITERAL("\xef\xbb\xbf"));
    uint8_t start[16];
    size_t size = 0;
    for (size_t i = 0; i < content.size && size < sizeof start; i++) {
        uint8_t byte = content.data[i];
        if (size || (byte != ' ' && byte != '\t' && byte != '\r' && byte != '\n'))
            start[size++] = byte >= 'A' && byte <= 'Z' ? byte + ('a' - 'A') : byte;
    }
    return look_up(TEXTS, FL_COUNT(TEXTS), (fl_bytes){start, size});
}

const char *fl_sniff_non_image(fl_bytes content) {
    if (content.size == 0)
        return "empty";
    if (content.data[0] == 0 && memcmp(content.data, content.data + 1, content.size - 1) == 0)
        return "all zero bytes; was the copy cut short?";
    if (content.size < 8)
        return "too short to be an image; was it truncated?";
    const char *words = look_up(NON_IMAGES, FL_COUNT(NON_IMAGES), content);
    return words ? words : sniff_text(content);
}

const char *fl_sniff_other_image(fl_bytes content) {
    return look_up(OTHER_IMAGES, FL_COUNT(OTHER_IMAGES), content);
}
