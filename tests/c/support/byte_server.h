/* One thread on loopback that serves the same bytes under any name, a request a connection. */
#ifndef TESTS_SUPPORT_BYTE_SERVER_H
#define TESTS_SUPPORT_BYTE_SERVER_H

#include "base/memory.h"

#include <pthread.h>

extern struct byte_server {
    fl_bytes content;
    int fd;
    char uri[64];
    pthread_t thread;
    _Atomic uint64_t requests, sent_bytes;
} byte_server;

/* Not 0 if it fails. */
int server_start(fl_bytes content);
void server_stop(void);

#endif
