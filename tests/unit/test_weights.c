#include "tests/support/unit.h"

#include "src/io/h5.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define ENTRY(name, type, shape, offsets)                                                          \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static void write_bytes(const char *path, const char *header, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    uint64_t length = strlen(header);
    fwrite(&length, sizeof length, 1, file);
    fputs(header, file);
    fwrite(data, 1, bytes, file);
    fclose(file);
}

static void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    fputs(text, file);
    fclose(file);
}

/* a = [7, 7] and b = [7]. */
static lk_model *sevens(void) {
    lk_model *model = lk_model_new();
    lk_model_parameter(model, "a", lk_full(LK_SHAPE(2), LK_F32, 7));
    lk_model_statistic(model, "b", lk_full(LK_SHAPE(1), LK_F32, 7), 0.1);
    return model;
}

static void assert_refused(const char *path, const char *text) {
    lk_model *model = sevens();
    ASSERT_ERROR(lk_model_load(model, path) == LK_BAD_INPUT, text);
    ASSERT_VALUES(lk_model_find(model, "a"), 0, 7, 7);
    lk_model_free(model);
}

static lk_model *random_model(void) {
    lk_model *model = lk_model_new();
    lk_linear_layer(model, "layers.0", 3, 5);
    lk_model_parameter(model, "scalar", lk_normal(LK_SCALAR, LK_F32, 0, 1));
    lk_model_parameter(model, "empty \"é\"", lk_zeros(LK_SHAPE(0, 3), LK_F32));
    return model;
}

static void assert_same_weights(lk_model *model, lk_model *expected) {
    ck_assert_msg(model, "%s", lk_error());
    ck_assert_int_eq(lk_model_tensor_count(model), lk_model_tensor_count(expected));
    for (int i = 0; i < lk_model_tensor_count(expected); i++) {
        lk_tensor *tensor = lk_model_tensor(expected, i);
        ASSERT_CLOSE(lk_model_find(model, lk_name_of(tensor)), tensor, 0);
    }
    lk_model_free(model);
}

START_TEST(weights_survive_both_formats_on_every_device) {
    const char *paths[] = {"w.safetensors", "w.h5"};
    for (int device = 0; test_device(device); device++) {
        lk_use_device(test_device(device));
        for (int i = 0; i < 2; i++) {
            lk_model *saved = random_model(), *loaded = random_model();
            ASSERT_OK(lk_model_save(saved, paths[i]));
            ASSERT_OK(lk_model_load(loaded, paths[i]));
            assert_same_weights(loaded, saved);
            assert_same_weights(lk_model_from_file(paths[i]), saved);
            ASSERT_ERROR(lk_model_save(saved, "w.pt") == LK_BAD_INPUT, ".safetensors");
            lk_model_free(saved);
        }
    }
}
END_TEST

START_TEST(narrow_floats_are_widened_and_extra_tensors_ignored) {
    write_bytes("no-extension",
                "{" ENTRY("b", "BF16", "1", "4,6") "," ENTRY("a", "F16", "2", "0,4") "," //
                ENTRY("mask", "BOOL", "1", "6,7") "," ENTRY("new", "F8_E4M3", "1", "7,8") "}",
                (uint16_t[]){0x3c00, 0xc100, 0x4040, 1}, 8);
    lk_model *model = sevens();
    ASSERT_OK(lk_model_load(model, "no-extension"));
    ASSERT_VALUES(lk_model_find(model, "a"), 0, 1, -2.5);
    ASSERT_VALUES(lk_model_find(model, "b"), 0, 3);
    lk_model_free(model);
}
END_TEST

