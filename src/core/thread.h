#ifndef LK_CORE_THREAD_H
#define LK_CORE_THREAD_H

#include <pthread.h>
#include <signal.h>

/* pthread_create, for a thread of the library: the program's signals go to its own threads. */
static inline int lk_start_thread(pthread_t *thread, void *(*run)(void *), void *context) {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return error;
}

#endif
