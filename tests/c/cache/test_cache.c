#include "cache/entry.h"
#include "cache/evict.h"
#include "cache/index.h"
#include "local/mapped.h"
#include "support/cache_sandbox.h"
#include "support/check.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const fl_cache_kind kind = {"things", 1};
static uint8_t buffer[600000];

static bool write_number(uint64_t number, size_t size_bytes) {
    fl_bytes content = sandbox_fill(number, buffer, size_bytes);
    return fl_cache_write(kind, sandbox_key(number), &content, 1);
}

static void assert_content(const fl_cache_entry *entry, uint64_t number, size_t size_bytes) {
    assert_int_equal(entry->content.size, size_bytes);
    assert_int_equal((uintptr_t)entry->content.data % FL_CACHE_LINE, 0);
    sandbox_fill(number, buffer, size_bytes);
    fl_arena arena = {0};
    fl_bytes content = entry->content;
    assert_int_equal(fl_cache_fetch(entry, &content, &arena, NULL), FL_OK);
    assert_int_equal(memcmp(content.data, buffer, size_bytes), 0);
    fl_arena_free(&arena);
}

/* Reading and mapping must agree. */
static bool holds(uint64_t number, size_t size_bytes) {
    fl_cache_entry copied, mapped;
    bool is_found = fl_cache_read(kind, sandbox_key(number), &copied);
    assert_int_equal(fl_cache_map(kind, sandbox_key(number), &mapped), is_found);
    if (is_found) {
        assert_content(&copied, number, size_bytes);
        assert_content(&mapped, number, size_bytes);
    }
    fl_cache_release(&copied);
    fl_cache_release(&mapped);
    return is_found;
}

static const char *path_of(uint64_t number) {
    fl_hash128 key = sandbox_key(number);
    return sandbox_path("things-v1/%016" PRIx64 "%016" PRIx64 ".fl-entry", key.high, key.low);
}

static void test_parts_come_back_end_to_end(void **state) {
    (void)state;
    const size_t sizes[] = {0, 1, 1000, 256 << 10, sizeof buffer};
    for (size_t i = 0; i < FL_COUNT(sizes); i++) {
        assert_false(holds(i, sizes[i]));
        size_t cut = sizes[i] / 3;
        sandbox_fill(i, buffer, sizes[i]);
        const fl_bytes parts[] = {
            {NULL, 0}, {buffer, cut}, {NULL, 0}, {buffer + cut, sizes[i] - cut}};
        assert_true(fl_cache_write(kind, sandbox_key(i), parts, FL_COUNT(parts)));
        assert_true(holds(i, sizes[i]));
    }
    fl_cache_entry entry;
    assert_false(fl_cache_read((fl_cache_kind){kind.name, 2}, sandbox_key(0), &entry));
    assert_int_equal(sandbox_measure("").file_count, FL_COUNT(sizes));
    assert_int_equal(sandbox_notices(""), 0);
}

static void test_the_folder_follows_the_environment(void **state) {
    (void)state;
    setenv("HOME", sandbox_path("home"), 1);
    setenv("XDG_CACHE_HOME", sandbox_path("xdg"), 1);
    setenv("FEEDLINE_CACHE_DIR", "~/chosen", 1);
    assert_true(write_number(0, 1));
    assert_int_equal(sandbox_measure("/home/chosen/things-v1/").file_count, 1);

    assert_int_equal(chdir(sandbox_path(".")), 0);
    setenv("FEEDLINE_CACHE_DIR", "relative/folder", 1);
    assert_true(write_number(0, 1));
    assert_int_equal(chdir("/"), 0);
    assert_int_equal(sandbox_measure("/relative/folder/things-v1/").file_count, 1);

    setenv("FEEDLINE_CACHE_DIR", "", 1);
    assert_true(write_number(0, 1));
    assert_int_equal(sandbox_measure("/xdg/feedline/things-v1/").file_count, 1);

    unsetenv("XDG_CACHE_HOME");
    assert_true(write_number(0, 1));
    assert_int_equal(sandbox_measure("/home/.cache/feedline/things-v1/").file_count, 1);

    unsetenv("HOME");
    assert_false(write_number(0, 1));
    assert_false(holds(0, 1));
    assert_int_equal(sandbox_notices("set FEEDLINE_CACHE_DIR"), 1);
}

