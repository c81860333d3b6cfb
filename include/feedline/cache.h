/* The cache of remote data. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_CACHE_H
#define FEEDLINE_CACHE_H

#define FL_LOCAL_PATH_BYTES 4096

/* Writes the path of a local file that holds the object's bytes, and ends with the same extension.
 * A local path comes back as it is. The file is for reading only. Its name lasts for at least a
 * minute, and what is open or mapped stays readable for good. Any thread. */
FL_API fl_status fl_local_path(const char *uri, char path[FL_LOCAL_PATH_BYTES], fl_error *err);

#endif