START_TEST(a_bad_weight_or_a_lying_header_changes_nothing) {
#define A ENTRY("a", "F64", "2", "0,16") ","
    const char *cases[][2] = {
        {"{" A ENTRY("c", "F64", "1", "16,24") "}", "no weight named b"},
        {"{" A ENTRY("b", "F64", "1,1", "16,24") "}",
         "b has shape [1, 1], but the model needs [1]"},
        {"{" A ENTRY("b", "F64", "1", "16,24") "}", "element 0 of b is not finite"},
        {"{" A ENTRY("b", "I64", "1", "16,24") "}", "b is I64"},
        {"{" A ENTRY("b", "F64", "2", "16,32") "}", "cut short"},
        {"{" A ENTRY("b", "F32", "1", "16,24") "}", "does not take the 8 bytes"},
        {"{" A ENTRY("b", "F64", "2305843009213693953", "16,24") "}", "does not take"},
        {"{" A ENTRY("b", "F64", "-1", "16,24") "}", "shape is impossible"},
        {"{" A ENTRY("b", "F64", "1", "24,16") "}", "are impossible"},
        {"{" A ENTRY("b", "F64", "2", "8,24") "}", "b overlaps"},
        {"{" A ENTRY("b", "F32", "1", "20,24") "}", "b follows a gap"},
        {"{" A ENTRY("b", "F32", "1", "16,20") "}", "last 4 bytes belong to no tensor"},
        {"{" A ENTRY("a", "F64", "1", "16,24") "}", "duplicate"},
        {"{" A "\"b\":3}", "b: its description is malformed"},
        {"[]", "header is malformed"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        write_bytes("bad.safetensors", cases[i][0], (double[]){1, 2, 1e300}, 24);
        assert_refused("bad.safetensors", cases[i][1]);
    }
    write_text("bad.safetensors", "12345678{}");
    assert_refused("bad.safetensors", "claims a header of");
    write_text("bad.safetensors", "version https://git-lfs");
    assert_refused("bad.safetensors", "Git LFS pointer");
    write_text("bad.pt", "PK\3\4 and so on");
    assert_refused("bad.pt", "torch.save");
    assert_refused("absent.h5", "No such file");
    assert_refused(".", "no model.safetensors");
}
END_TEST

static void write_hdf5(const char *name, lk_dtype dtype, const void *value) {
    lk_replacement replacement;
    hid_t file = lk_h5_create(&replacement, "plain.h5");
    ASSERT_OK(lk_h5_write_array(file, "model/a", LK_SHAPE(2), LK_F64, (double[]){1, 2}));
    ASSERT_OK(lk_h5_write_array(file, name, LK_SHAPE(1), dtype, value));
    ASSERT_OK(lk_replacement_end(&replacement, lk_h5_finish(&replacement, file, LK_OK)));
}

START_TEST(bad_hdf5_weights_are_refused_by_name) {
    write_hdf5("model/b", LK_F64, &(double){1e300});
    assert_refused("plain.h5", "of b is not finite");
    write_hdf5("model/b", LK_F32, &(float){NAN});
    assert_refused("plain.h5", "of b is not finite");
    write_hdf5("model/b", LK_I32, &(int){1});
    assert_refused("plain.h5", "/model/b does not hold floats");
    write_hdf5("model/b/c", LK_F32, &(float){1});
    assert_refused("plain.h5", "cannot read /model/b");
}
END_TEST

START_TEST(a_failed_save_keeps_the_old_file) {
    lk_model *small = sevens(), *large = lk_model_new();
    lk_linear_layer(large, "wide", 200, 200);
    ASSERT_OK(lk_model_save(small, "kept.safetensors"));
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, usual.rlim_max});
    lk_status status = lk_model_save(large, "kept.safetensors");
    setrlimit(RLIMIT_FSIZE, &usual);
    ck_assert_int_eq(status, LK_FAILED);
    ck_assert_str_eq(lk_error(), "cannot write kept.safetensors: File too large");
    assert_same_weights(lk_model_from_file("kept.safetensors"), small);
    lk_model_free(small);
    lk_model_free(large);
}
END_TEST

START_TEST(a_sharded_gpt2_folder_is_transposed_tied_and_cut_to_the_context) {
    mkdir("gpt2", 0777);
    write_text("gpt2/config.json", "{\"model_type\": \"gpt2\"}");
    write_text("gpt2/model.safetensors.index.json",
               "{\"weight_map\": {\"x\": \"one\", \"y\": \"two\", \"z\": \"one\"}}");
    const float values[] = {1, 2, 3, 4, 5, 6};
    write_bytes("gpt2/one",
                "{" ENTRY("transformer.h.0.attn.c_proj.weight", "F32", "2,2", "0,16") "," //
                ENTRY("lm_head.weight", "F32", "1,2", "16,24") "}",
                values, sizeof values);
    write_bytes("gpt2/two", "{" ENTRY("wpe.weight", "F32", "3,2", "0,24") "}", values,
                sizeof values);
    lk_model *model = lk_model_new();
    lk_model_parameter(model, "h.0.attn.c_proj.weight", lk_zeros(LK_SHAPE(2, 2), LK_F32));
    lk_model_parameter(model, "wte.weight", lk_zeros(LK_SHAPE(1, 2), LK_F32));
    lk_model_parameter(model, "wpe.weight", lk_zeros(LK_SHAPE(2, 2), LK_F32));
    ASSERT_OK(lk_model_load(model, "gpt2"));
    ASSERT_VALUES(lk_model_tensor(model, 0), 0, 1, 3, 2, 4);
    ASSERT_VALUES(lk_model_tensor(model, 1), 0, 5, 6);
    ASSERT_VALUES(lk_model_tensor(model, 2), 0, 1, 2, 3, 4);
    ASSERT_ERROR(lk_gpt2_save(model, 1, NULL, "out") == LK_BAD_INPUT, "ln_f.weight");
    lk_model_free(model);
}
END_TEST

