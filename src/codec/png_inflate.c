#include "codec/png_inflate.h"

#include "codec/format.h"

#define ZLIB_CONST
#include <zlib.h>

static voidpf allocate(voidpf arena, uInt count, uInt item_bytes) {
    return fl_arena_alloc(arena, count, item_bytes);
}

static void leave_to_arena(voidpf arena, voidpf block) {
    (void)arena, (void)block;
}

static z_stream zlib_stream(uint8_t *out, size_t room_bytes, fl_arena *arena) {
    return (z_stream){.next_out = out,
                      .avail_out = (uInt)room_bytes,
                      .zalloc = allocate,
                      .zfree = leave_to_arena,
                      .opaque = arena};
}

bool fl_png_inflate_text(fl_bytes stream, uint8_t *out, size_t *size_bytes, fl_arena *arena) {
    z_stream state = zlib_stream(out, *size_bytes, arena);
    state.next_in = stream.data;
    state.avail_in = (uInt)stream.size;
    if (inflateInit(&state) != Z_OK)
        return false;
    int result = inflate(&state, Z_SYNC_FLUSH);
    *size_bytes = result == Z_DATA_ERROR ? 0 : state.total_out;
    return result != Z_MEM_ERROR;
}

/* Each library gives these two functions. The second gives FL_END at the end of the stream, and
 * FL_OK when it has used up the input or the room. */
#ifdef FL_HAVE_ISAL

#include <isa-l.h>

const char fl_png_inflater_name[] = "ISA-L";
const uint64_t fl_png_inflater_version = ISAL_VERSION;

typedef struct inflate_state inflater;

static bool start(inflater *state, uint8_t *out, uint32_t room_bytes, bool checks,
                  fl_arena *arena) {
    (void)arena;
    /* What a damaged stream finds in the code tables must not depend on earlier files. */
    memset(state, 0, offsetof(inflater, tmp_in_buffer));
    isal_inflate_init(state);
    state->crc_flag = checks ? ISAL_ZLIB_NO_HDR_VER : ISAL_DEFLATE;
    state->next_out = out;
    state->avail_out = room_bytes;
    return true;
}

static fl_status feed(inflater *state, fl_bytes input) {
    state->next_in = (uint8_t *)input.data;
    state->avail_in = (uint32_t)input.size;
    if (isal_inflate(state) != ISAL_DECOMP_OK)
        return FL_ERR_CORRUPT;
    return state->block_state == ISAL_BLOCK_FINISH ? FL_END : FL_OK;
}

#else

const char fl_png_inflater_name[] = "zlib";
const uint64_t fl_png_inflater_version = ZLIB_VERNUM;

typedef z_stream inflater;

static fl_status feed(inflater *state, fl_bytes input) {
    state->next_in = input.data;
    state->avail_in = (uInt)input.size;
    int result = inflate(state, Z_SYNC_FLUSH);
    if (result == Z_OK || result == Z_BUF_ERROR)
        return FL_OK;
    return result == Z_STREAM_END ? FL_END : result == Z_MEM_ERROR ? FL_ERR_MEMORY : FL_ERR_CORRUPT;
}

/* zlib reads a checksum only after a header, so it gets one that names the largest window. */
static bool start(inflater *state, uint8_t *out, uint32_t room_bytes, bool checks,
                  fl_arena *arena) {
    *state = zlib_stream(out, room_bytes, arena);
    return inflateInit2(state, checks ? MAX_WBITS : -MAX_WBITS) == Z_OK &&
           (!checks || feed(state, FL_LITERAL("\x78\x01")) == FL_OK);
}

#endif

/* False unless a whole IDAT chunk is next. Its CRC is not checked, as in Pillow. */
static bool take_idat(fl_bytes *chunks, fl_bytes *body) {
    if (chunks->size < 12 || !fl_bytes_hold(*chunks, 4, FL_LITERAL("IDAT")))
        return false;
    *body = (fl_bytes){chunks->data + 8, fl_read_big_endian(chunks->data, 4)};
    if (body->size > chunks->size - 12)
        return false;
    *chunks = (fl_bytes){body->data + body->size + 4, chunks->size - body->size - 12};
    return true;
}

/* The method must be deflate, with no dictionary. As in Pillow, the window may be too small. */
static bool take_zlib_header(fl_bytes *body) {
    if (body->size < 2)
        return false;
    uint64_t header = fl_read_big_endian(body->data, 2);
    *body = (fl_bytes){body->data + 2, body->size - 2};
    return (header & 0x8F20) == 0x0800 && header % 31 == 0;
}

fl_status fl_png_inflate(fl_bytes chunks, uint8_t *out, uint32_t size_bytes, bool is_all,
                         fl_arena *arena) {
    fl_bytes body;
    if (!take_idat(&chunks, &body) || !take_zlib_header(&body))
        return FL_ERR_CORRUPT;
    inflater *state = fl_arena_alloc(arena, 1, sizeof *state);
    if (!state || !start(state, out, size_bytes + is_all, is_all, arena))
        return FL_ERR_MEMORY;
    fl_status status;
    do
        status = feed(state, body);
    while (status == FL_OK && state->avail_out && take_idat(&chunks, &body));
    if (status != FL_OK && status != FL_END)
        return status;
    bool is_done = is_all ? status == FL_END && state->avail_out == 1 : state->avail_out == 0;
    return is_done ? FL_OK : FL_ERR_CORRUPT;
}
