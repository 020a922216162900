#include "tests/support/unit.h"

#include "src/core/tensor.h"

#include <dlpack/dlpack.h>
#include <float.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

static const char *file_of(const char *text) {
    FILE *file = fopen("file", "wb");
    fputs(text, file);
    fclose(file);
    return "file";
}

static const char *saved_text(lk_status (*save)(lk_tensor *, const char *), lk_tensor *tensor) {
    static char text[256];
    ASSERT_OK(save(tensor, "saved"));
    FILE *file = fopen("saved", "rb");
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    return text;
}

static void assert_same_bits(lk_tensor *found, lk_tensor *expected) {
    ck_assert_msg(found, "%s", lk_error());
    lk_dtype dtype = lk_dtype_of(expected);
    ck_assert_int_eq(lk_dtype_of(found), dtype);
    ck_assert_str_eq(lk_shape_text(lk_shape_of(found)).text,
                     lk_shape_text(lk_shape_of(expected)).text);
    size_t size = lk_dtype_size(dtype), count = (size_t)lk_count(found);
    char *a = calloc(count + 1, size), *b = calloc(count + 1, size);
    ASSERT_OK(lk_read(found, dtype, a));
    ASSERT_OK(lk_read(expected, dtype, b));
    size_t used = dtype == LK_LONG_DOUBLE && LDBL_MANT_DIG == 64 ? 10 : size;
    size_t same = 0;
    while (same < count && memcmp(a + same * size, b + same * size, used) == 0)
        same++;
    ck_assert_msg(same == count, "%s element %zu differs", lk_dtype_name(dtype), same);
    free(a);
    free(b);
}

/* Any bits, subnormal numbers too; text keeps no NaN's payload, so those are left out. */
static lk_tensor *random_bits(lk_shape shape, lk_dtype dtype) {
    lk_tensor *tensor = lk_empty(shape, dtype);
    size_t size = lk_dtype_size(dtype);
    for (int64_t i = 0; i < lk_count(tensor); i++) {
        char *element = (char *)lk_data(tensor) + i * size;
        if (dtype == LK_LONG_DOUBLE) {
            *(long double *)element = ldexpl(mrand48() / 3.0L, (int)(mrand48() % 16000));
            continue;
        }
        do {
            for (size_t byte = 0; byte < size; byte++)
                element[byte] = (char)mrand48();
        } while (isnan(lk_item(lk_from_data(LK_SCALAR, dtype, element))));
    }
    return tensor;
}

START_TEST(every_dtype_and_shape_reads_back_exactly) {
    srand48(1);
    lk_shape shapes[] = {LK_SCALAR, LK_SHAPE(3, 0), LK_SHAPE(300),
                         LK_SHAPE(2, 1, 3, 1, 1, 2, 1, 2)};
    for (lk_dtype dtype = LK_I8; dtype <= LK_F16; dtype++) {
        for (size_t i = 0; i < LK_LENGTH(shapes); i++) {
            lk_tensor *tensor = random_bits(shapes[i], dtype);
            ASSERT_OK(lk_save_csv(tensor, "file"));
            assert_same_bits(lk_load_csv("file", shapes[i], dtype), tensor);
            ASSERT_OK(lk_save_typed_csv(tensor, "file"));
            assert_same_bits(lk_load_typed_csv("file"), tensor);
            ASSERT_OK(lk_save_binary(tensor, "file"));
            assert_same_bits(lk_load_binary("file", shapes[i], dtype), tensor);
            ASSERT_OK(lk_save_hex(tensor, "file"));
            assert_same_bits(lk_load_hex("file", shapes[i], dtype), tensor);
            if (dtype == LK_BF16) {
                ASSERT_ERROR(lk_save_npy(tensor, "file"), "NumPy has no bfloat16");
                continue;
            }
            ASSERT_OK(lk_save_npy(tensor, "file"));
            assert_same_bits(lk_load_npy("file"), tensor);
        }
    }
}
END_TEST

static lk_tensor *transposed_view(void) {
    lk_tensor *matrix = TENSOR(LK_SHAPE(3, 2), LK_I16, 9, 9, 1, -3, 2, 0x4142);
    return lk_strided(matrix, LK_SHAPE(2, 2), (int64_t[]){1, 2}, 2);
}

