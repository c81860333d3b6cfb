/* A validation or test set takes its labels from the training set beside it, since numbering its
 * own classes would shift them wherever it lacks one. */
#ifndef FL_SOURCES_FILES_SPLITS_H
#define FL_SOURCES_FILES_SPLITS_H

#include "sources/files/images.h"

/* Whether fl_find_training_set() has any name to try. */
bool fl_may_be_held_out(const char *uri);

/* Tries the names that `uri` has with "train" in place of a word such as "val" or "test", until
 * `open` takes one. *found is that name as messages show it, in `arena`, or NULL. A name that
 * `open` refuses is no training set; only a failure of the storage or the process is passed on. */
fl_status fl_find_training_set(const char *uri,
                               fl_status (*open)(void *user, const char *uri, fl_error *err),
                               void *user, fl_arena *arena, const char **found, fl_error *err);

/* Fills empty `classes` with those of the dataset at `uri`, in their order. */
typedef fl_status (*fl_read_classes)(void *user, const char *uri, fl_classes *classes,
                                     fl_error *err);

/* Replaces the classes that were found at `uri` with those of its training set, if it has one and
 * they share any. It fails if no numbering suits both. Messages do not name `uri`. */
fl_status fl_follow_training_set(const char *uri, fl_read_classes read, void *user,
                                 fl_classes *classes, fl_error *err);

/* What to tell a caller who has a class that the training set lacks. */
#define FL_UNKNOWN_CLASS_REMEDY                                                                    \
    "give both sets the same classes=, or pass classes=\"own\" if their labels need not agree"

#endif
