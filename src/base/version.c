#include <feedline/feedline.h>

const char *fl_version(void) {
    return FL_VERSION_TEXT;
}
