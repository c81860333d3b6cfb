/* What the AWS variables and files say, by botocore's rules. */
#include "io/http/credentials.h"
#include "io/providers/s3.h"
#include "io/providers/s3_profile.h"

#include <string.h>

/* The variable, or else the value from the files. */
static bool is_on(const char *name, fl_slice otherwise) {
    const char *value = name ? fl_variable(name, NULL) : NULL;
    return fl_is_on(value ? fl_slice_of(value) : otherwise);
}

static const char *keep(fl_settings *s, fl_slice text) {
    return text.size ? fl_settings_check(s, fl_arena_copy(&s->arena, text.data, text.size)) : "";
}

/* The first that is set, of two variables and a value from the files. */
static const char *choose(fl_settings *s, const char *first, const char *second, fl_slice third) {
    return fl_variable(first, fl_variable(second, keep(s, third)));
}

/* test_aws_settings.py compares these with botocore's partitions. */
const char *fl_s3_domain(const char *region) {
    static const struct {
        const char *start, *domain;
    } partitions[] = {
        {"cn-", "amazonaws.com.cn"},    {"eusc-", "amazonaws.eu"},
        {"us-iso-", "c2s.ic.gov"},      {"us-isob-", "sc2s.sgov.gov"},
        {"eu-isoe-", "cloud.adc-e.uk"}, {"us-isof-", "csp.hci.ic.gov"},
    };
    for (size_t i = 0; i < FL_COUNT(partitions); i++)
        if (strncmp(region, partitions[i].start, strlen(partitions[i].start)) == 0)
            return partitions[i].domain;
    return "amazonaws.com";
}

bool fl_s3_is_region(const char *text) {
    size_t length =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    return length && length < FL_REGION_BYTES && !text[length];
}

/* botocore's order is a role, single sign-on, the credentials file, a login or a helper program,
 * and the config file. NULL if the first of them that the profile has is not plain keys. */
static const struct fl_profile_keys *keys_in_files(const fl_profile *profile, bool uses_variables) {
    if (profile->role.size || profile->sign_on.size ||
        (uses_variables && fl_variable("AWS_WEB_IDENTITY_TOKEN_FILE", NULL)))
        return NULL;
    if (profile->in_credentials.access_key.size || profile->in_credentials.secret_key.size)
        return &profile->in_credentials;
    return profile->helper.size ? NULL : &profile->in_config;
}

static void read_keys(fl_settings *s, const fl_profile *profile, const char *profile_name) {
    const fl_slice none = {"", 0};
    fl_keys *keys = &s->keys;
    fl_keys own = {fl_option(s, "key", ""), fl_option(s, "secret", ""), fl_option(s, "token", "")};
    /* As in botocore, the caller's own keys or profile come before any variable. */
    bool uses_variables =
        !own.access_key[0] && !own.secret_key[0] && !fl_option(s, "profile", NULL);
    if (fl_option(s, "anon", NULL) ? fl_option_is_on(s, "anon")
                                   : uses_variables && is_on("AWS_NO_SIGN_REQUEST", none)) {
        s->callback = NULL;
        return;
    }
    *keys = own;
    if (uses_variables)
        *keys = (fl_keys){fl_variable("AWS_ACCESS_KEY_ID", ""),
                          fl_variable("AWS_SECRET_ACCESS_KEY", ""),
                          choose(s, "AWS_SECURITY_TOKEN", "AWS_SESSION_TOKEN", none)};
    const char *owner = uses_variables ? fl_variable("AWS_ACCOUNT_ID", "") : "";
    const struct fl_profile_keys *filed = keys_in_files(profile, uses_variables);
    if (!keys->access_key[0] && !keys->secret_key[0] && filed) {
        *keys = (fl_keys){
            keep(s, filed->access_key), keep(s, filed->secret_key),
            keep(s, filed->security_token.size ? filed->security_token : filed->session_token)};
        /* Tools renew temporary keys in place, so the place says whose they are. */
        owner = FL_SETTINGS_PRINT(s, "%s [%s] %s", s->files[filed == &profile->in_credentials],
                                  profile_name, keep(s, filed->account));
    }
    s->account = keys->access_key[0] && keys->session_token[0] && owner[0]
                     ? fl_account_of("owner", owner)
                     : fl_account_of("key", keys->access_key);
    if (!keys->access_key[0] != !keys->secret_key[0])
        s->problem = "the AWS settings hold an access key or a secret key, but not both";
    else if (own.session_token[0] && !own.access_key[0])
        s->problem = "storage_options: an S3 token goes with a key and a secret";
    else if (!fl_keys_are_printable(keys))
        s->problem = "an AWS key holds a space, a line break or a letter beyond ASCII";
    if (keys->access_key[0])
        s->callback = NULL;
}