START_TEST(files_have_the_documented_layout_on_every_device) {
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        ck_assert_str_eq(saved_text(lk_save_csv, transposed_view()), "1,2\n-3,16706\n");
        ck_assert_str_eq(saved_text(lk_save_typed_csv, transposed_view()),
                         "2,2,2,2,1,2,-3,16706\n");
        ck_assert_str_eq(saved_text(lk_save_hex, transposed_view()), "0001\n0002\nfffd\n4142\n");
        ck_assert_str_eq(saved_text(lk_save_binary, TENSOR(LK_SCALAR, LK_I16, 0x4142)), "BA");
        lk_tensor *floats = TENSOR(LK_SHAPE(5), LK_F32, 0.1, 1e-7, 16777215, -INFINITY, NAN);
        ck_assert_str_eq(saved_text(lk_save_csv, floats), "0.1,1e-07,16777215,-inf,nan\n");
        lk_tensor *loaded = lk_load_csv("saved", LK_SHAPE(-1), LK_F32);
        ck_assert_ptr_eq(lk_device_of(loaded), test_device(i));
        assert_same_bits(loaded, floats);
    }
}
END_TEST

/* One line with no ending, six decimals, bytes as decimals, and padding that holds anything. */
START_TEST(files_as_rml_writes_them_load) {
    ASSERT_VALUES(lk_load_typed_csv(file_of("0,2,1,3,-7,48,100")), 0, -7, 48, 100);
    ASSERT_VALUES(lk_load_csv(file_of("0.250000,-8.000000,nan,-inf"), LK_SHAPE(2, 2), LK_F64), 0,
                  0.25, -8, NAN, -INFINITY);
    uint64_t wide[] = {UINT64_MAX - 1, (1ull << 53) + 1};
    assert_same_bits(lk_load_typed_csv(file_of("7,1,2,18446744073709551614,9007199254740993")),
                     lk_from_data(LK_SHAPE(2), LK_U64, wide));
    ASSERT_VALUES(lk_load_hex(file_of("40400000\r\nBF000000"), LK_SHAPE(-1), LK_F32), 0, 3, -0.5);
    if (LDBL_MANT_DIG != 64)
        return;
    lk_tensor *three =
        lk_load_hex(file_of("deadbeef12344000c000000000000000\n"), LK_SCALAR, LK_LONG_DOUBLE);
    ASSERT_VALUES(three, 0, 3);
    ck_assert_str_eq(saved_text(lk_save_hex, three), "0000000000004000c000000000000000\n");
}
END_TEST

START_TEST(csv_as_people_save_it_loads) {
    const char *files[] = {"1.5,2,3\n4,5,-6\n",
                           "\xef\xbb\xbf\"1.5\",\"2\",\"3\"\r\n\"4\",\"5\",\"-6\"\r\n",
                           "1.5, 2 ,\t3\r4,+5,-6",
                           "1,5;2;3\n4;5,00;-6\n",
                           "1.5;2;3\n4;5;-6\n",
                           "1.5\t2\t3\n4\t5\t-6\n",
                           "  1.5   2 3 \n 4 5  -6.000E+00\n",
                           "# a; b, c\n\n1.5,2,3,,\n,,,,\n4,5,-6,,\n\n"};
    for (size_t i = 0; i < LK_LENGTH(files); i++) {
        lk_tensor *expected = TENSOR(LK_SHAPE(2, 3), LK_F32, 1.5, 2, 3, 4, 5, -6);
        assert_same_bits(lk_load_csv(file_of(files[i]), LK_SHAPE(-1, -1), LK_F32), expected);
        assert_same_bits(lk_load_csv("file", LK_SHAPE(2, -1), LK_F32), expected);
    }
    ASSERT_VALUES(lk_load_csv(file_of("1\n2\n3.0\n4e1\n"), LK_SHAPE(2, 2), LK_U8), 0, 1, 2, 3, 40);
    ASSERT_VALUES(lk_load_csv(file_of("1,2,\n3"), LK_SHAPE(3), LK_I8), 0, 1, 2, 3);
}
END_TEST

