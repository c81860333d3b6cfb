#include "sources/manifest/frame.h"

#include <string.h>

static void mark_path(bool *is_read, const fl_path_columns *path) {
    if (path->column != FL_NO_COLUMN)
        is_read[path->column] = true;
    for (size_t i = 0; i < path->form.count; i++)
        is_read[path->sources[i]] = true;
}

fl_status fl_frame_open(fl_frame *self, const fl_table *table, fl_csv *csv, fl_layout *layout,
                        const fl_manifest_options *options, fl_error *err) {
    size_t count = table->schema.count;
    *self = (fl_frame){table, .cells = fl_alloc(count, sizeof *self->cells),
                       .is_read = fl_alloc_zeroed(count, sizeof *self->is_read)};
    *csv = (fl_csv){.file = FL_FRAME_NAME,
                    .is_frame = true,
                    .line = FL_NO_LINE,
                    .decimal_mark = options->decimal_mark,
                    .delimiter = ',',
                    .cells = fl_alloc(count, sizeof *csv->cells),
                    .count = count,
                    .filled_count = count};
    if (!self->cells || !self->is_read || !csv->cells)
        return fl_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        csv->cells[i] = fl_slice_of(table->schema.fields[i].name);
    FL_TRY(fl_layout_take_names(layout, csv, options, err));

    if (layout->label_column != FL_NO_COLUMN) {
        const fl_value *type = &table->schema.fields[layout->label_column].type;
        self->has_lists = !layout->class_columns && (type->kind == FL_KIND_LIST ||
                                                     (type->kind == FL_KIND_ARRAY && type->ndim));
        self->is_read[layout->label_column] = !self->has_lists;
        layout->has_tags |= self->has_lists;
    }
    for (size_t i = 0; layout->class_columns && i < layout->class_column_count; i++)
        self->is_read[layout->class_columns[i]] = true;
    mark_path(self->is_read, &layout->path);
    mark_path(self->is_read, &layout->mask);
    return FL_OK;
}

fl_status fl_frame_cell(const fl_csv *csv, const fl_value *value, const char *name, fl_cell *out,
                        fl_error *err) {
    if (!fl_cell_of(value, out))
        return fl_csv_fail(csv, csv->line, err, FL_ERR_ARGUMENT,
                           "%s is %s, and not text or one number", name, fl_type_name(value).text);
    if (memchr(out->text.data, 0, out->text.size))
        return fl_csv_fail(csv, csv->line, err, FL_ERR_CORRUPT, "%s has a zero byte", name);
    return FL_OK;
}

fl_status fl_frame_next(fl_frame *self, const fl_layout *layout, fl_csv *csv, fl_error *err) {
    if (self->next_row == self->table->rows)
        return FL_END;
    csv->line = (size_t)self->next_row;
    fl_arena_reset(&self->arena);
    self->row = (fl_sample){.arena = &self->arena};
    FL_TRY(self->table->ops->load(self->table, self->next_row++, &self->row, err));
    for (size_t i = 0; i < layout->header_width; i++) {
        if (!self->is_read[i])
            continue;
        const fl_field *field = &self->row.fields[i];
        FL_TRY(fl_frame_cell(csv, &field->value, field->name, &self->cells[i], err));
        csv->cells[i] = self->cells[i].text;
    }
    return FL_OK;
}

void fl_frame_close(fl_frame *self) {
    fl_arena_free(&self->arena);
    fl_free(self->cells);
    fl_free(self->is_read);
}