/* "fips-us-gov-west-1" and "us-east-1-fips" are old ways to ask for FIPS. */
static void read_region(fl_settings *s, const fl_profile *profile, fl_s3_options *options) {
    const char *region =
        fl_option(s, "region_name", choose(s, "AWS_REGION", "AWS_DEFAULT_REGION", profile->region));
    size_t length = strlen(region);
    options->uses_fips = true;
    if (strncmp(region, "fips-", 5) == 0)
        region += 5;
    else if (length > 5 && strcmp(region + length - 5, "-fips") == 0)
        region = keep(s, (fl_slice){region, length - 5});
    else
        options->uses_fips = is_on("AWS_USE_FIPS_ENDPOINT", profile->uses_fips);
    options->uses_dualstack = profile->s3_uses_dualstack.size
                                  ? is_on(NULL, profile->s3_uses_dualstack)
                                  : is_on("AWS_USE_DUALSTACK_ENDPOINT", profile->uses_dualstack);
    s->region = region[0] && strcmp(region, "aws-global") != 0 ? region : "us-east-1";
    if (!fl_s3_is_region(s->region))
        s->problem = FL_SETTINGS_PRINT(s, "'%.80s' is no AWS region, such as eu-west-1", s->region);
    else if (options->uses_fips && !s->endpoint[0] && strncmp(s->region, "cn-", 3) == 0)
        s->problem = "S3 has no FIPS endpoint in China; unset AWS_USE_FIPS_ENDPOINT, or the "
                     "profile's use_fips_endpoint";
}

static void read_endpoint(fl_settings *s, const fl_profile *profile) {
    const char *own = fl_option(s, "endpoint_url", NULL);
    const char *url = choose(s, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL",
                             profile->s3_endpoint.size ? profile->s3_endpoint : profile->endpoint);
    s->server_name = fl_slice_of("Amazon S3");
    if (own)
        fl_settings_set_endpoint(s, own, "storage_options: endpoint_url");
    else if (url[0] && !is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", profile->ignores_endpoints))
        fl_settings_set_endpoint(s, url, "the S3 endpoint (AWS_ENDPOINT_URL, or the profile's)");
}

static const char *read_profile(fl_settings *s, fl_profile *profile) {
    const char *name = fl_option(
        s, "profile", fl_variable("AWS_DEFAULT_PROFILE", fl_variable("AWS_PROFILE", "default")));
    const char *const paths[] = {fl_variable("AWS_CONFIG_FILE", "~/.aws/config"),
                                 fl_variable("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")};
    for (size_t i = 0; i < FL_COUNT(paths); i++)
        fl_profile_read(profile, fl_settings_read_file(s, fl_settings_expand_home(s, paths[i])),
                        i == 0, name);
    s->ca_variable = "AWS_CA_BUNDLE";
    s->ca_file = fl_settings_expand_home(
        s, fl_option(s, "verify", fl_variable(s->ca_variable, keep(s, profile->ca_bundle))));
    return name;
}

void fl_s3_configure_authorities(fl_settings *s) {
    read_profile(s, &(fl_profile){0});
    s->problem = NULL; /* a fault in those files stops only S3 */
}

void fl_s3_configure(fl_settings *s) {
    fl_profile profile = {0};
    const char *name = read_profile(s, &profile);
    if (!profile.is_found && !s->problem && strcmp(name, "default") != 0)
        s->problem = FL_SETTINGS_PRINT(s, "the AWS profile '%.80s' is in neither %s nor %s", name,
                                       s->files[0], s->files[1]);
    fl_s3_options *options = s->own = fl_arena_alloc(&s->arena, 1, sizeof *options);
    s->lacks_memory |= !options;
    if (!options)
        return;
    options->addressing_style = fl_option(s, "addressing_style", keep(s, profile.addressing_style));
    read_keys(s, &profile, name);
    read_endpoint(s, &profile);
    read_region(s, &profile, options);
    s->realm = s->endpoint[0] ? s->endpoint : fl_s3_domain(s->region);
}
