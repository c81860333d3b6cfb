#include "base/environment.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

extern char **environ; // NOLINT(readability-redundant-declaration): not every libc declares it

/* None is ever freed, so that other threads and forked children can read them without a lock. */
typedef struct snapshot {
    struct snapshot *older;
    char *entries[]; /* and then their text */
} snapshot;

static snapshot *_Atomic newest, *_Atomic current;
static _Thread_local bool uses_snapshot;

static bool is_followed(const char *entry) {
    static const char *const starts[] = {"AWS_",
                                         "AZURE_",
                                         "CLOUDSDK_",
                                         "GOOGLE_",
                                         "STORAGE_EMULATOR_HOST=",
                                         "FEEDLINE_",
                                         "SSL_CERT_",
                                         "HOME=",
                                         "TMPDIR=",
                                         "http_proxy=",
                                         "XDG_CACHE_HOME=",
                                         "https_proxy=",
                                         "HTTPS_PROXY=",
                                         "all_proxy=",
                                         "ALL_PROXY=",
                                         "no_proxy=",
                                         "NO_PROXY=",
                                         "CONDA_PREFIX=",
                                         "HF_",
                                         "HUGGING",
                                         "TRANSFORMERS_OFFLINE="};
    for (size_t i = 0; i < FL_COUNT(starts); i++)
        if (entry[0] == starts[i][0] && strncmp(entry, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

static bool is_up_to_date(const snapshot *taken) {
    char *const *kept = taken->entries;
    for (char **entry = environ; entry && *entry; entry++)
        if (is_followed(*entry) && (!*kept || strcmp(*kept++, *entry) != 0))
            return false;
    return !*kept;
}

static snapshot *take_snapshot(void) {
    size_t count = 0, text_bytes = 0;
    for (char **entry = environ; entry && *entry; entry++) {
        if (is_followed(*entry)) {
            count++;
            text_bytes += strlen(*entry) + 1;
        }
    }
    /* Not fl_alloc(): no call fails with this, so a test has no use for a fault here. */
    snapshot *made = calloc(1, sizeof *made + (count + 1) * sizeof(char *) + text_bytes);
    if (!made)
        return NULL;
    char **kept = made->entries, *text = (char *)(kept + count + 1);
    for (char **entry = environ; entry && *entry; entry++) {
        if (is_followed(*entry)) {
            *kept++ = text;
            text = stpcpy(text, *entry) + 1;
        }
    }
    made->older = newest;
    while (!atomic_compare_exchange_weak(&newest, &made->older, made))
        continue;
    return made;
}

void fl_environment_capture(void) {
    snapshot *found = current;
    if (found && is_up_to_date(found))
        return;
    for (found = newest; found && !is_up_to_date(found);)
        found = found->older;
    current = found ? found : take_snapshot();
}

bool fl_environment_use_snapshot(bool is_on) {
    bool was_on = uses_snapshot;
    uses_snapshot = is_on;
    return was_on;
}

char *const *fl_environment(void) {
    if (!uses_snapshot)
        fl_environment_capture();
    snapshot *seen = current;
    return seen ? seen->entries : environ; /* if memory ran out */
}

const char *fl_getenv(const char *name) {
    size_t length = strlen(name);
    for (char *const *entry = fl_environment(); entry && *entry; entry++)
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return *entry + length + 1;
    return NULL;
}
