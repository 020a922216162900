/* Finds and loads the modules of devices, transports and file formats. */
#include "src/core/device.h"
#include "src/core/error.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *lk_module_open(const char *name) {
    char path[PATH_MAX];
    const char *folder = getenv("LOCKSTEP_MODULE_PATH");
    Dl_info library;
    if (folder) {
        snprintf(path, sizeof path, "%s/liblockstep_%s.so", folder, name);
    } else if (dladdr(lk_version(), &library)) { /* the command has a copy of this file */
        const char *slash = strrchr(library.dli_fname, '/');
        snprintf(path, sizeof path, "%.*slockstep/liblockstep_%s.so",
                 slash ? (int)(slash + 1 - library.dli_fname) : 0, library.dli_fname, name);
    } else {
        return LK_FAIL_NULL(LK_FAILED,
                            "cannot tell where the library is; set LOCKSTEP_MODULE_PATH");
    }
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module)
        return LK_FAIL_NULL(LK_UNSUPPORTED, "the %s module was not built or cannot be loaded: %s",
                            name, dlerror());
    const char *version = dlsym(module, "lk_module_version");
    if (version && strcmp(version, LK_MODULE_VERSION) == 0)
        return module;
    return LK_FAIL_NULL(LK_FAILED,
                        "%s is a module of another build: its version is %s, and the library's "
                        "is " LK_MODULE_VERSION "; install them together, or check "
                        "LOCKSTEP_MODULE_PATH",
                        path, version ? version : "not recorded");
}
