/* The cache of remote data. Include <feedline/feedline.h>, and not this file.
 *
 * A URI is s3://, gs://, az://, hf://, http(s):// or a local path. Any thread may call anything
 * here, in a forked child too. Errors name the object. */
#ifndef FEEDLINE_CACHE_H
#define FEEDLINE_CACHE_H

/* Chooses where this process keeps remote data, in place of FEEDLINE_CACHE_TIERS. The list is
 * "none", or has commas between its tiers, quickest first:
 *
 *   memory=SIZE    only as the first
 *   FOLDER=SIZE    an absolute path
 *   default        the cache folder, within its own limit
 *
 * For example, "memory=4GB,/ssd/cache=500GB,/shared/cache=20TB". NULL goes back to the variable. */
FL_API fl_status fl_cache_set_tiers(const char *list, fl_error *err);

/* One revision of an object, read through the cache. It holds no descriptor. */
typedef struct fl_object fl_object;

FL_API fl_status fl_object_open(const char *uri, fl_object **out, fl_error *err);
FL_API uint64_t fl_object_size(const fl_object *object);
/* Reads fewer bytes than asked only at the object's end. FL_ERR_CHANGED if bytes that the cache
 * lacks are gone because the object was replaced. */
FL_API fl_status fl_object_read(fl_object *object, uint64_t offset, void *into, size_t size_bytes,
                                size_t *read_bytes, fl_error *err);
/* Takes NULL. */
FL_API void fl_object_close(fl_object *object);

#define FL_LOCAL_PATH_BYTES 4096

/* Writes the path of a local file that holds the object's bytes, and ends with the same extension.
 * A local path comes back as it is. The file is for reading only. Its name lasts for at least a
 * minute, and what is open or mapped stays readable for good. */
FL_API fl_status fl_local_path(const char *uri, char path[FL_LOCAL_PATH_BYTES], fl_error *err);

#endif
