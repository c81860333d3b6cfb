#include "support/cache_sandbox.h"

#include "cache/account.h"
#include "support/check.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char root[1024];

int sandbox_enter(void **state) {
    (void)state;
    const char *temporary = getenv("TMPDIR");
    snprintf(root, sizeof root, "%s/feedline-cache-XXXXXX", temporary ? temporary : "/tmp");
    sandbox_notices("");
    return !mkdtemp(root) || setenv("FEEDLINE_CACHE_DIR", root, 1) ||
           unsetenv("FEEDLINE_CACHE_LIMIT");
}

int sandbox_leave(void **state) {
    (void)state;
    sandbox_wipe();
    return 0;
}

const char *sandbox_path(const char *format, ...) {
    static char path[2048];
    size_t length = (size_t)snprintf(path, sizeof path, "%s/", root);
    va_list args;
    va_start(args, format);
    vsnprintf(path + length, sizeof path - length, format, args);
    va_end(args);
    return path;
}

static int remove_one(const char *path, const struct stat *info, int type, struct FTW *place) {
    (void)info, (void)type, (void)place;
    remove(path);
    return 0;
}

void sandbox_wipe(void) {
    nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

/* nftw() passes no argument. */
static struct walk {
    const char *part;
    int64_t age_seconds;
    sandbox_usage usage;
} walk;

static int visit(const char *path, const struct stat *info, int type, struct FTW *place) {
    (void)place;
    if (type != FTW_F || !strstr(path + strlen(root), walk.part) || strstr(path, FL_ACCOUNT_FILE))
        return 0;
    walk.usage.file_count++;
    walk.usage.size_bytes += (uint64_t)info->st_size;
    struct timespec then = {info->st_mtime - walk.age_seconds, 0};
    if (walk.age_seconds)
        assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
    return 0;
}

sandbox_usage sandbox_measure(const char *part) {
    walk = (struct walk){.part = part};
    nftw(root, visit, 8, FTW_PHYS);
    return walk.usage;
}

void sandbox_age(const char *part, int64_t seconds) {
    walk = (struct walk){.part = part, .age_seconds = seconds};
    nftw(root, visit, 8, FTW_PHYS);
}

void sandbox_overwrite(const char *path, uint64_t offset, const void *data, size_t size_bytes) {
    int fd = open(path, O_WRONLY | O_CREAT, 0644);
    assert_true(fd >= 0);
    assert_int_equal(pwrite(fd, data, size_bytes, (off_t)offset), size_bytes);
    close(fd);
}

int sandbox_notices(const char *words) {
    int count = 0;
    for (char text[1024]; fl_next_notice(text, sizeof text);)
        count += strstr(text, words) != NULL;
    return count;
}

pid_t sandbox_fork(bool (*work)(void *argument), void *argument) {
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        /* cmocka's handlers would carry on with the next test, in the child. */
        signal(SIGBUS, SIG_DFL);
        signal(SIGSEGV, SIG_DFL);
        alarm(120);
        _exit(work(argument) ? 0 : 1);
    }
    return child;
}

bool sandbox_child_succeeded(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

bool sandbox_limit_files(uint64_t size_bytes) {
    signal(SIGXFSZ, SIG_IGN);
    return setrlimit(RLIMIT_FSIZE, &(struct rlimit){size_bytes, size_bytes}) == 0;
}

fl_hash128 sandbox_key(uint64_t number) {
    return fl_hash_bytes128(0, &number, sizeof number);
}

fl_bytes sandbox_fill(uint64_t number, uint8_t *into, size_t size_bytes) {
    for (size_t i = 0; i < size_bytes; i += 8) {
        uint64_t word = fl_hash_add(number, i);
        memcpy(into + i, &word, FL_MIN(8, size_bytes - i));
    }
    return (fl_bytes){into, size_bytes};
}
