/* The keys to sign with: those of the settings, or those that the credentials callback gave. The
 * network thread only, unless it says otherwise. */
#ifndef FL_IO_PROVIDERS_KEYS_H
#define FL_IO_PROVIDERS_KEYS_H

#include "io/providers/settings.h"

/* Never waits: while the callback is at work and no keys are valid, it returns FL_PENDING. *out
 * lasts until the next call. *serial tells one answer of the callback from another. */
fl_status fl_keys_get(fl_settings *settings, fl_keys *out, uint64_t *serial, fl_error *err);
/* Notes that a server called the keys of that serial expired, or refused the lack of any. */
void fl_keys_reject(fl_settings *settings, uint64_t serial);

/* FL_OK once settings->account is set, and FL_PENDING while the callback is at work. Any thread. */
fl_status fl_keys_find_account(fl_settings *settings, fl_error *err);

/* NULL if memory ran out. Any thread. */
fl_grant *fl_grant_create(void);
/* For the last owner of the settings, on any thread. It takes NULL. */
void fl_grant_free(fl_grant *grant);

#endif