static void test_sizes_take_units(void **state) {
    (void)state;
    const struct {
        const char *text;
        uint64_t size_bytes;
    } good[] = {{"0", 0},
                {"4096", 4096},
                {"2k", 2000},
                {"500MB", 500000000},
                {"1.5 GiB", 3 << 29},
                {"2T", 2000000000000}};
    const char *bad[] = {"", "GB", "-1", "1,5G", "1.2.3", "5 apples", "inf", "9999999999TB"};
    uint64_t size_bytes;
    for (size_t i = 0; i < FL_COUNT(good); i++) {
        assert_true(fl_cache_parse_size(good[i].text, &size_bytes));
        assert_int_equal(size_bytes, good[i].size_bytes);
    }
    for (size_t i = 0; i < FL_COUNT(bad); i++)
        assert_false(fl_cache_parse_size(bad[i], &size_bytes));

    setenv("FEEDLINE_CACHE_LIMIT", "lots", 1);
    assert_true(write_number(0, 1) && write_number(1, 1));
    assert_int_equal(sandbox_notices("\"lots\""), 1);
}

static void test_a_limit_of_zero_stores_nothing_and_says_nothing(void **state) {
    (void)state;
    setenv("FEEDLINE_CACHE_LIMIT", "0", 1);
    assert_false(write_number(0, 1));
    assert_int_not_equal(access(sandbox_path("things-v1"), F_OK), 0);
    assert_int_equal(sandbox_notices(""), 0);
}

static void test_a_damaged_entry_is_a_miss(void **state) {
    (void)state;
    for (uint64_t offset = 0; offset < 164; offset++) {
        assert_true(write_number(0, 100));
        assert_int_equal(truncate(path_of(0), (off_t)offset), 0);
        assert_false(holds(0, 100));

        assert_true(write_number(0, 100));
        uint8_t flipped = 0;
        int fd = open(path_of(0), O_RDONLY);
        assert_int_equal(pread(fd, &flipped, 1, (off_t)offset), 1);
        close(fd);
        flipped ^= 1;
        sandbox_overwrite(path_of(0), offset, &flipped, 1);
        assert_false(holds(0, 100));
    }
    assert_true(write_number(0, 100));
    char *first = fl_strdup(path_of(0));
    assert_int_equal(rename(first, path_of(1)), 0);
    assert_false(holds(1, 100));
    assert_int_equal(mkfifo(first, 0600), 0);
    assert_false(holds(0, 100));
    fl_free(first);
}

static void test_the_entry_used_longest_ago_is_evicted(void **state) {
    (void)state;
    setenv("FEEDLINE_CACHE_LIMIT", "35kB", 1);
    for (uint64_t i = 0; i < 3; i++) {
        assert_true(write_number(i, 10000));
        sandbox_age("", 100);
    }
    assert_true(holds(0, 10000));
    assert_true(write_number(3, 10000));
    assert_false(holds(1, 10000));
    assert_true(holds(0, 10000) && holds(2, 10000) && holds(3, 10000));
    assert_int_equal(sandbox_notices(""), 0);

    /* What can never fit costs the others nothing. */
    assert_false(write_number(4, 40000));
    assert_int_equal(sandbox_measure("").file_count, 3);
    assert_int_equal(sandbox_notices("FEEDLINE_CACHE_LIMIT"), 1);
}

