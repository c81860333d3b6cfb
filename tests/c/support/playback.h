/* A loopback server that plays back replies, and records what it is asked. */
#ifndef FL_TESTS_PLAYBACK_H
#define FL_TESTS_PLAYBACK_H

#include <pthread.h>
#include <stdbool.h>

#define HEAD(status, fields) "HTTP/1.1 " status " X\r\nConnection: close\r\n" fields "\r\n"
/* After a reply that starts with this, the server waits until the client hangs up. */
#define STALL "\1"
#define PLAY(...) play((const char *const[]){__VA_ARGS__, NULL})

enum {
    MAX_REQUESTS = 16
};

extern struct playback_server {
    int listener;
    char url[64], object[96];
    pthread_t thread;
    pthread_mutex_t lock;                  /* it answers nothing while this is held */
    const char *replies[MAX_REQUESTS + 1]; /* the last is given again and again */
    size_t count;
    char requests[MAX_REQUESTS][2048];
} server;

/* Sets the replies, up to a NULL, and forgets the requests so far. */
void play(const char *const *replies);
size_t request_count(void);
bool asked(size_t index, const char *words);

/* For a group of tests. It is also the S3 endpoint, and the cache is in a sandbox. */
int start_server(void **state);
int stop_server(void **state);

#endif