static lk_status read_sizes(const char *settings, lk_gpt2_sizes *sizes) {
    char text[200];
    snprintf(text, sizeof text, "{\"model_type\": \"gpt2\", %s}", settings);
    mkdir("sizes", 0777);
    write_text("sizes/config.json", text);
    return lk_gpt2_read_sizes("sizes", sizes);
}

START_TEST(a_gpt2_with_other_maths_is_refused) {
    lk_gpt2_sizes sizes;
    ASSERT_OK(read_sizes("\"n_embd\": 8, \"num_attention_heads\": 2, \"n_inner\": 32", &sizes));
    ck_assert_mem_eq(&sizes, (&(lk_gpt2_sizes){50257, 1024, 12, 8, 2}), sizeof sizes);
    ASSERT_ERROR(read_sizes("\"activation_function\": \"relu\"", &sizes), "is \"relu\"");
    ASSERT_ERROR(read_sizes("\"layer_norm_epsilon\": 1e-6", &sizes), "layer_norm_epsilon");
    ASSERT_ERROR(read_sizes("\"tie_word_embeddings\": false", &sizes), "tie_word_embeddings");
    ASSERT_ERROR(read_sizes("\"n_inner\": 100", &sizes), "n_inner is 100");
    ASSERT_ERROR(read_sizes("\"n_head\": 7", &sizes), "7 heads do not divide");
    ASSERT_ERROR(read_sizes("\"n_layer\": \"2\"", &sizes), "n_layer must be an integer");
    ASSERT_ERROR(read_sizes("\"model_type\": \"llama\"", &sizes), "model_type");
    ASSERT_ERROR(read_sizes("\n,", &sizes), "config.json, line 2");
}
END_TEST

static lk_status read_config(const char *type, const char *settings, lk_language_config *config) {
    char text[300];
    snprintf(text, sizeof text, "{\"model_type\": \"%s\", %s}", type, settings);
    mkdir("config", 0777);
    write_text("config/config.json", text);
    return lk_language_read("config", config);
}

START_TEST(a_llama_with_other_maths_is_refused) {
    lk_language_config c = LK_LANGUAGE_CONFIG;
    ASSERT_OK(read_config("mistral", "\"sliding_window\": null, \"eos_token_id\": [5, 7, 5]", &c));
    ck_assert(c.key_heads == 8 && c.head_size == 128 && !c.tied && c.epsilon == 1e-6);
    ck_assert(c.end_count == 2 && c.end_tokens[1] == 7);
    ASSERT_OK(read_config("qwen2", "\"sliding_window\": 5, \"use_sliding_window\": false", &c));
    const char *refused[][3] = {
        {"gemma", "\"head_dim\": 8", "model_type is \"gemma\""},
        {"mistral", "\"head_dim\": 8", "sliding_window is 4096"},
        {"qwen2", "\"use_sliding_window\": true", "sliding_window is 4096"},
        {"llama", "\"hidden_act\": \"gelu\"", "hidden_act is \"gelu\""},
        {"llama", "\"rope_scaling\": {\"type\": \"yarn\"}", "rope_scaling: type is \"yarn\""},
        {"llama", "\"rope_parameters\": {\"rope_type\": \"llama3\"}", "factor must be"},
        {"llama", "\"partial_rotary_factor\": 0.5", "partial_rotary_factor is 0.5"},
        {"llama", "\"quantization_config\": {}", "quantization_config"},
        {"llama", "\"num_key_value_heads\": 5", "cannot share 5 key heads"},
        {"llama", "\"head_dim\": 7", "even size"},
        {"llama", "\"mlp_bias\": 1", "mlp_bias must be true or false"},
    };
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++)
        ASSERT_ERROR(read_config(refused[i][0], refused[i][1], &c) == LK_BAD_INPUT, refused[i][2]);
}
END_TEST

TEST_MAIN(weights_survive_both_formats_on_every_device,
          narrow_floats_are_widened_and_extra_tensors_ignored,
          a_bad_weight_or_a_lying_header_changes_nothing, bad_hdf5_weights_are_refused_by_name,
          a_failed_save_keeps_the_old_file,
          a_sharded_gpt2_folder_is_transposed_tied_and_cut_to_the_context,
          a_gpt2_with_other_maths_is_refused, a_llama_with_other_maths_is_refused)