static void test_eviction_spares_readers_and_other_files(void **state) {
    (void)state;
    setenv("FEEDLINE_CACHE_LIMIT", "15kB", 1);
    assert_true(write_number(0, 10000));
    fl_cache_entry entry;
    assert_true(fl_cache_map(kind, sandbox_key(0), &entry));
    assert_int_equal(mkdir(sandbox_path("backup"), 0700), 0);
    const char *others[] = {"notes.txt", "things-v1/notes.txt", "backup/a.fl-entry"};
    for (size_t i = 0; i < FL_COUNT(others); i++)
        sandbox_overwrite(sandbox_path("%s", others[i]), 0, buffer, 20000);
    sandbox_age("", 2 * FL_CACHE_STALE_SECONDS);

    assert_true(write_number(1, 10000));
    assert_false(holds(0, 10000));
    assert_int_equal(sandbox_measure("").file_count, FL_COUNT(others) + 1);
    sandbox_wipe();
    assert_content(&entry, 0, 10000);
    fl_cache_release(&entry);
    assert_true(write_number(1, 10000));
}

static void test_entries_are_mapped_only_past_the_budget_for_copies(void **state) {
    (void)state;
    enum {
        COPIES = FL_MOST_COPIED_BYTES / (sizeof buffer + FL_CACHE_LINE)
    };
    static fl_cache_entry entries[COPIES + 1];
    assert_true(write_number(0, sizeof buffer));
    for (size_t i = 0; i <= COPIES; i++) {
        assert_true(fl_cache_map(kind, sandbox_key(0), &entries[i]));
        assert_int_equal(entries[i].is_mapped, i == COPIES);
    }
    fl_cache_release(&entries[0]);
    assert_true(fl_cache_map(kind, sandbox_key(0), &entries[0]));
    assert_false(entries[0].is_mapped);
    sandbox_wipe();
    assert_content(&entries[COPIES], 0, sizeof buffer);
    for (size_t i = 0; i <= COPIES; i++)
        fl_cache_release(&entries[i]);
}

static void test_a_mapped_entry_that_changes_is_an_error(void **state) {
    (void)state;
    enum {
        COPIES = FL_MOST_COPIED_BYTES / (sizeof buffer + FL_CACHE_LINE)
    };
    static fl_cache_entry entries[COPIES + 1];
    assert_true(write_number(0, sizeof buffer));
    for (size_t i = 0; i <= COPIES; i++)
        assert_true(fl_cache_map(kind, sandbox_key(0), &entries[i]));
    const fl_cache_entry *entry = &entries[COPIES];
    sandbox_fill(0, buffer, sizeof buffer);
    sandbox_overwrite(entry->path, FL_CACHE_LINE + 5000, &(uint8_t){buffer[5000] ^ 1}, 1);
    assert_int_equal(truncate(entry->path, 10000), 0);
    const struct {
        size_t offset;
        fl_status status;
    } reads[] = {
        {1000, FL_OK}, {4950, FL_ERR_CHANGED}, {10000, FL_ERR_CHANGED}, {200000, FL_ERR_CHANGED}};
    fl_arena arena = {0};
    fl_mapped_checks checks = {0};
    /* By the kernel, and then under the handler. */
    for (size_t i = 0; i < 2 * FL_COUNT(reads); i++) {
        fl_mapped_defer(i % 2 ? &checks : NULL);
        fl_bytes part = {entry->content.data + reads[i / 2].offset, 100};
        fl_error err;
        assert_int_equal(fl_cache_fetch(entry, &part, &arena, &err), reads[i / 2].status);
        if (reads[i / 2].status == FL_OK)
            assert_memory_equal(part.data, buffer + reads[i / 2].offset, 100);
        else
            assert_non_null(strstr(err.message, entry->path));
    }
    fl_mapped_defer(NULL);
    assert_int_equal(checks.guard, 1);
    fl_arena_free(&arena);
    for (size_t i = 0; i <= COPIES; i++)
        fl_cache_release(&entries[i]);
}

static bool die_while_writing(void *argument) {
    fl_cache_draft draft;
    return fl_cache_begin(argument, 1000, &draft) && raise(SIGKILL) == 0;
}