START_TEST(bad_csv_is_refused_with_the_place) {
    const struct {
        const char *text;
        lk_dtype dtype;
        const char *message;
    } cases[] = {
        {"1,2,3,4,5", LK_F32, "ends at byte 9 after 5 float32 values, but shape [2, 3] needs 6"},
        {"", LK_F32, "after 0 float32 values"},
        {"1,2,3\n4,5,6\n7", LK_F32, "file, line 3, field 1: there are more values than the 6"},
        {"1,2,3\r\n\r\n4,5", LK_F32, "line 3: it has 2 values, and earlier lines have 3"},
        {"1,2\n3,4\n5,6", LK_F32, "3 lines of 2 values, which are not the rows of shape [2, 3]"},
        {"1,2,3\n4,,6", LK_F32, "line 2, field 2: it is empty"},
        {"a,b,c\n1,2,3\n4,5,6", LK_F32, "'a' is not a number; a tensor's file has no header"},
        {"1,2,3x\033", LK_F32, "field 3: '3x?' is not a number"},
        {"1,\"2,5\"", LK_F32, "a decimal comma needs semicolons"},
        {"1,5\t2,5", LK_F32, "one kind of separator"},
        {"1,5;1.000", LK_F32, "'1.000' has '.' where earlier numbers have ','"},
        {"#N/A,2,3\n1,2,3\n4,5,6", LK_F32, "line 1, field 1: '#N/A' is not a number"},
        {"\u22121", LK_F32, "characters outside ASCII"},
        {"1e39", LK_F32, "'1e39' is outside the range of float32"},
        {"65520", LK_F16, "outside the range of float16"},
        {"127,-128,128", LK_I8, "field 3: '128' is outside the range of int8"},
        {"-1", LK_U64, "outside the range of uint64"},
        {"18446744073709551616", LK_U64, "outside the range"},
        {"-9223372036854775809", LK_I64, "outside the range"},
        {"2.5", LK_I32, "'2.5' is not whole"},
        {"nan", LK_I32, "'nan' is not whole"},
        {"\xff\xfe"
         "1",
         LK_F32, "UTF-16"}};
    for (size_t i = 0; i < LK_LENGTH(cases); i++)
        ASSERT_ERROR(!lk_load_csv(file_of(cases[i].text), LK_SHAPE(2, 3), cases[i].dtype),
                     cases[i].message);
    ASSERT_ERROR(!lk_load_csv(file_of("\n"), LK_SHAPE(-1, -1), LK_F32), "file holds no values");
    static char digits[100000];
    memset(digits, '0', sizeof digits - 1);
    ASSERT_ERROR(!lk_load_csv(file_of(digits), LK_SCALAR, LK_F32),
                 "field 1: it is longer than 8192");
}
END_TEST

START_TEST(a_lying_header_is_refused) {
    const char *cases[][2] = {{"", "ends after 0 fields"},
                              {"8,3,2,2", "ends after 4 fields"},
                              {"13,0,1", "field 1: the dtype is 13"},
                              {"8,9", "field 2: there are 9 axes"},
                              {"8,1,-1,5", "field 3: the sizes [-1] are impossible"},
                              {"8,2,9000000000000,9000000000000", "are impossible"},
                              {"8,1,1000000000000000,1", "after 1 float32 values"},
                              {"0.5,1.5", "expected the dtype, axis count and sizes, but '0.5'"},
                              {"8,0,1,2", "field 4: there are more values"}};
    for (size_t i = 0; i < LK_LENGTH(cases); i++)
        ASSERT_ERROR(!lk_load_typed_csv(file_of(cases[i][0])), cases[i][1]);
}
END_TEST

START_TEST(bad_bits_and_bad_calls_are_refused) {
    ASSERT_ERROR(!lk_load_hex(file_of("0001\r\n00g1"), LK_SHAPE(2), LK_U16), "line 2: 'g' is not");
    ASSERT_ERROR(!lk_load_hex(file_of("0001\n\n001"), LK_SHAPE(2), LK_U16),
                 "line 3: a uint16 value has 4 hex digits, and this one has fewer");
    ASSERT_ERROR(!lk_load_hex(file_of("00010002"), LK_SHAPE(2), LK_U16), "has more");
    ASSERT_ERROR(!lk_load_hex(file_of("01\n02\n03\n"), LK_SHAPE(-1, 2), LK_U8), "a multiple of 2");
    ASSERT_ERROR(!lk_load_binary(file_of("abcde"), LK_SHAPE(-1), LK_F32),
                 "byte 5, inside a float32");
    ASSERT_ERROR(!lk_load_binary("file", LK_SHAPE(1ll << 50), LK_U8), "after 5 uint8 values");
    ASSERT_ERROR(!lk_load_binary("file", LK_SHAPE(4), LK_U8), "shape [4] needs 4");
    ASSERT_ERROR(!lk_load_binary("file", LK_SHAPE(-1, -1), LK_U8), "no file can have the shape");
    ASSERT_ERROR(!lk_load_binary("file", LK_SHAPE(-1, 0), LK_U8), "no file can have the shape");
    ASSERT_ERROR(!lk_load_hex("file", LK_SHAPE(1), (lk_dtype)99), "lk_load_hex: 99 is no dtype");
    ASSERT_ERROR(!lk_load_npy("absent.npy"), "cannot read absent.npy: No such file");
    ASSERT_ERROR(!lk_load_npy("."), "not a regular file");
    ASSERT_ERROR(lk_save_csv(lk_load_npy("absent.npy"), "file"), "absent.npy");
}
END_TEST

