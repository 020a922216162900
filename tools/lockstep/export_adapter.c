/* A checkpoint's LoRA adapters as a folder that PEFT loads. What else the run changed, such as a
 * new head or batch norm's statistics, goes along as PEFT's modules_to_save. */
#include "src/io/checkpoint_file.h"
#include "src/io/gpt2.h"
#include "src/io/plain_file.h"
#include "tools/lockstep/export.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char first_ending[] = ".lora_A.weight", second_ending[] = ".lora_B.weight";

typedef struct {
    const export_request *request;
    const lk_model *whole;
    hid_t file;
    bool is_gpt2;
    int64_t rank;
    json_t *targets, *in_full; /* lists of modules, by PyTorch's names */
    lk_model *chosen;
} adapter;

static bool has_tensor(const adapter *a, const char *name) {
    return lk_h5_exists(a->file, lk_path_in("model", name).text);
}

static const char *prefix_of(const adapter *a) {
    return a->is_gpt2 ? LK_GPT2_PREFIX : "";
}

/* The module of `name`, less its last `cut` characters. */
static json_t *module_of(const adapter *a, const char *name, size_t cut) {
    return json_sprintf("%s%.*s", prefix_of(a), (int)(strlen(name) - cut), name);
}

static bool is_listed(const json_t *list, const json_t *module) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), module))
            return true;
    return false;
}

static bool is_adapter(const char *name) {
    return lk_ends_with(name, first_ending) || lk_ends_with(name, second_ending);
}

static lk_status note_in_full(adapter *a, const char *name) {
    const char *dot = strrchr(name, '.');
    bool tied = !strcmp(name, "wte.weight") ||
                (lk_ends_with(name, "embed_tokens.weight") && !has_tensor(a, "lm_head.weight"));
    json_auto_t *module = dot ? module_of(a, name, strlen(dot)) : NULL;
    if (!module || tied || is_listed(a->targets, module))
        return lk_fail(LK_BAD_INPUT,
                       "%s was trained in full, and PEFT cannot take %s from an adapter; export "
                       "the merged model instead",
                       name,
                       tied     ? "a tied embedding"
                       : module ? "that for a layer that it adapts"
                                : "a tensor outside any layer");
    if (!is_listed(a->in_full, module))
        json_array_append(a->in_full, module);
    return LK_OK;
}

static lk_status list_modules(adapter *a) {
    int count = lk_model_tensor_count(a->whole);
    for (int i = 0; i < count; i++) {
        const lk_tensor *tensor = lk_model_tensor(a->whole, i);
        if (!lk_ends_with(lk_name_of(tensor), first_ending))
            continue;
        a->rank = lk_size(tensor, 0);
        json_array_append_new(a->targets, module_of(a, lk_name_of(tensor), strlen(first_ending)));
    }
    for (int i = 0; i < count; i++) {
        const char *name = lk_name_of(lk_model_tensor(a->whole, i));
        bool trained = lk_h5_exists(a->file, lk_path_in("optimizer/steps", name).text);
        if (!is_adapter(name) && (trained || lk_ends_with(name, ".running_mean")))
            LK_TRY(note_in_full(a, name));
    }
    return LK_OK;
}

static lk_status choose_tensors(adapter *a) {
    for (int i = 0; i < lk_model_tensor_count(a->whole); i++) {
        lk_tensor *tensor = lk_model_tensor(a->whole, i);
        const char *name = lk_name_of(tensor), *dot = strrchr(name, '.');
        json_auto_t *module = module_of(a, name, dot ? strlen(dot) : 0);
        if (!is_adapter(name) && !is_listed(a->in_full, module))
            continue;
        lk_tensor *values = lk_detach(tensor);
        if (a->is_gpt2 && !is_adapter(name) && lk_ndim(values) == 2 && strstr(name, ".c_"))
            values = lk_transpose(values, 0, 1);
        const char *stored = lk_model_name(a->chosen, "base_model.model.%s%s", prefix_of(a), name);
        if (!lk_model_parameter(a->chosen, stored, values))
            return lk_error_status();
        if (!lk_ends_with(name, ".running_mean"))
            continue;
        /* PEFT wants all of a batch norm's tensors, and this one is not used. */
        stored = lk_model_name(a->chosen, "base_model.model.%s.num_batches_tracked",
                               json_string_value(module));
        if (!lk_model_parameter(a->chosen, stored, lk_zeros(LK_SCALAR, LK_F32)))
            return lk_error_status();
    }
    return LK_OK;
}

static lk_status write_config(const adapter *a, double alpha, const char *path) {
    char *base = export_setting(a->request, "init");
    char *dropout = export_setting(a->request, "lora-dropout");
    bool is_language = a->is_gpt2 || has_tensor(a, "model.embed_tokens.weight");
    json_auto_t *config = json_pack(
        "{s:s, s:s?, s:o?, s:I, s:o, s:f, s:s, s:b, s:b, s:O, s:O?}",                    //
        "peft_type", "LORA",                                                             //
        "task_type", is_language ? "CAUSAL_LM" : NULL,                                   //
        "base_model_name_or_path", *base ? json_string(base) : NULL,                     //
        "r", (json_int_t)a->rank,                                                        //
        "lora_alpha", alpha == (int)alpha ? json_integer((int)alpha) : json_real(alpha), //
        "lora_dropout", strtod(dropout, NULL),                                           //
        "bias", "none",                                                                  //
        "fan_in_fan_out", a->is_gpt2,                                                    //
        "inference_mode", true,                                                          //
        "target_modules", a->targets,                                                    //
        "modules_to_save", json_array_size(a->in_full) ? a->in_full : NULL);
    free(base);
    free(dropout);
    return lk_output_json(path, config, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
}

static lk_status write_files(const adapter *a, double alpha) {
    const export_request *r = a->request;
    lk_path weights = lk_path_in(r->output, "adapter_model.safetensors");
    lk_path config = lk_path_in(r->output, "adapter_config.json");
    /* transformers would take the two for one model, and load the adapter onto it. */
    if (access(lk_path_in(r->output, "config.json").text, F_OK) == 0)
        return lk_fail(LK_BAD_INPUT, "%s holds a whole model; give the adapter a folder of its own",
                       r->output);
    if (mkdir(r->output, 0777) != 0 && errno != EEXIST)
        return lk_fail(LK_BAD_INPUT, "cannot make the folder %s: %s", r->output, strerror(errno));
    /* An earlier export is known by its weights. */
    LK_TRY(command_check_output(access(weights.text, F_OK) == 0 ? weights.text : config.text,
                                OUTPUT_SAFETENSORS, r->force));
    LK_TRY(lk_model_save(a->chosen, weights.text));
    return write_config(a, alpha, config.text);
}

lk_model *export_adapter(const export_request *request, const lk_model *whole) {
    LK_H5_QUIET;
    LK_H5_SCOPED file = request->settings ? lk_h5_open(request->input) : H5I_INVALID_HID;
    double alpha;
    if (file < 0 || !lk_h5_get_number(file, LK_ALPHA_ATTRIBUTE, &alpha))
        return lk_fail(LK_BAD_INPUT,
                       "%s has no adapters: it is no checkpoint of a run with --lora-rank",
                       request->input),
               NULL;
    json_auto_t *targets = json_array(), *in_full = json_array();
    adapter a = {
        request, whole, file, .targets = targets, .in_full = in_full, .chosen = lk_model_new()};
    a.is_gpt2 = has_tensor(&a, "wte.weight");
    if (!list_modules(&a) && !choose_tensors(&a) && !write_files(&a, alpha))
        return a.chosen;
    lk_model_free(a.chosen);
    return NULL;
}
