#include "ops/augment/family.h"

#include <string.h>

fl_status fl_refuse_annotated(const fl_schema *schema, const char *field, fl_error *err) {
    if (!schema->roles.count || strcmp(schema->roles.image, field) != 0)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "'%s' describes the image '%s', and would no longer match it; leave out the "
                   "boxes and masks with keep()",
                   schema->roles.fields[0].name, field);
}