static void test_only_a_dead_writers_draft_is_cleared(void **state) {
    (void)state;
    fl_cache_folder folder;
    fl_cache_draft live;
    assert_true(fl_cache_locate(kind, &folder));
    assert_false(sandbox_child_succeeded(sandbox_fork(die_while_writing, &folder)));
    assert_true(fl_cache_begin(&folder, 2000, &live));
    assert_int_equal(sandbox_measure(".fl-draft").size_bytes, 3000);
    sandbox_age("", 3600);
    assert_true(write_number(0, 1));
    assert_int_equal(sandbox_measure(".fl-draft").size_bytes, 2000);
    fl_cache_abandon(&live);
}

/* Each version of the entry is one byte, repeated, and its size follows from that byte. */
static bool replace_and_read(void *argument) {
    uint8_t byte = *(const uint8_t *)argument;
    memset(buffer, byte, sizeof buffer);
    for (int i = 0; i < 20; i++) {
        fl_cache_entry entry;
        if (!fl_cache_write(kind, sandbox_key(0), &(fl_bytes){buffer, 70000 * (size_t)byte}, 1) ||
            !fl_cache_map(kind, sandbox_key(0), &entry))
            return false;
        fl_bytes got = entry.content;
        bool is_whole = got.size == 70000 * (size_t)got.data[0] &&
                        memcmp(got.data, got.data + 1, got.size - 1) == 0;
        fl_cache_release(&entry);
        if (!is_whole)
            return false;
    }
    return true;
}

static void test_processes_see_only_whole_entries(void **state) {
    (void)state;
    pid_t children[4];
    for (size_t i = 0; i < FL_COUNT(children); i++)
        children[i] = sandbox_fork(replace_and_read, &(uint8_t){i + 1});
    for (size_t i = 0; i < FL_COUNT(children); i++)
        assert_true(sandbox_child_succeeded(children[i]));
    assert_int_equal(sandbox_measure("").file_count, 1);
}

static bool write_to_a_full_disk(void *argument) {
    (void)argument;
    return sandbox_limit_files(5000) && !write_number(0, 10000) && !write_number(1, 10000) &&
           sandbox_notices("cannot write") == 1;
}

static void test_a_failed_write_keeps_the_old_entry(void **state) {
    (void)state;
    assert_true(write_number(0, 100));
    assert_true(sandbox_child_succeeded(sandbox_fork(write_to_a_full_disk, NULL)));
    assert_true(holds(0, 100));
    assert_int_equal(sandbox_measure("").file_count, 1);
}

static void test_an_unwritable_folder_gets_one_notice(void **state) {
    (void)state;
    sandbox_overwrite(sandbox_path("file"), 0, "", 1);
    setenv("FEEDLINE_CACHE_DIR", sandbox_path("file/cache"), 1);
    assert_false(write_number(0, 1) || write_number(1, 1) || holds(0, 1));
    assert_int_equal(sandbox_notices("file/cache: Not a directory"), 1);
}

static void test_any_allocation_may_fail(void **state) {
    (void)state;
    setenv("FEEDLINE_CACHE_LIMIT", "15kB", 1);
    assert_true(write_number(100, 10000));
    bool has_fired = true;
    for (int64_t count = 0; has_fired; count++) {
        fl_fault_after(count);
        fl_cache_entry entry = {0};
        bool is_found = write_number((uint64_t)count, 10000) &&
                        fl_cache_read(kind, sandbox_key((uint64_t)count), &entry);
        has_fired = fl_fault_after(-1) < 0;
        assert_true(has_fired || is_found);
        assert_in_range(sandbox_measure("").size_bytes, 0, 15000);
        fl_cache_release(&entry);
    }
}

/* An index that holds one byte. Each build adds a byte to the file "builds". */
typedef struct byte_index {
    uint8_t wanted, value;
    bool stores, stops;
} byte_index;

static fl_status read_byte(void *user, const fl_cache_entry *entry, fl_error *err) {
    (void)err;
    byte_index *self = user;
    self->value = entry->content.data[0];
    return self->value == self->wanted ? FL_OK : FL_END;
}

