/* The keys for a request: those of the settings, or those that their callback gave, which is called
 * again on the I/O pool before they expire. Nothing here waits for it. Any thread. */
#ifndef FL_IO_HTTP_CREDENTIALS_H
#define FL_IO_HTTP_CREDENTIALS_H

#include "io/http/provider.h"

/* FL_PENDING while the callback runs and no keys are valid. *serial tells one answer of the
 * callback from another. */
fl_status fl_keys_get(fl_settings *settings, fl_arena *arena, fl_keys *out, uint64_t *serial,
                      fl_error *err);
/* Notes that a server called the keys of that serial expired, or refused the lack of any. */
void fl_keys_reject(fl_settings *settings, uint64_t serial);
/* FL_OK once settings->account is set, and FL_PENDING while the callback runs. */
fl_status fl_keys_find_account(fl_settings *settings, fl_error *err);

/* Whether they can go into a header. */
bool fl_keys_are_printable(const fl_keys *keys);
/* A value for `account`. Names of different kinds never give the same one.
 *
 * The name should outlast a renewal, so that the cache does too. For temporary S3 keys it is their
 * account id with their origin, if those are known; for Google, the service account or the login;
 * for Azure, what a SAS grants, or a token's tenant and identity; for a URL, its user and password
 * or the lasting key that signed it. Failing those, it is the key or the token itself. */
uint64_t fl_account_of(const char *kind, const char *name);

/* NULL if memory ran out. */
struct fl_renewal *fl_renewal_create(fl_settings *settings, const fl_provider *provider);
/* Takes NULL. */
void fl_renewal_free(struct fl_renewal *renewal);

#endif
