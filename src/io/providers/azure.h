/* The parts of the provider of Azure Blob Storage. Any thread. */
#ifndef FL_IO_PROVIDERS_AZURE_H
#define FL_IO_PROVIDERS_AZURE_H

#include "io/http/provider.h"

#include <time.h>

/* The first that lists the directories of a hierarchical namespace, and any name, as such. */
#define FL_AZURE_VERSION "x-ms-version:2021-08-06"
#define FL_AZURE_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789" /* of an account's name */

/* A storage account, and the `own` of the provider's settings. Texts are "" where none is set. */
typedef struct fl_azure_account {
    const char *name;
    const char *key; /* in Base64 */
    const char *sas; /* a query, without its '?' */
    const char *endpoint;
    const char *suffix; /* of its host's name, such as "core.windows.net" */
} fl_azure_account;

void fl_azure_configure(fl_settings *settings);

/* As `authorize`, with Shared Key. The attempt's query is sorted by its names, in lower case. */
bool fl_azure_sign(const fl_attempt *attempt, const fl_azure_account *account, time_t now,
                   const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena);
/* The header x-ms-date, or NULL if memory ran out. */
const char *fl_azure_date(time_t now, fl_arena *arena);

fl_status fl_azure_parse_page(fl_bytes xml, const fl_strings *headers, fl_page *out, fl_error *err);
fl_status fl_azure_put(const char *uri, fl_bytes content, fl_error *err);

#endif
