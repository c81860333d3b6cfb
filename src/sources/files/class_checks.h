/* Checks for class names that are probably typos, missing values or several tags. Each error says
 * how to accept the names anyway. *place is the index of the name that it is about. */
#ifndef FL_SOURCES_FILES_CLASS_CHECKS_H
#define FL_SOURCES_FILES_CLASS_CHECKS_H

#include "base/error.h"
#include "data/strings.h"

#define FL_OWN_CLASSES_REMEDY "pass classes=\"own\" or a list of classes"

/* "Cat" beside "cat". "A" beside "a" is an alphabet. */
fl_status fl_refuse_similar_names(const fl_strings *names, size_t *place, fl_error *err);
/* "0 5", "cat|dog", or "cat dog" beside "cat" and "dog". "great dane" is one name. */
fl_status fl_refuse_tags(const fl_string_set *names, size_t *place, fl_error *err);
/* A word that R or a spreadsheet writes for a missing value. */
fl_status fl_refuse_missing(const fl_strings *names, size_t *place, fl_error *err);
/* "?" or "-", unless the other classes are symbols or an alphabet. */
fl_status fl_refuse_placeholder(const fl_strings *names, size_t *place, fl_error *err);
/* Names that are mostly like "25%". */
fl_status fl_refuse_percentages(const fl_strings *names, size_t *place, fl_error *err);

#endif
