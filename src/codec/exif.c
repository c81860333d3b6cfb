/* EXIF is a TIFF file: "II" or "MM" for the byte order, 42, and the offset of the first directory.
 * That holds a 16-bit count and 12-byte entries: tag, type, count, and the values if they fit in 4
 * bytes, or else their offset. Only this one directory is read, so no loop of offsets can form. */
#include "codec/exif.h"

#include "codec/format.h"

enum {
    HEADER_BYTES = 8,
    ENTRY_BYTES = 12,
    ORIENTATION_TAG = 0x0112
};

enum {
    TYPE_SHORT = 3,
    TYPE_LONG = 4,
    TYPE_RATIONAL = 5,
    TYPE_SIGNED_BYTE = 6,
    TYPE_SIGNED_SHORT = 8,
    TYPE_SIGNED_LONG = 9,
    TYPE_SIGNED_RATIONAL = 10,
};
static const uint8_t TYPE_BYTES[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8};

typedef struct tiff {
    fl_bytes bytes;
    bool is_big_endian;
} tiff;

static uint64_t read_number(const tiff *file, size_t offset, size_t size_bytes) {
    uint64_t value = fl_read_big_endian(file->bytes.data + offset, size_bytes);
    return file->is_big_endian ? value : __builtin_bswap64(value) >> (64 - 8 * size_bytes);
}

/* 0 for anything but a whole number. */
static uint64_t read_value(const tiff *file, size_t offset, uint64_t type) {
    switch (type) {
    case TYPE_SHORT:
    case TYPE_LONG:
    case TYPE_SIGNED_BYTE:
    case TYPE_SIGNED_SHORT:
    case TYPE_SIGNED_LONG:
        return read_number(file, offset, TYPE_BYTES[type]);
    case TYPE_RATIONAL:
    case TYPE_SIGNED_RATIONAL: {
        uint64_t above = read_number(file, offset, 4), below = read_number(file, offset + 4, 4);
        return below && above % below == 0 ? above / below : 0;
    }
    default:
        return 0;
    }
}

static bool find_in_exif(fl_bytes exif, uint64_t *value) {
    /* Some writers repeat the prefix. */
    if (fl_bytes_take(&exif, FL_LITERAL("Exif\0\0")))
        fl_bytes_take(&exif, FL_LITERAL("Exif\0\0"));
    tiff file = {exif, fl_bytes_hold(exif, 0, FL_LITERAL("MM"))};
    if (exif.size < HEADER_BYTES ||
        !(file.is_big_endian || fl_bytes_hold(exif, 0, FL_LITERAL("II"))))
        return false;
    uint64_t magic = read_number(&file, 2, 2), directory = read_number(&file, 4, 4);
    if ((magic != 42 && magic != 42 << 8) || directory > exif.size - 2)
        return false;

    size_t entry_count =
        FL_MIN(read_number(&file, directory, 2), (exif.size - directory - 2) / ENTRY_BYTES);
    for (size_t i = 0; i < entry_count; i++) {
        size_t entry = directory + 2 + i * ENTRY_BYTES;
        uint64_t type = read_number(&file, entry + 2, 2);
        uint64_t size_bytes =
            type < FL_COUNT(TYPE_BYTES) ? TYPE_BYTES[type] * read_number(&file, entry + 4, 4) : 0;
        if (size_bytes == 0 || size_bytes > exif.size)
            continue;
        uint64_t offset = size_bytes > 4 ? read_number(&file, entry + 8, 4) : entry + 8;
        /* Pillow stops at the first entry that points outside. */
        if (offset > exif.size - size_bytes)
            return false;
        if (read_number(&file, entry, 2) == ORIENTATION_TAG) {
            *value = read_value(&file, offset, type);
            return true;
        }
    }
    return false;
}

/* The property is an attribute, tiff:Orientation="6", or an element, <tiff:Orientation>6. */
static uint64_t find_in_xmp(fl_bytes xmp) {
    for (size_t i = 0; i < xmp.size; i++) {
        fl_bytes rest = {xmp.data + i, xmp.size - i};
        if (fl_bytes_take(&rest, FL_LITERAL("tiff:Orientation")) &&
            (fl_bytes_take(&rest, FL_LITERAL("=\"")) || fl_bytes_take(&rest, FL_LITERAL(">"))) &&
            rest.size && rest.data[0] >= '0' && rest.data[0] <= '9')
            return rest.data[0] - '0';
    }
    return 0;
}

fl_orientation fl_find_orientation(fl_bytes exif, fl_bytes xmp) {
    uint64_t value;
    if (!find_in_exif(exif, &value))
        value = find_in_xmp(xmp);
    return value >= 1 && value <= 8 ? (fl_orientation)value : FL_UPRIGHT;
}
