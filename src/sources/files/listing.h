/* The files of one kind under root/<class>/, in torchvision's order, and their stored form. Here
 * and in the walk, an image is a file of any such kind. */
#ifndef FL_SOURCES_FILES_LISTING_H
#define FL_SOURCES_FILES_LISTING_H

#include "cache/entry.h"
#include "io/providers/remote.h"
#include "local/directory.h"
#include "sources/files/names.h"
#include "sources/progress.h"

#define FL_LISTING_VERSION 3
/* A walk or a check waits for storage far more than it computes, whatever the number of cores. */
#define FL_LISTING_THREADS 16

typedef enum fl_folder_role {
    FL_FOLDER_WATCHED =
        0, /* has no images, but a change in it counts: the root, a link not taken */
    FL_FOLDER_CLASS = 1,
    FL_FOLDER_NESTED = 2, /* within the class folder that last came before it */
} fl_folder_role;

typedef struct fl_listed_folder {
    fl_revision revision;
    uint64_t end_file; /* its images run from the end of the folder before it to here */
    uint64_t role;
} fl_listed_folder;

typedef struct fl_listing_summary {
    uint64_t hash;  /* of the images' paths from the root */
    char note[640]; /* what was passed over, or "" */
} fl_listing_summary;

/* A zeroed struct is an empty listing. */
typedef struct fl_listing {
    fl_listed_folder *folders;
    fl_strings paths;       /* one a folder, from the root */
    fl_strings names;       /* one an image, without its folder */
    fl_revision *revisions; /* one an image in a bucket; NULL on a disk */
    fl_listing_summary summary;
    bool is_settled; /* every folder was, so the listing may be stored */
    bool is_view;    /* the arrays lie in stored bytes */
    fl_cache_entry entry;
} fl_listing;

/* Takes the cached listing if no folder has changed. Otherwise it walks, and caches the result.
 * `root` is absolute. On failure too, *out needs fl_listing_free(). */
fl_status fl_listing_open(const fl_file_kind *kind, const char *root, fl_progress *progress,
                          fl_listing *out, fl_error *err);
/* The same for a remote root, whose listing comes from fl_remote_list_cached(). */
fl_status fl_listing_open_remote(const fl_file_kind *kind, const char *root, bool refresh,
                                 fl_progress *progress, fl_listing *out, fl_error *err);
void fl_listing_free(fl_listing *listing);

/* The folder that holds an image. */
size_t fl_listing_folder_of(const fl_listing *listing, size_t file);
size_t fl_listing_memory_bytes(const fl_listing *listing);

/* Reads every folder, into a zeroed listing. */
fl_status fl_listing_walk(const fl_file_kind *kind, const char *root, fl_progress *progress,
                          fl_listing *out, fl_error *err);
/* Gives a zeroed listing what a walk would, if the objects were files. False if memory ran out. */
bool fl_listing_from_objects(const fl_file_kind *kind, const fl_objects *objects, fl_listing *out);
/* Makes *out a view of stored bytes, which are aligned to 8. False if they break the format. */
bool fl_listing_parse(fl_bytes stored, fl_listing *out);

#endif
