/* What stands for an object in the keys of the cache. */
#ifdef FL_HAVE_REMOTE

#include "storage/net/remote.h"
#include "storage/net/settings.h"
#include "storage/net/uri.h"

fl_hash128 fl_remote_identity(const char *uri) {
    fl_uri parts = fl_uri_split(uri);
    uint64_t seed = fl_hash_bytes(0, parts.scheme.data, parts.scheme.size);
    if (parts.is_s3) {
        /* Without memory, the key is one that nothing else has. */
        fl_settings *settings = fl_settings_get(false);
        seed = settings ? fl_hash_text(seed, settings->endpoint)
                        : fl_hash_add(seed, (uint64_t)fl_now_ns());
        fl_settings_release(settings);
    } else {
        seed = fl_uri_hash_query(seed, &parts);
    }
    return fl_hash_bytes128(seed, parts.host.data, parts.host.size + parts.path.size);
}

#endif
