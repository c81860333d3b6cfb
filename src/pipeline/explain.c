/* A dataset's plan in words. */
#include "pipeline/dataset.h"
#include "pipeline/derived_table.h"

#include <inttypes.h>

static void explain_op(const fl_plan_op *entry, fl_text *text) {
    if (entry->op->type == &fl_op_filter) {
        fl_text_add(text, "filter   %s: as the shards are read\n", entry->op->label);
    } else if (entry->op->type == &fl_op_function) {
        fl_text_add(text, "map      %s: %s\n", entry->op->label,
                    entry->op->place ? entry->op->place : "not native");
    } else if (entry->fused_count < 2) {
        fl_text_add(text, "map      %s: native\n", entry->op->label);
    } else {
        fl_text_add(text, "map      native, fused into one pass:\n");
        for (size_t i = 0; i < entry->fused_count; i++)
            fl_text_add(text, "           %s\n", entry[i].op->label);
    }
}

static void explain_fields(const fl_schema *schema, fl_text *text) {
    fl_text_add(text, "         -> ");
    fl_schema_describe(schema, text);
    fl_text_add(text, "\n");
}

/* The function that stands for the plan's source, or NULL. */
static const fl_op *source_function(const fl_plan *plan) {
    return !plan->table->depth && plan->op_count && plan->ops[0].op->is_source ? plan->ops[0].op
                                                                               : NULL;
}

static void explain_source(const fl_plan *plan, fl_text *text) {
    const fl_table *table = plan->table;
    const fl_op *reader = source_function(plan);
    fl_text_add(text, "%s%s%s: ", reader ? reader->name : table->ops->name,
                table->location ? " " : "", table->location ? table->location : "");
    if (table->ops->stream)
        fl_text_add(text, "a stream of %zu shard(s)", table->shard_count);
    else
        fl_text_add(text, "%" PRId64 " rows", table->rows);
    if (table->class_count)
        fl_text_add(text, ", %zu classes", table->class_count);
    if (reader)
        fl_text_add(text, ", read by %s", reader->place ? reader->place : "a function");
}

static void explain_derivation(const fl_derived_table *derived, fl_text *text) {
    const fl_op *op = derived->op;
    fl_text_add(text, "%-8s %s: %s%s", op->type->name, op->label, op->place ? op->place : "",
                op->place ? ", " : "");
    if (fl_is_derived_stream(&derived->table))
        fl_text_add(text, "as the shards are read\n");
    else if (derived->table.ops->stream)
        fl_text_add(text, "%zu shard(s)\n", derived->table.shard_count);
    else
        fl_text_add(text, "%" PRId64 " rows\n", derived->table.rows);
}

static void explain_plan(const fl_plan *plan, fl_text *text) {
    const fl_derived_table *derived = fl_as_derived(plan->table);
    if (derived) {
        explain_plan(&derived->inner, text);
        explain_derivation(derived, text);
    } else {
        fl_text_add(text, "source   ");
        explain_source(plan, text);
        fl_text_add(text, "\n");
    }
    if (!source_function(plan))
        explain_fields(&plan->table->schema, text);

    /* The fields after each operation come from checking the operations again. */
    fl_schema schema = {0};
    fl_status status = fl_schema_copy(&schema, &plan->table->schema, NULL);
    for (const fl_plan_op *entry = plan->ops, *end = entry; entry < plan->ops + plan->op_count;) {
        if (entry->op != source_function(plan))
            explain_op(entry, text);
        for (end += FL_MAX(entry->fused_count, 1); entry < end; entry++)
            if (status == FL_OK)
                status = fl_op_check(entry->op, &schema, NULL);
        if (status == FL_OK)
            explain_fields(&schema, text);
    }
    fl_schema_free(&schema);
}

static void explain_order(const fl_dataset *data, fl_text *text) {
    for (size_t i = 0; data->is_stream && i < data->part_count; i++) {
        const fl_part *part = &data->parts[i];
        fl_text_add(text, "order    ");
        if (data->shares)
            fl_text_add(text, "part %zu, %" PRId64 "%% of the samples, ", i,
                        (data->shares[i] * 200 / FL_SHARE_TOTAL + 1) / 2);
        if (part->window && !part->table)
            fl_text_add(text, "shuffled within %" PRId64 " samples or %" PRId64 " bytes\n",
                        part->window, part->window_bytes);
        else
            fl_text_add(text, part->table ? "shuffled\n" : "as stored\n");
    }
    if (data->is_stream)
        return;
    const fl_order *order = data->order;
    fl_text_add(text, "order    %s", order ? order->ops->name : "sequential");
    if (order && order->is_shard_local)
        fl_text_add(text, " within %" PRId64 " samples", order->window);
    fl_text_add(text, ": %" PRId64 " samples an epoch\n", fl_dataset_length(data));
}

static void explain_batches(const fl_dataset *data, fl_text *text) {
    if (data->order && data->order->largest_batch)
        fl_text_add(text, "batch    %" PRId64 " batches of up to %" PRId64 " samples\n",
                    data->order->batch_count, data->batch_size);
    else if (data->batch_size)
        fl_text_add(text, "batch    %" PRId64 " a rank%s\n", data->batch_size,
                    data->drop_last ? ", dropping a short last one" : "");
}

size_t fl_dataset_explain_part(const fl_dataset *data, fl_explain_part part, char *text,
                               size_t capacity) {
    fl_text out = fl_text_over(text, capacity);
    out.is_for_people = true;
    if (part == FL_EXPLAIN_SOURCE) {
        explain_source(data->plans, &out);
        return out.length;
    }
    for (size_t i = 0; i < data->plan_count; i++)
        explain_plan(&data->plans[i], &out);
    if (data->is_mixed)
        fl_text_add(&out, "mix      %zu parts\n", data->part_count);
    else if (data->plan_count > 1)
        fl_text_add(&out, "concat   %zu sources\n", data->plan_count);
    if (data->selection)
        fl_text_add(&out, "select   %" PRId64 " rows\n", data->rows);
    if (data->filtered_rows)
        fl_text_add(&out, "filter   dropped %" PRId64 " rows\n", data->filtered_rows);
    if (part == FL_EXPLAIN_ALL) {
        explain_order(data, &out);
        explain_batches(data, &out);
    }
    for (size_t i = 0; i < data->batch_op_count; i++) {
        const fl_op *op = data->batch_ops[i].op;
        fl_text_add(&out, "map      %s: %s\n", op->label,
                    op->place ? op->place : "native, on whole batches");
    }
    if (data->batch_op_count)
        explain_fields(&data->batch_schema, &out);
    return out.length;
}

size_t fl_dataset_explain(const fl_dataset *data, char *text, size_t capacity) {
    return fl_dataset_explain_part(data, FL_EXPLAIN_ALL, text, capacity);
}
