/* Faults below the library, for LD_PRELOAD on Linux with glibc. tests/python/support/fault_lab.py
 * drives it.
 *
 * Threads aside, only calls that come from Feedline's module, or from a library that it uses, are
 * counted or failed, so the interpreter around them works as ever. */
#undef _FORTIFY_SOURCE /* it would define some of these functions itself */

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)
#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

typedef enum fault {
    NONE,
    MEMORY, /* one mapping, folder stream or allocation of a library fails */
    THREAD, /* one thread does not start, be it the module's or the interpreter's */
    FULL,   /* one write is cut short, and nothing more fits */
    KILL    /* one write is cut short by SIGKILL */
} fault;

typedef struct code_range {
    uintptr_t start, end;
    bool is_module;
} code_range;

static _Atomic fault armed;
static _Atomic int64_t countdown;
static _Atomic bool is_like_nfs; /* every file needs a name, and every read a wait */
static code_range ranges[32];
static int range_count;

static int note_code(struct dl_phdr_info *object, size_t size, void *unused) {
    static const char *const libraries[] = {"/libcurl", "/libexpat", "/libjpeg.", "/libwebp",
                                            "/libzstd"};
    (void)size, (void)unused;
    bool is_module = strstr(object->dlpi_name, "/_core.abi3.so"), is_wanted = is_module;
    for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++)
        is_wanted |= strstr(object->dlpi_name, libraries[i]) != NULL;
    for (int i = 0; is_wanted && i < object->dlpi_phnum && range_count < 32; i++) {
        const ElfW(Phdr) *part = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_LOAD && part->p_flags & PF_X)
            ranges[range_count++] = (code_range){start, start + part->p_memsz, is_module};
    }
    return 0;
}

/* The fault comes after `count` more calls. */
EXPORT void shim_arm(int kind, int64_t count, bool like_nfs) {
    if (!range_count)
        dl_iterate_phdr(note_code, NULL);
    is_like_nfs = like_nfs;
    countdown = count;
    armed = (fault)kind;
}

/* The count that was left, negative if the fault came. */
EXPORT int64_t shim_disarm(void) {
    armed = NONE;
    return countdown;
}

static bool comes_from(const void *caller, bool is_module) {
    for (int i = 0; i < range_count; i++)
        if ((uintptr_t)caller >= ranges[i].start && (uintptr_t)caller < ranges[i].end)
            return ranges[i].is_module == is_module;
    return false;
}

/* ---- Memory. The module's own heap has fl_fault_after(). ------------------------------------- */

static bool runs_out(const void *caller, bool is_module) {
    if (armed != MEMORY || !comes_from(caller, is_module) || countdown-- != 0)
        return false;
    errno = ENOMEM;
    return true;
}

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,*-inconsistent-declaration-parameter-name) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);

EXPORT void *malloc(size_t size) {
    return runs_out(CALLER, false) ? NULL : __libc_malloc(size);
}

EXPORT void *calloc(size_t count, size_t size) {
    return runs_out(CALLER, false) ? NULL : __libc_calloc(count, size);
}

EXPORT void *realloc(void *memory, size_t size) {
    return runs_out(CALLER, false) ? NULL : __libc_realloc(memory, size);
}

EXPORT void *mmap64(void *at, size_t size, int protection, int flags, int fd, off64_t offset) {
    return runs_out(CALLER, true) ? MAP_FAILED
                                  : REAL(mmap64)(at, size, protection, flags, fd, offset);
}

EXPORT DIR *opendir(const char *path) {
    return runs_out(CALLER, true) ? NULL : REAL(opendir)(path);
}

EXPORT DIR *fdopendir(int fd) {
    return runs_out(CALLER, true) ? NULL : REAL(fdopendir)(fd);
}