static fl_status build_byte(void *user, const fl_index_request *request, fl_error *err) {
    byte_index *self = user;
    int fd = open(sandbox_path("builds"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (fd < 0 || write(fd, "", 1) != 1 || close(fd) != 0)
        return fl_fail(err, FL_ERR_IO, "cannot count the build");
    if (self->stops)
        raise(SIGSTOP);
    usleep(30000);
    self->value = self->wanted;
    if (self->stores)
        fl_index_store(request, &(fl_bytes){&self->value, 1}, 1);
    return FL_OK;
}

static bool gives_byte(fl_hash128 key, byte_index index) {
    fl_index_request request = {kind, key, false, read_byte, build_byte, &index};
    fl_cache_entry entry;
    fl_status status = fl_cached_index(&request, &entry, NULL);
    fl_cache_release(&entry);
    return status == FL_OK && index.value == index.wanted;
}

static bool open_byte(void *index) {
    return gives_byte(sandbox_key(0), *(byte_index *)index);
}

static uint64_t builds_by_four_processes(byte_index index) {
    unlink(sandbox_path("builds"));
    pid_t children[4];
    for (size_t i = 0; i < FL_COUNT(children); i++)
        children[i] = sandbox_fork(open_byte, &index);
    for (size_t i = 0; i < FL_COUNT(children); i++)
        assert_true(sandbox_child_succeeded(children[i]));
    return sandbox_measure("builds").size_bytes;
}

static void test_one_process_builds_an_index_for_all(void **state) {
    (void)state;
    assert_int_equal(builds_by_four_processes((byte_index){.wanted = 1, .stores = true}), 1);
    assert_int_equal(builds_by_four_processes((byte_index){.wanted = 1, .stores = true}), 0);
    assert_int_equal(builds_by_four_processes((byte_index){.wanted = 2, .stores = true}), 1);
    assert_int_equal(builds_by_four_processes((byte_index){.wanted = 3}), 4);
}

static void test_a_stopped_builder_is_not_waited_for(void **state) {
    (void)state;
    pid_t child = sandbox_fork(open_byte, &(byte_index){.wanted = 1, .stops = true});
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    alarm(60);
    bool is_built = open_byte(&(byte_index){.wanted = 1});
    alarm(0);
    kill(child, SIGCONT);
    assert_true(sandbox_child_succeeded(child) && is_built);
}

static void test_an_index_of_an_unknown_revision_is_never_stored(void **state) {
    (void)state;
    fl_hash128 key = fl_index_key_add(sandbox_key(0), sandbox_key(1), (fl_revision){10, 0});
    key = fl_index_key_add(key, sandbox_key(2), (fl_revision){10, 1});
    assert_true(gives_byte(key, (byte_index){.wanted = 1, .stores = true}));
    assert_int_equal(sandbox_measure(".fl-").file_count, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, sandbox_enter, sandbox_leave)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_parts_come_back_end_to_end),
        TEST(test_the_folder_follows_the_environment),
        TEST(test_sizes_take_units),
        TEST(test_a_limit_of_zero_stores_nothing_and_says_nothing),
        TEST(test_a_damaged_entry_is_a_miss),
        TEST(test_the_entry_used_longest_ago_is_evicted),
        TEST(test_eviction_spares_readers_and_other_files),
        TEST(test_entries_are_mapped_only_past_the_budget_for_copies),
        TEST(test_a_mapped_entry_that_changes_is_an_error),
        TEST(test_only_a_dead_writers_draft_is_cleared),
        TEST(test_processes_see_only_whole_entries),
        TEST(test_a_failed_write_keeps_the_old_entry),
        TEST(test_an_unwritable_folder_gets_one_notice),
        TEST(test_any_allocation_may_fail),
        TEST(test_one_process_builds_an_index_for_all),
        TEST(test_a_stopped_builder_is_not_waited_for),
        TEST(test_an_index_of_an_unknown_revision_is_never_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
