#include "io/tiers/tiers.h"

#include "base/environment.h"
#include "base/error.h"
#include "data/strings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uint64_t fl_tiers_settings(const char *text) {
    static const char *const names[] = {"FEEDLINE_CACHE_DIR", "FEEDLINE_CACHE_LIMIT",
                                        "XDG_CACHE_HOME", "HOME"};
    uint64_t hash = fl_hash_text(0, text ? text : "");
    for (size_t i = 0; i < FL_COUNT(names); i++) {
        const char *value = fl_getenv(names[i]);
        hash = fl_hash_text(hash, value ? value : "");
    }
    return hash;
}

static char *trim(char *text) {
    text += strspn(text, " \t\r\n");
    for (size_t end = strlen(text); end && strchr(" \t\r\n", text[end - 1]); end--)
        text[end - 1] = '\0';
    return text;
}

static fl_status add_disk(fl_tiers *tiers, fl_cache_folder *folder, bool is_cache_folder,
                          fl_error *err) {
    for (size_t end = strlen(folder->root); end > 1 && folder->root[end - 1] == '/'; end--)
        folder->root[end - 1] = '\0';
    for (int i = 0; i < tiers->count; i++)
        if (strcmp(tiers->disks[i].account.folder.root, folder->root) == 0)
            return fl_fail(err, FL_ERR_ARGUMENT, "%s is named twice", folder->root);
    if (tiers->count == FL_COUNT(tiers->disks))
        return fl_fail(err, FL_ERR_ARGUMENT, "there can be at most %d folders", tiers->count);
    fl_disk_tier_init(&tiers->disks[tiers->count++], folder, is_cache_folder);
    return FL_OK;
}

static fl_status add_tier(fl_tiers *tiers, char *item, bool is_first, fl_error *err) {
    fl_cache_folder folder = {.kind = FL_BLOCKS_KIND, .has_limit = true};
    if (strcmp(item, "default") == 0)
        return fl_cache_locate(FL_BLOCKS_KIND, &folder) ? add_disk(tiers, &folder, true, err)
                                                        : FL_OK;
    char *equals = strrchr(item, '=');
    if (!equals)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "\"%.200s\" is not default, memory=SIZE or FOLDER=SIZE", item);
    *equals = '\0';
    const char *place = trim(item), *size = trim(equals + 1), *home = fl_getenv("HOME");
    if (!fl_cache_parse_size(size, &folder.limit_bytes))
        return fl_fail(err, FL_ERR_ARGUMENT, "\"%.200s\" is not a size such as 500MB or 20GiB",
                       size);
    if (strcmp(place, "memory") == 0) {
        tiers->memory_bytes = folder.limit_bytes;
        return is_first ? FL_OK : fl_fail(err, FL_ERR_ARGUMENT, "memory must come first");
    }
    if (strcmp(place, "default") == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "default takes no size; set FEEDLINE_CACHE_LIMIT");
    bool is_at_home = strncmp(place, "~/", 2) == 0 && home && home[0] == '/';
    if (place[0] != '/' && !is_at_home)
        return fl_fail(err, FL_ERR_ARGUMENT, "the folder \"%.200s\" must start with / or ~/",
                       place);
    if ((size_t)snprintf(folder.root, sizeof folder.root, "%s%s", is_at_home ? home : "",
                         place + is_at_home) >= sizeof folder.root)
        return fl_fail(err, FL_ERR_ARGUMENT, "the path \"%.200s...\" is too long", place);
    return add_disk(tiers, &folder, false, err);
}

static fl_status add_tiers(fl_tiers *tiers, char *list, fl_error *err) {
    if (strcmp(list, "none") == 0)
        return FL_OK;
    for (char *item = list, *comma; item; item = comma ? comma + 1 : NULL) {
        comma = strchr(item, ',');
        if (comma)
            *comma = '\0';
        FL_TRY(add_tier(tiers, trim(item), item == list, err));
    }
    return FL_OK;
}

fl_status fl_tiers_create(const char *text, fl_tiers **out, fl_error *err) {
    *out = NULL;
    char *list = fl_strdup(text && *text ? text : "default");
    fl_tiers *tiers = list ? fl_alloc_zeroed(1, sizeof *tiers) : NULL;
    if (tiers)
        tiers->refs = 1;
    fl_status status = tiers ? add_tiers(tiers, trim(list), err) : fl_fail_memory(err);
    fl_free(list);
    if (status == FL_OK)
        *out = tiers;
    else
        fl_tiers_release(tiers);
    return status;
}

void fl_tiers_release(fl_tiers *tiers) {
    if (!tiers || !fl_unref(&tiers->refs))
        return;
    for (int i = 0; i < tiers->count; i++)
        fl_disk_tier_free(&tiers->disks[i]);
    fl_free(tiers);
}
