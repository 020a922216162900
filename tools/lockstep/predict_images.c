/* Images as a model's input, read as import would have stored them. */
#include "tools/lockstep/import.h"
#include "tools/lockstep/predict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool predict_is_images(const char *path) {
    path_list entries = {0};
    bool has_data = false;
    if (path_is_folder(path) && path_list_add_folder(&entries, path) == LK_OK)
        for (size_t i = 0; i < entries.count; i++)
            has_data |= path_has_extension(entries.items[i], DATA_EXTENSIONS);
    path_list_free(&entries);
    return image_recognize(path) || (!has_data && folder_holds_images(path, 3));
}

static lk_status add_image(void *names, const char *path) {
    if (image_recognize(path))
        path_list_add(names, command_format("%s", path));
    return LK_OK;
}

static lk_status list_images(path_list *names, const char *data) {
    if (path_is_folder(data))
        return image_walk(data, add_image, names);
    path_list_add_matches(names, data);
    return LK_OK;
}

lk_status predict_images_open(predict_input *input, const predict_job *job) {
    const lk_field_info *x = job->info->inputs[0];
    lk_shape row = x->shape;
    if (job->with_targets)
        return lk_fail(LK_BAD_INPUT, "%s holds images; import them first, for their classes",
                       job->data);
    if (job->x || job->split || job->sample_axis != PREDICT_AS_TRAINED)
        return lk_fail(LK_BAD_INPUT,
                       "--split, --x and --sample-axis are for HDF5 files, not for images");
    if (job->info->input_count != 1 || !lk_dtype_is_float(x->dtype) ||
        !(row.ndim == 2 || (row.ndim == 3 && (row.size[0] == 1 || row.size[0] == 3))))
        return lk_fail(LK_BAD_INPUT,
                       "%s holds images, but the model takes rows of %s, not one of "
                       "[height, width] or [3, height, width]",
                       job->data, lk_shape_text(row).text);
    if (job->scale != 0 && x->scale != 0)
        return lk_fail(LK_BAD_INPUT, "images are scaled as in training; leave out --scale");
    if (job->scale == 0 && x->scale == 0 && command_is_first_rank())
        fputs("lockstep: warning: the model does not know the scale of its pixels, so they run "
              "from 0 to 255; for 0 to 1, give --scale 0.00392157\n",
              stderr);
    input->image = (image_format){.height = (int)row.size[row.ndim - 2],
                                  .width = (int)row.size[row.ndim - 1],
                                  .channels = row.ndim == 3 ? (int)row.size[0] : 1,
                                  .on_black = json_object_get(job->schema, "background") != NULL,
                                  .deep = fabs(x->scale * UINT16_MAX - 1) < 1e-6};
    input->scale = x->scale != 0 ? x->scale : job->scale != 0 ? job->scale : 1;
    input->field[input->fields++] = (predict_field){x, row, .dtype = LK_F64};
    LK_TRY(list_images(&input->names, job->data));
    input->rows = (int64_t)input->names.count;
    return input->rows ? LK_OK : lk_fail(LK_BAD_INPUT, "%s holds no images", job->data);
}

lk_status predict_images_read(const predict_input *input, int64_t first, int64_t count,
                              double *values) {
    size_t size = (size_t)lk_shape_count(input->field->row);
    uint16_t *planes = command_allocate(size, sizeof *planes);
    lk_status status = LK_OK;
    for (int64_t row = first; row < first + count && status == LK_OK; row++) {
        const char *path = input->names.items[row];
        if ((status = image_describe(path, &(image_format){0})) == LK_OK) /* for its limits */
            status = image_read(path, input->image, planes);
        for (size_t i = 0; i < size; i++)
            *values++ = input->scale * (input->image.deep ? planes[i] : ((uint8_t *)planes)[i]);
    }
    free(planes);
    return status;
}
