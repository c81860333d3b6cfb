/* What every part of the plug-in needs. */
#ifndef MEDIA_COMMON_API_H
#define MEDIA_COMMON_API_H

#include <feedline/plugin.h>

extern const fl_plugin_api *fl;

/* Returns any status but FL_OK, and so FL_PENDING too. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        fl_status tried = (call);                                                                  \
        if (tried != FL_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

#endif
