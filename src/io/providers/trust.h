/* The certificate authorities that connections trust. The network thread only. */
#ifndef FL_IO_PROVIDERS_TRUST_H
#define FL_IO_PROVIDERS_TRUST_H

#include "io/providers/settings.h"

#include <curl/curl.h>

/* Has the handle trust those of the settings, and no others. The settings must outlast its
 * transfer. False if memory ran out. */
bool fl_trust_apply(CURL *easy, fl_settings *settings, fl_arena *scratch);

#endif
