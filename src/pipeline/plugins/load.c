/* Loads a plug-in, checks what it declares, and registers all of it or nothing. */
#include "io/store.h"
#include "io/whole.h"
#include "pipeline/dataset.h"
#include "pipeline/plugins/call.h"

#include <dlfcn.h>
#include <string.h>

/* They differ from the readers of texts only by their addresses. */
fl_status fl_param_path(const fl_param_input *in, fl_error *err) {
    return fl_param_text(in, err);
}

fl_status fl_param_paths(const fl_param_input *in, fl_error *err) {
    return fl_param_texts(in, err);
}

static fl_status copy_array(const fl_param_input *in, fl_error *err) {
    FL_TRY(fl_param_array(in, err));
    return fl_value_copy(in->member, in->arena) ? FL_OK : fl_fail_memory(err);
}

static const fl_parameter *next_parameter(const fl_parameter *parameter) {
    return (const fl_parameter *)((const char *)parameter + parameter->size);
}

static fl_status convert_parameter(const fl_parameter *given, size_t state_bytes, fl_param *out,
                                   fl_error *err) {
    static const struct {
        fl_param_reader *read;
        size_t member_bytes;
    } types[] = {{fl_param_flag, sizeof(bool)},    {fl_param_integer, 8},
                 {fl_param_unsigned, 8},           {fl_param_number, 8},
                 {fl_param_choice, sizeof(int)},   {fl_param_text, sizeof(void *)},
                 {fl_param_field, sizeof(void *)}, {fl_param_path, sizeof(void *)},
                 {fl_param_list, sizeof(void *)},  {fl_param_texts, sizeof(void *)},
                 {fl_param_paths, sizeof(void *)}, {copy_array, sizeof(fl_value)}};
    fl_parameter own = {.size = sizeof own};
    FL_TRY(fl_read_options(&own, given, err));
    bool is_list = own.type >= FL_PARAMETER_NUMBERS && own.type <= FL_PARAMETER_PATHS;
    size_t end = own.offset + own.member_bytes;
    if (!own.name || (unsigned)own.type >= FL_COUNT(types) ||
        own.member_bytes != types[own.type].member_bytes ||
        end + is_list * sizeof(size_t) > state_bytes ||
        (own.type == FL_PARAMETER_CHOICE && !own.choices))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "the parameter '%s' does not fit its type, or its state",
                       own.name ? own.name : "");
    *out = (fl_param){own.name,          types[own.type].read,
                      is_list ? end : 0, own.offset,
                      own.member_bytes,  own.low,
                      own.high,          INT32_MAX,
                      own.is_required,   .choices = own.choices};
    return FL_OK;
}

/* On failure too, *out needs fl_free(). */
static fl_status load_type(const fl_plugin_type *given, uint64_t library_hash, fl_loaded_type **out,
                           fl_error *err) {
    fl_plugin_type own = {.size = sizeof own};
    FL_TRY(fl_read_options(&own, given, err));
    if (!own.name || !own.describe || !(own.traits & FL_TRAIT_SOURCE ? own.plan : own.run))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "the type '%s' lacks a name, `describe`, or its `plan` or `run`",
                       own.name ? own.name : "");
    size_t count = 0;
    for (const fl_parameter *each = own.parameters; each && each->size; each = next_parameter(each))
        count++;
    fl_loaded_type *type = *out = fl_alloc_zeroed(1, sizeof *type + (count + 1) * sizeof(fl_param));
    if (!type)
        return fl_fail_memory(err);
    type->declared = own;
    type->build_hash = fl_hash_text(library_hash, own.name);
    fl_adapt_type(type);
    type->entry.origin = given;
    for (size_t i = 0; i < count; i++, own.parameters = next_parameter(own.parameters))
        FL_TRY(convert_parameter(own.parameters, own.state_bytes, &type->parameters[i], err));
    return FL_OK;
}

/* FL_END if they are registered already. */
static fl_status register_types(fl_loaded_type **types, size_t count, fl_error *err) {
    do {
        const fl_registered *head = fl_registry_first();
        for (size_t i = 0; i < count; head = &types[i++]->entry) {
            fl_registered *entry = &types[i]->entry;
            for (const fl_registered *other = entry->next = head; other; other = other->next) {
                if (other->kind != entry->kind || strcmp(other->name, entry->name) != 0)
                    continue;
                if (!i && other->origin == entry->origin)
                    return FL_END;
                return fl_fail(err, FL_ERR_ARGUMENT, "there is already %s named '%s'",
                               entry->kind == FL_REGISTRY_OP ? "an operation" : "a source",
                               entry->name);
            }
        }
    } while (!fl_registry_add_chain(&types[count - 1]->entry, types[0]->entry.next));
    return FL_OK;
}

static fl_status load_types(void *library, uint64_t library_hash, fl_error *err) {
    const fl_plugin *(*enter)(const fl_plugin_api *);
    *(void **)&enter = dlsym(library, "feedline_plugin");
    const fl_plugin *plugin = enter ? enter(&fl_plugin_functions) : NULL;
    if (!plugin)
        return fl_fail(err, FL_ERR_ARGUMENT, "it is no plug-in, as it lacks FL_PLUGIN()");
    if (plugin->abi != FL_PLUGIN_ABI || plugin->api_bytes > sizeof(fl_plugin_api))
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "it was built for ABI version %u, with %zu bytes of functions, and Feedline "
                       "%s has version %d, with %zu; build it again with this version's plugin.h",
                       plugin->abi, plugin->api_bytes, fl_version(), FL_PLUGIN_ABI,
                       sizeof(fl_plugin_api));
    size_t count = 0;
    while (plugin->types[count])
        count++;
    fl_loaded_type **types = fl_alloc_zeroed(count, sizeof(fl_loaded_type *));
    fl_status status = types ? FL_OK : fl_fail_memory(err);
    for (size_t i = 0; status == FL_OK && i < count; i++)
        status = load_type(plugin->types[i], library_hash, &types[i], err);
    if (status == FL_OK && count)
        status = register_types(types, count, err);
    for (size_t i = 0; types && status != FL_OK && i < count; i++)
        fl_free(types[i]);
    fl_free(types);
    return status;
}

static fl_status load_library(const char *path, fl_error *err) {
    /* Cached results are keyed on the library's bytes, so that a new build never gets old ones. */
    fl_arena arena = {0};
    fl_bytes bytes;
    fl_status status = fl_store_read(&(fl_extent){path, .size_bytes = FL_WHOLE_OBJECT}, true,
                                     &arena, &bytes, NULL, err);
    uint64_t hash = status == FL_OK ? fl_hash_bytes(0, bytes.data, bytes.size) : 0;
    fl_arena_free(&arena);
    FL_TRY(status);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "it cannot be loaded: %s", dlerror());
    status = load_types(library, hash, err);
    if (status != FL_OK)
        dlclose(library);
    return status == FL_END ? FL_OK : status;
}

fl_status fl_plugin_load(const char *path, fl_error *err) {
    char *absolute = NULL; /* or dlopen() would search for it */
    fl_status status = fl_absolute_path(path, &absolute, err);
    if (status == FL_OK)
        status = load_library(absolute, err);
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", path);
    fl_free(absolute);
    return status;
}
