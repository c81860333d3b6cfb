#ifdef FL_HAVE_REMOTE

#include "io/providers/xml.h"

#include <expat.h>
#include <limits.h>
#include <string.h>

typedef struct walker {
    const char *root;
    fl_xml_visitor visit;
    void *user;

    XML_Parser parser;
    fl_status status;
    size_t depth, text_size;
    bool is_encoded;
    char path[FL_XML_VALUE_BYTES], text[FL_XML_VALUE_BYTES];
} walker;

static void stop(walker *w, fl_status status) {
    if (w->status != FL_OK || status == FL_OK)
        return;
    w->status = status;
    XML_StopParser(w->parser, XML_FALSE);
}

static void on_start(void *user, const char *name, const char **attributes) {
    walker *w = user;
    w->is_encoded = false;
    for (; *attributes; attributes += 2)
        w->is_encoded |=
            strcmp(attributes[0], "Encoded") == 0 && strcmp(attributes[1], "true") == 0;
    size_t used = strlen(w->path), length = strlen(name);
    w->text_size = 0;
    if (!w->depth++) {
        stop(w, strcmp(name, w->root) == 0 ? FL_OK : FL_ERR_CORRUPT);
    } else if (used + length + 2 > sizeof w->path) {
        stop(w, FL_ERR_CORRUPT);
    } else {
        w->path[used] = '/';
        memcpy(w->path + used + 1, name, length + 1);
    }
}

static void on_text(void *user, const char *text, int size) {
    walker *w = user;
    if (w->text_size + (size_t)size >= sizeof w->text) {
        stop(w, FL_ERR_CORRUPT);
        return;
    }
    memcpy(w->text + w->text_size, text, (size_t)size);
    w->text_size += (size_t)size;
}

static void on_end(void *user, const char *name) {
    (void)name;
    walker *w = user;
    if (w->status != FL_OK || !--w->depth)
        return;
    w->text[w->text_size] = '\0';
    stop(w,
         w->visit(w->user, &(fl_xml_element){w->path + 1, w->text, w->text_size, w->is_encoded}));
    *strrchr(w->path, '/') = '\0';
    w->text_size = 0;
}

static void on_doctype(void *user, const char *name, const char *system, const char *public_id,
                       int has_subset) {
    (void)name, (void)system, (void)public_id, (void)has_subset;
    stop(user, FL_ERR_CORRUPT);
}

fl_status fl_xml_walk(fl_bytes xml, const char *root, fl_xml_visitor visit, void *user) {
    if (!xml.size || xml.size > INT_MAX)
        return FL_ERR_CORRUPT;
    walker w = {.root = root, .visit = visit, .user = user, .parser = XML_ParserCreate(NULL)};
    if (!w.parser)
        return FL_ERR_MEMORY;
    XML_SetUserData(w.parser, &w);
    XML_SetElementHandler(w.parser, on_start, on_end);
    XML_SetCharacterDataHandler(w.parser, on_text);
    XML_SetStartDoctypeDeclHandler(w.parser, on_doctype);
    if (XML_Parse(w.parser, (const char *)xml.data, (int)xml.size, XML_TRUE) != XML_STATUS_OK &&
        w.status == FL_OK)
        w.status =
            XML_GetErrorCode(w.parser) == XML_ERROR_NO_MEMORY ? FL_ERR_MEMORY : FL_ERR_CORRUPT;
    XML_ParserFree(w.parser);
    return w.status;
}

/* ---- Single values --------------------------------------------------------------------------- */

typedef struct finder {
    const char *name;
    char *out;
    size_t capacity;
} finder;

static fl_status find_value(void *user, const fl_xml_element *element) {
    finder *f = user;
    if (strcmp(element->path, f->name) != 0 || element->size >= f->capacity)
        return FL_OK;
    memcpy(f->out, element->text, element->size + 1);
    return FL_END;
}

bool fl_xml_find(fl_bytes xml, const char *root, const char *name, char *out, size_t capacity) {
    out[0] = '\0';
    return fl_xml_walk(xml, root, find_value, &(finder){name, out, capacity}) == FL_END;
}

#endif
