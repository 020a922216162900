/* Says where each rank runs. */
#include "src/parallel/parallel.h"

#include "src/core/error.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char cpus[40], device[24], hardware[200], hint[200];
    int cores;
} row;

/* As "0-3,8". */
static void list_cpus(char *text, size_t size) {
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    sched_getaffinity(0, sizeof allowed, &allowed);
    size_t length = 0;
    for (int first = 0, end; first < CPU_SETSIZE && length < size; first = end + 1) {
        for (end = first; end < CPU_SETSIZE && CPU_ISSET(end, &allowed);)
            end++;
        if (end > first)
            length +=
                (size_t)snprintf(text + length, size - length, "%s%d", length ? "," : "", first);
        if (end > first + 1 && length < size)
            length += (size_t)snprintf(text + length, size - length, "-%d", end - 1);
    }
    if (length >= size)
        memcpy(text + size - sizeof "...", "...", sizeof "...");
}

static lk_status gather_rows(lk_comm *comm, const lk_device *device, row *all) {
    row mine = {0};
    const lk_device_facts *facts = &device->facts;
    list_cpus(mine.cpus, sizeof mine.cpus);
    snprintf(mine.device, sizeof mine.device, "%s", device->name);
    snprintf(mine.hardware, sizeof mine.hardware, "%s%s%s", facts->description,
             facts->identity[0] ? ", " : "", facts->identity);
    LK_TRY(lk_comm_threads(comm, &mine.cores, mine.hint, sizeof mine.hint));
    return lk_comm_gather_all(comm, "lk_comm_describe", &mine, sizeof mine, all);
}

static void print_rows(FILE *out, const lk_comm *comm, const row *all, const char *transport) {
    int host_width = (int)strlen("host"), cpus_width = (int)strlen("cpus");
    const char *hint = "";
    for (int rank = lk_comm_size(comm) - 1; rank >= 0; rank--) {
        host_width = (int)lk_max64(host_width, (int64_t)strlen(lk_comm_host(comm, rank)));
        cpus_width = (int)lk_max64(cpus_width, (int64_t)strlen(all[rank].cpus));
        hint = all[rank].hint[0] ? all[rank].hint : hint;
    }
    fprintf(out, "rank  %-*s  %-*s  cores  device\n", host_width, "host", cpus_width, "cpus");
    for (int rank = 0; rank < lk_comm_size(comm); rank++)
        fprintf(out, "%4d  %-*s  %-*s  %5d  %s (%s)\n", rank, host_width, lk_comm_host(comm, rank),
                cpus_width, all[rank].cpus, all[rank].cores, all[rank].device, all[rank].hardware);
    fprintf(out, "transport: %s\n", transport);
    if (hint[0])
        fprintf(out, "note: %s\n", hint);
}

char *lk_comm_describe(lk_comm *comm, lk_device *device) {
    lk_transport *transport = lk_transport_for(comm, device);
    if (!transport)
        return NULL;
    char *text = NULL;
    size_t length;
    row *all = lk_allocate((size_t)lk_comm_size(comm), sizeof *all);
    FILE *out = open_memstream(&text, &length);
    lk_status status = all && out ? LK_OK : lk_fail(LK_OUT_OF_MEMORY, "out of memory");
    status = lk_comm_agree(comm, status);
    if (status == LK_OK && (status = gather_rows(comm, device, all)) == LK_OK)
        print_rows(out, comm, all, lk_transport_name(transport));
    if (out)
        fclose(out);
    free(all);
    if (status == LK_OK)
        return text;
    free(text);
    return NULL;
}
