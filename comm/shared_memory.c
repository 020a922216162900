/* Memory that the ranks of a node share. MPI's own windows hang when /dev/shm is too small. */
#include "comm/group.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

typedef struct lk_mapping {
    void *memory;
    size_t bytes;
    struct lk_mapping *next;
} lk_mapping;

typedef struct {
    char path[56];
    uint64_t inode;
} address;

static lk_status fail_to_share(size_t bytes, const char *cause) {
    return lk_fail(LK_OUT_OF_MEMORY, "cannot share %zu bytes between the ranks of a node: %s",
                   bytes, cause);
}

/* A file in /dev/shm can be reached from other containers too. Where that has no room, as under
 * Docker, an anonymous file is reached through /proc. */
static int create_file(size_t bytes, address *where, bool *named) {
    struct statvfs room;
    int file = -1;
    snprintf(where->path, sizeof where->path, "/dev/shm/lockstep-XXXXXX");
    if (statvfs("/dev/shm", &room) == 0 && room.f_bavail * room.f_frsize / 4 >= bytes)
        file = mkostemp(where->path, O_CLOEXEC);
    *named = file >= 0;
    if (!*named) {
        file = memfd_create("lockstep", MFD_CLOEXEC);
        snprintf(where->path, sizeof where->path, "/proc/%d/fd/%d", (int)getpid(), file);
    }
    struct stat facts;
    if (file >= 0 && fstat(file, &facts) == 0)
        where->inode = facts.st_ino;
    return file;
}

static lk_status open_file(const address *where, size_t bytes, int *file) {
    struct stat facts;
    *file = open(where->path, O_RDWR | O_CLOEXEC);
    if (*file < 0 || fstat(*file, &facts) != 0)
        return fail_to_share(bytes, strerror(errno));
    return facts.st_ino == where->inode ? LK_OK : fail_to_share(bytes, "they are kept apart");
}

/* Leaves every rank with its node's file open, and the file without a name. */
static lk_status open_together(lk_comm *comm, size_t bytes, int *file) {
    address mine = {0}, *all = lk_allocate((size_t)comm->size, sizeof mine);
    lk_status status = all ? LK_OK : LK_OUT_OF_MEMORY;
    bool named = false;
    if (comm->local_rank == 0 && (*file = create_file(bytes, &mine, &named)) < 0)
        status = fail_to_share(bytes, strerror(errno));
    status = lk_comm_agree(comm, status);
    if (status == LK_OK)
        status = lk_comm_gather_all(comm, "sharing memory", &mine, sizeof mine, all);
    if (status == LK_OK && comm->local_rank > 0)
        status = open_file(&all[lk_comm_node(comm, comm->rank)], bytes, file);
    status = lk_comm_agree(comm, status);
    if (named)
        unlink(mine.path);
    free(all);
    return status;
}

static lk_status map_file(const lk_comm *comm, int file, lk_mapping *mapping) {
    /* Reserved now, since a page that cannot be had later is a SIGBUS. */
    int error = comm->local_rank == 0 ? posix_fallocate(file, 0, (off_t)mapping->bytes) : 0;
    if (error)
        return fail_to_share(mapping->bytes, strerror(error));
    mapping->memory = mmap(NULL, mapping->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return mapping->memory == MAP_FAILED ? fail_to_share(mapping->bytes, strerror(errno)) : LK_OK;
}

lk_status lk_comm_share_memory(lk_comm *comm, size_t bytes, void **memory) {
    *memory = NULL;
    LK_TRY(lk_comm_meet(comm, "sharing memory", bytes));
    lk_mapping made = {MAP_FAILED, bytes ? bytes : 1, comm->mappings};
    lk_mapping *mapping = NULL;
    int file = -1;
    lk_status status = open_together(comm, made.bytes, &file);
    if (status == LK_OK) {
        mapping = lk_allocate(1, sizeof *mapping);
        status = lk_comm_agree(comm, mapping ? map_file(comm, file, &made) : LK_OUT_OF_MEMORY);
    }
    if (file >= 0)
        close(file);
    if (status != LK_OK) {
        if (made.memory != MAP_FAILED)
            munmap(made.memory, made.bytes);
        free(mapping);
        return status;
    }
    *mapping = made;
    comm->mappings = mapping;
    *memory = made.memory;
    return LK_OK;
}

void lk_comm_unshare_memory(lk_comm *comm, void *memory) {
    for (lk_mapping **link = &comm->mappings; *link; link = &(*link)->next) {
        lk_mapping *mapping = *link;
        if (mapping->memory != memory)
            continue;
        *link = mapping->next;
        munmap(memory, mapping->bytes);
        free(mapping);
        return;
    }
}

void lk_comm_unshare_all(lk_comm *comm) {
    while (comm->mappings)
        lk_comm_unshare_memory(comm, comm->mappings->memory);
}
