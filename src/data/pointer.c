#include "data/pointer.h"

#include <string.h>

static bool starts_with(fl_bytes head, const char *start) {
    return head.size >= strlen(start) && memcmp(head.data, start, strlen(start)) == 0;
}

fl_status fl_refuse_pointer(fl_bytes head, fl_error *err) {
    if (starts_with(head, "version https://git-lfs.github.com/spec/"))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "this is a Git LFS pointer, and not the data; run `git lfs pull`");
    if (starts_with(head, "/annex/objects/"))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "this is a git-annex pointer, and not the data; run `git annex get`");
    return FL_OK;
}
