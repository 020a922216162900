#include "src/io/run_folder.h"

#include "src/io/h5.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool ran_out_of_patience(const char *checkpoint) {
    LK_H5_QUIET;
    LK_H5_SCOPED file = lk_h5_open(checkpoint);
    char *settings = file < 0 ? NULL : lk_h5_get_text(file, "settings");
    const char *line = settings ? strstr(settings, "\npatience=") : NULL;
    int64_t patience = line ? strtoll(strchr(line, '=') + 1, NULL, 10) : 0, waited;
    free(settings);
    return patience > 0 && lk_h5_get_integer(file, "evaluations_since_best", &waited) &&
           waited >= patience;
}

lk_path lk_run_model(const char *path) {
    struct stat facts;
    lk_path model = lk_path_in(path, "latest.h5"), best = lk_path_in(path, "best.h5");
    if (stat(path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        snprintf(model.text, sizeof model.text, "%s", path);
    else if (access(best.text, F_OK) == 0 && ran_out_of_patience(model.text))
        return best;
    return model;
}

static bool holds(const char *folder, const char *name) {
    return access(lk_path_in(folder, name).text, F_OK) == 0;
}

lk_path lk_weights_path(const char *path) {
    if (holds(path, "latest.h5") && !holds(path, "model.safetensors") &&
        !holds(path, "model.safetensors.index.json"))
        return lk_run_model(path);
    lk_path same;
    snprintf(same.text, sizeof same.text, "%s", path);
    return same;
}

lk_path lk_results_path(const char *path) {
    return holds(path, "latest.h5") ? lk_run_model(path) : lk_weights_path(path);
}
