/* The certificate authorities that connections trust. The network threads only. */
#ifndef FL_IO_HTTP_TRUST_H
#define FL_IO_HTTP_TRUST_H

#include "io/http/settings.h"

#include <curl/curl.h>

/* Once, before there is a network thread. */
void fl_trust_set_up(void);
/* Has the handle trust those of the settings, and no others. The settings must outlast its
 * transfer. False if memory ran out. */
bool fl_trust_apply(CURL *easy, fl_settings *settings, fl_arena *scratch);

#endif
