#include "support/tables.h"

#include "support/cache_sandbox.h"
#include "support/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *data_path(const char *name) {
    return sandbox_path("data/%s", name);
}

static const char *make_parents(const char *name) {
    char path[2048];
    snprintf(path, sizeof path, "%s", data_path(name));
    for (char *slash = path + strlen(sandbox_path("%s", "")); (slash = strchr(slash, '/'));
         *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0755);
    }
    return data_path(name);
}

const char *data_write(const char *name, const void *data, size_t size_bytes) {
    const char *path = make_parents(name);
    unlink(path);
    sandbox_overwrite(path, 0, data, size_bytes);
    return path;
}

void data_link(const char *name, const char *target) {
    assert_int_equal(symlink(target, make_parents(name)), 0);
}

void data_create(const char *names) {
    while (*names) {
        char name[512];
        size_t length = strcspn(names, "|");
        snprintf(name, sizeof name, "%.*s", (int)length, names);
        if (name[length - 1] == '/')
            make_parents(name);
        else
            data_write(name, "", 0);
        names += length + (names[length] == '|');
    }
}

static void add_field(fl_text *text, const fl_field *field) {
    const fl_value *value = &field->value;
    if (field->extent.uri) {
        const char *within = strstr(field->extent.uri, "/data/");
        fl_text_add(text, "%s", within ? within + strlen("/data/") : field->extent.uri);
    } else if (value->kind != FL_KIND_ARRAY) {
        fl_text_add(text, "'%.*s'", (int)value->size_bytes, (const char *)value->data);
    } else if (value->dtype == FL_FLOAT64) {
        fl_text_add(text, "%gf", *(const double *)value->data);
    } else if (value->dtype == FL_FLOAT32) {
        for (size_t i = 0; i < value->size_bytes / sizeof(float); i++)
            fl_text_add(text, "%s%g", i ? " " : "[", ((const float *)value->data)[i]);
        fl_text_add(text, "]");
    } else {
        assert_int_equal(value->dtype, FL_INT64);
        for (size_t i = 0; i < value->size_bytes / sizeof(int64_t); i++)
            fl_text_add(text, "%s%" PRId64, i ? "," : "", ((const int64_t *)value->data)[i]);
    }
}

const char *table_rows(const fl_table *table) {
    static char buffer[1 << 16];
    fl_text text = fl_text_over(buffer, sizeof buffer);
    for (int64_t row = 0; row < table->rows; row++) {
        fl_arena arena = {0};
        fl_sample sample = {.arena = &arena};
        fl_error err;
        assert_ok(table->ops->load(table, row, &sample, &err), &err);
        assert_int_equal(sample.count, table->schema.count);
        for (size_t i = 0; i < sample.count; i++) {
            assert_string_equal(sample.fields[i].name, table->schema.fields[i].name);
            assert_true(fl_value_same_type(&sample.fields[i].value, &table->schema.fields[i].type));
            if (sample.fields[i].extent.uri)
                assert_string_equal(sample.key, sample.fields[i].extent.uri);
            fl_text_add(&text, "%s", i ? " " : row ? "|" : "");
            add_field(&text, &sample.fields[i]);
        }
        fl_arena_free(&arena);
    }
    assert_true(text.length < sizeof buffer);
    return buffer;
}

const char *table_classes(const fl_table *table) {
    static char buffer[1024];
    fl_text text = fl_text_over(buffer, sizeof buffer);
    for (size_t i = 0; i < table->class_count; i++)
        fl_text_add(&text, "%s%s", i ? "|" : "", table->classes[i]);
    return buffer;
}

uint64_t take_fingerprint(fl_table *table) {
    uint64_t fingerprint = table->fingerprint;
    fl_table_release(table);
    return fingerprint;
}

void assert_survives_faults(fl_status (*open_table)(fl_table **out, fl_error *err),
                            const char *rows) {
    int failures = 0;
    for (int64_t count = 0, left = -1; left < 0; count++) {
        fl_table *table;
        fl_error err;
        fl_fault_after(count);
        fl_status status = open_table(&table, &err);
        left = fl_fault_after(-1);
        if (status == FL_OK) {
            assert_string_equal(table_rows(table), rows);
        } else {
            assert_fails(status, &err, FL_ERR_MEMORY, "memory");
            assert_true(left < 0 && !table);
            failures++;
        }
        fl_table_release(table);
    }
    assert_true(failures > 0);
}
