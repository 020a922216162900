#include "src/core/host.h"

#include "src/core/error.h"

#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

/* The least of a file's numbers in `group` and the groups above it. */
static double least_limit(const char *root, char *group, const char *name) {
    double least = INFINITY, limit;
    for (char *end = strchr(group, '\0'); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX];
        *end = '\0';
        snprintf(path, sizeof path, "%s%s/%s", root, group, name);
        FILE *file = fopen(path, "re");
        if (file && fscanf(file, "%lf", &limit) == 1)
            least = fmin(least, limit);
        if (file)
            fclose(file);
    }
    return least;
}

static double control_group_memory(void) {
    double least = INFINITY;
    char line[PATH_MAX], *group;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        if (strncmp(line, "0::", 3) == 0)
            least = fmin(least, least_limit("/sys/fs/cgroup", line + 3, "memory.max"));
        else if ((group = strstr(line, ":memory:")))
            least = fmin(least,
                         least_limit("/sys/fs/cgroup/memory", group + 8, "memory.limit_in_bytes"));
    }
    if (groups)
        fclose(groups);
    return least;
}

static double shared_memory_limit;

static void find_shared_limit(void) {
    struct sysinfo machine;
    sysinfo(&machine);
    shared_memory_limit =
        fmin((double)machine.totalram * machine.mem_unit, control_group_memory()) +
        (double)machine.totalswap * machine.mem_unit;
}

double lk_host_memory(int processes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_shared_limit);
    struct rlimit addresses;
    getrlimit(RLIMIT_AS, &addresses);
    return fmin(shared_memory_limit / processes, (double)addresses.rlim_cur);
}

static void *wait_at(void *gate) {
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/* OpenMP ends the process if it cannot start one. */
lk_status lk_host_try_threads(int threads) {
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_t *thread = lk_allocate((size_t)threads, sizeof *thread);
    if (!thread)
        return LK_OUT_OF_MEMORY;
    int running = 1, error = 0;
    pthread_mutex_lock(&gate);
    while (running < threads && !(error = pthread_create(&thread[running], NULL, wait_at, &gate)))
        running++;
    pthread_mutex_unlock(&gate);
    for (int i = 1; i < running; i++)
        pthread_join(thread[i], NULL);
    free(thread);
    if (!error)
        return LK_OK;
    return lk_fail(LK_BAD_INPUT,
                   "only %d of %d threads could be started, under this process's limits on memory "
                   "and tasks; lower --threads",
                   running, threads);
}

lk_text lk_amount_text(double amount, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    size_t prefix = 0;
    for (; amount >= 999.5 && prefix + 1 < LK_LENGTH(prefixes); prefix++)
        amount /= 1000;
    lk_text text;
    snprintf(text.text, sizeof text.text, "%.3g%s%s%s", amount, *unit ? " " : "", prefixes[prefix],
             unit);
    return text;
}
