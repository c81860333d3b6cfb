/* The files are INI. A profile is [NAME] in the credentials, and [profile NAME] or [default] in the
 * config. A key with no value may have keys of its own, on the lines below that are indented more:
 *
 *     [services local]
 *     s3 =
 *       endpoint_url = http://localhost:9000 */
#include "io/providers/s3_profile.h"

#include "io/http/url.h"

#include <string.h>

static bool is_blank(char c) {
    return c == ' ' || c == '\t' || c == '\r';
}

static fl_slice trim(fl_slice text) {
    while (text.size && is_blank(text.data[0]))
        text = fl_slice_after(text, 1);
    while (text.size && is_blank(text.data[text.size - 1]))
        text.size--;
    return text;
}

/* Takes from *text what comes before the first of `stops`, and drops that letter. */
static fl_slice take_until(fl_slice *text, const char *stops) {
    fl_slice head = {text->data, 0};
    while (head.size < text->size && !(head.data[head.size] && strchr(stops, head.data[head.size])))
        head.size++;
    *text = fl_slice_after(*text, FL_MIN(head.size + 1, text->size));
    return head;
}

/* `kind` is the word before the name, or NULL in the credentials. */
static bool is_section(fl_slice title, const char *kind, fl_slice name) {
    if (!kind || (strcmp(kind, "profile") == 0 && fl_slice_equals(title, fl_slice_of("default"))))
        return fl_slice_equals(title, name);
    if (!fl_slice_equals(take_until(&title, " \t"), fl_slice_of(kind)))
        return false;
    title = trim(title);
    if (title.size > 1 && (title.data[0] == '"' || title.data[0] == '\'') &&
        title.data[title.size - 1] == title.data[0])
        title = (fl_slice){title.data + 1, title.size - 2};
    return fl_slice_equals(title, name);
}

static void set(fl_profile *profile, const char *kind, fl_slice parent, fl_slice key,
                fl_slice value) {
    bool is_services = kind && strcmp(kind, "services") == 0;
    struct fl_profile_keys *keys = kind ? &profile->in_config : &profile->in_credentials;
    const struct {
        bool is_services;
        const char *parent, *key;
        fl_slice *value;
    } known[] = {
        {false, "", "aws_access_key_id", &keys->access_key},
        {false, "", "aws_secret_access_key", &keys->secret_key},
        {false, "", "aws_session_token", &keys->session_token},
        {false, "", "aws_security_token", &keys->security_token},
        {false, "", "aws_account_id", &keys->account},
        {false, "", "region", &profile->region},
        {false, "", "endpoint_url", &profile->endpoint},
        {false, "", "ca_bundle", &profile->ca_bundle},
        {false, "", "role_arn", &profile->role},
        {false, "", "web_identity_token_file", &profile->role},
        {false, "", "sso_account_id", &profile->sign_on},
        {false, "", "sso_role_name", &profile->sign_on},
        {false, "", "login_session", &profile->helper},
        {false, "", "credential_process", &profile->helper},
        {false, "", "use_fips_endpoint", &profile->uses_fips},
        {false, "", "use_dualstack_endpoint", &profile->uses_dualstack},
        {false, "s3", "use_dualstack_endpoint", &profile->s3_uses_dualstack},
        {false, "", "ignore_configured_endpoint_urls", &profile->ignores_endpoints},
        {false, "", "services", &profile->services},
        {false, "s3", "addressing_style", &profile->addressing_style},
        {true, "s3", "endpoint_url", &profile->s3_endpoint},
    };
    for (size_t i = 0; i < FL_COUNT(known); i++)
        if (known[i].is_services == is_services && fl_slice_matches(parent, known[i].parent) &&
            fl_slice_matches(key, known[i].key))
            *known[i].value = value;
}

static void read_sections(fl_profile *profile, fl_slice text, const char *kind, fl_slice name) {
    bool is_inside = false;
    const fl_slice none = {"", 0};
    fl_slice parent = none;
    size_t parent_indent = 0;
    while (text.size) {
        fl_slice whole = take_until(&text, "\r\n"), line = trim(whole);
        if (!line.size || line.data[0] == '#' || line.data[0] == ';')
            continue;
        size_t indent = (size_t)(line.data - whole.data);
        if (line.data[0] == '[') {
            line = fl_slice_after(line, 1);
            is_inside = is_section(trim(take_until(&line, "]")), kind, name);
            profile->is_found |= is_inside;
            parent = none;
        } else if (is_inside) {
            fl_slice key = trim(take_until(&line, "=:")), value = trim(line);
            if (indent <= parent_indent)
                parent = none;
            set(profile, kind, parent, key, value);
            if (!parent.size && !value.size) {
                parent = key;
                parent_indent = indent;
            }
        }
    }
}

void fl_profile_read(fl_profile *profile, fl_slice text, bool is_config, const char *name) {
    if (text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0)
        text = fl_slice_after(text, 3);
    read_sections(profile, text, is_config ? "profile" : NULL, fl_slice_of(name));
    if (is_config && profile->services.size)
        read_sections(profile, text, "services", profile->services);
}