START_TEST(a_failed_save_keeps_the_old_file) {
    ASSERT_OK(lk_save_typed_csv(TENSOR(LK_SHAPE(1), LK_F32, 7), "file"));
    struct rlimit old;
    getrlimit(RLIMIT_FSIZE, &old);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, old.rlim_max});
    lk_status status = lk_save_typed_csv(lk_ones(LK_SHAPE(10000), LK_F32), "file");
    setrlimit(RLIMIT_FSIZE, &old);
    ck_assert_int_eq(status, LK_FAILED);
    ASSERT_VALUES(lk_load_typed_csv("file"), 0, 7);
}
END_TEST

static int deletions;

static void count_deletion(DLManagedTensor *managed) {
    (void)managed;
    deletions++;
}

START_TEST(dlpack_shares_memory_beyond_its_pool) {
    for (int i = 0; test_device(i); i++) {
        ASSERT_OK(lk_use_device(test_device(i)));
        int64_t before = lk_device_memory(test_device(i)).bytes_in_use;
        lk_pool *pool = lk_pool_new();
        lk_pool_enter(pool);
        lk_tensor *view = transposed_view();
        lk_tensor *back = lk_from_dlpack(lk_to_dlpack(view));
        ASSERT_OK(lk_set(view, (int64_t[]){0, 1}, 5));
        ASSERT_VALUES(back, 0, 1, 5, -3, 0x4142);
        DLManagedTensor *managed = lk_to_dlpack(back);
        lk_pool_clear(pool);
        ASSERT_VALUES(lk_from_dlpack(managed), 0, 1, 5, -3, 0x4142);
        lk_pool_free(pool);
        ck_assert_int_eq(lk_device_memory(test_device(i)).bytes_in_use, before);
    }
}
END_TEST

START_TEST(dlpack_takes_ownership_only_on_success) {
    float values[] = {1, 2, 3};
    int64_t size = 2, backwards = -1;
    DLManagedTensor good = {{values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, sizeof(float)},
                            .deleter = count_deletion};
    DLManagedTensor bad[] = {good, good, good, good, good};
    bad[0].dl_tensor.dtype.code = kDLComplex;
    bad[1].dl_tensor.device.device_type = kDLMetal;
    bad[2].dl_tensor.ndim = 9;
    bad[3].dl_tensor.strides = &backwards;
    bad[4].dl_tensor.byte_offset = 1;
    const char *messages[] = {"no dtype", "device type 8", "9 axes", "backwards", "not aligned"};
    for (size_t i = 0; i < LK_LENGTH(bad); i++)
        ASSERT_ERROR(!lk_from_dlpack(&bad[i]), messages[i]);
    ASSERT_ERROR(!lk_to_dlpack(lk_ones(LK_SCALAR, LK_LONG_DOUBLE)), "cannot describe long double");
    lk_tensor *tensor = lk_from_dlpack(&good), *other = lk_detach(tensor);
    ck_assert_ptr_eq(lk_data(tensor), values + 1);
    lk_free(tensor);
    ck_assert_int_eq(deletions, 0);
    lk_free(other);
    ck_assert_int_eq(deletions, 1);
}
END_TEST

TEST_MAIN(every_dtype_and_shape_reads_back_exactly,
          files_have_the_documented_layout_on_every_device, files_as_rml_writes_them_load,
          csv_as_people_save_it_loads, bad_csv_is_refused_with_the_place, a_lying_header_is_refused,
          bad_bits_and_bad_calls_are_refused, a_failed_save_keeps_the_old_file,
          dlpack_shares_memory_beyond_its_pool, dlpack_takes_ownership_only_on_success)