/* Not those of a tokenizer, as SentencePiece aborts without one. */
static bool starts_our_thread(const void *caller) {
    Dl_info found, interpreter;
    return comes_from(caller, true) || comes_from(caller, false) ||
           (dladdr(caller, &found) && dladdr(dlsym(RTLD_DEFAULT, "Py_Initialize"), &interpreter) &&
            found.dli_fbase == interpreter.dli_fbase);
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    return armed == THREAD && starts_our_thread(CALLER) && countdown-- == 0
               ? EAGAIN
               : REAL(pthread_create)(thread, attributes, run, argument);
}

/* ---- The disk -------------------------------------------------------------------------------- */

typedef enum verdict {
    PASSES,
    IS_CUT,
    IS_REFUSED
} verdict;

static verdict judge(const void *caller) {
    if (armed < FULL || !comes_from(caller, true))
        return PASSES;
    int64_t left = countdown--;
    return left > 0 ? PASSES : left == 0 ? IS_CUT : IS_REFUSED;
}

static verdict judge_write(const void *caller, int fd) {
    struct stat info;
    return armed >= FULL && fstat(fd, &info) == 0 && S_ISREG(info.st_mode) ? judge(caller) : PASSES;
}

/* Ends a call that met the fault, after it has written so many bytes. */
static int strike(ssize_t written) {
    if (armed == KILL)
        kill(getpid(), SIGKILL);
    errno = ENOSPC;
    return written > 0 ? (int)written : -1;
}

EXPORT ssize_t write(int fd, const void *data, size_t size) {
    verdict found = judge_write(CALLER, fd);
    return found == PASSES ? REAL(write)(fd, data, size)
                           : strike(found == IS_CUT ? REAL(write)(fd, data, size / 2) : 0);
}

EXPORT ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    verdict found = judge_write(CALLER, fd);
    return found == PASSES ? REAL(pwrite64)(fd, data, size, at)
                           : strike(found == IS_CUT ? REAL(pwrite64)(fd, data, size / 2, at) : 0);
}

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count) {
    verdict found = judge_write(CALLER, fd);
    return found == PASSES ? REAL(writev)(fd, parts, count)
                           : strike(found == IS_CUT ? REAL(writev)(fd, parts, count - 1) : 0);
}

EXPORT ssize_t preadv64v2(int fd, const struct iovec *parts, int count, off64_t at, int flags) {
    if (!is_like_nfs || !(flags & RWF_NOWAIT))
        return REAL(preadv64v2)(fd, parts, count, at, flags);
    errno = EAGAIN;
    return -1;
}

EXPORT int open64(const char *path, int flags, ...) {
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    if (!is_nameless && !(flags & O_CREAT))
        return REAL(open64)(path, flags);
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = va_arg(arguments, mode_t); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    va_end(arguments);
    if (is_nameless && is_like_nfs) {
        errno = EOPNOTSUPP;
        return -1;
    }
    return judge(CALLER) == PASSES ? REAL(open64)(path, flags, mode) : strike(0);
}

EXPORT int ftruncate64(int fd, off64_t size) {
    return judge(CALLER) == PASSES ? REAL(ftruncate64)(fd, size) : strike(0);
}

EXPORT int fsync(int fd) {
    return judge(CALLER) == PASSES ? REAL(fsync)(fd) : strike(0);
}

EXPORT int mkdir(const char *path, mode_t mode) {
    bool is_new = armed >= FULL && access(path, F_OK) != 0;
    return !is_new || judge(CALLER) == PASSES ? REAL(mkdir)(path, mode) : strike(0);
}

EXPORT int rename(const char *from, const char *to) {
    return judge(CALLER) == PASSES ? REAL(rename)(from, to) : strike(0);
}

EXPORT int link(const char *from, const char *to) {
    return judge(CALLER) == PASSES ? REAL(link)(from, to) : strike(0);
}

EXPORT int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return judge(CALLER) == PASSES ? REAL(linkat)(from_folder, from, to_folder, to, flags)
                                   : strike(0);
}

EXPORT int unlink(const char *path) {
    return armed != KILL || judge(CALLER) == PASSES ? REAL(unlink)(path) : strike(0);
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,*-inconsistent-declaration-parameter-name) */
