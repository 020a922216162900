/* Finds kernels by name, loads them on first use and launches them. */
#include "kernels/gpu/module.h"

_Static_assert((int)LK_GPU_F64 == LK_F64 && (int)LK_GPU_F16 == LK_F16 &&
                   (int)LK_GPU_MAX_AXES == LK_MAX_AXES,
               "shared.h repeats these numbers");

static lk_fault load(lk_gpu *gpu, const char *kernel, lk_dtype dtype, void **handle) {
    static const char *const suffixes[] = {
        [LK_I64] = "i64", [LK_U64] = "u64", [LK_F32] = "f32", [LK_F64] = "f64"};
    const char *compute = suffixes[dtype];
    size_t length = strcspn(kernel, "/");
    for (int i = 0; kernel[length] && i < LK_GPU_MAX_PROGRAMS && lk_gpu_programs[i].name; i++) {
        const lk_gpu_program *program = &lk_gpu_programs[i];
        if (strncmp(program->name, kernel, length) != 0 || program->name[length] ||
            strcmp(program->compute, compute) != 0)
            continue;
        if (!gpu->programs[i])
            LK_GPU_TRY(lk_gpu_load_program(gpu, program, &gpu->programs[i]));
        return lk_gpu_load_kernel(gpu->programs[i], kernel + length + 1, compute, handle);
    }
    return lk_faultf("the kernel %s is not built for %s", kernel, compute);
}

/* The table is keyed by the address of the name. */
static lk_fault find(lk_gpu *gpu, const char *kernel, lk_dtype compute, void **handle) {
    for (size_t probe = 0; probe < LK_GPU_KERNEL_SLOTS; probe++) {
        size_t slot = ((uintptr_t)kernel + compute + probe) % LK_GPU_KERNEL_SLOTS;
        if (!gpu->kernels[slot].name) {
            LK_GPU_TRY(load(gpu, kernel, compute, &gpu->kernels[slot].handle));
            gpu->kernels[slot].name = kernel;
            gpu->kernels[slot].compute = compute;
        }
        *handle = gpu->kernels[slot].handle;
        if (gpu->kernels[slot].name == kernel && gpu->kernels[slot].compute == compute)
            return NULL;
    }
    return "there are more kernels than LK_GPU_KERNEL_SLOTS";
}

static lk_fault check_dtype(const lk_gpu *gpu, lk_dtype dtype) {
    if (gpu->dtypes >> dtype & 1)
        return NULL;
    return lk_faultf("this device has no %s; convert to float32 or use the CPU",
                     dtype == LK_F64 ? "float64" : "long double");
}

lk_fault lk_gpu_launch(lk_gpu *gpu, const char *kernel, lk_dtype dtype, int64_t blocks,
                       const void *args, size_t args_size, int count, const lk_view *views) {
    if (blocks == 0)
        return NULL;
    if (blocks > INT32_MAX || count > LK_GPU_MAX_ARRAYS)
        return lk_faultf("%s is too large to launch: %lld blocks and %d arrays", kernel,
                         (long long)blocks, count);
    LK_GPU_TRY(check_dtype(gpu, dtype));
    lk_view all[LK_GPU_MAX_ARRAYS];
    for (int i = 0; i < LK_GPU_MAX_ARRAYS; i++) {
        bool given = i < count && views[i].buffer;
        if (given)
            LK_GPU_TRY(check_dtype(gpu, views[i].dtype));
        all[i] = given ? views[i] : (lk_view){.dtype = (lk_dtype)LK_GPU_ABSENT};
    }
    void *handle;
    LK_GPU_TRY(find(gpu, kernel, lk_gpu_compute_dtype(dtype), &handle));
    return lk_gpu_enqueue(gpu, handle, blocks, args, args_size, all);
}

lk_fault lk_gpu_call(lk_gpu *gpu, lk_kernel *kernel, const void *params, int count,
                     const lk_view *views) {
    lk_call call = {.state = gpu, .params = params, .arg = views, .outputs = 1, .count = count};
    return lk_view_count(&views[0]) > 0 ? kernel(&call) : NULL;
}

lk_view lk_gpu_faults(lk_gpu *gpu) {
    gpu->may_have_faulted = true;
    return (lk_view){.buffer = gpu->faults, .dtype = LK_U8};
}

lk_fault lk_gpu_describe_fault(lk_gpu_index_fault fault) {
    if (fault.kind == LK_GPU_NO_FAULT)
        return NULL;
    if (fault.kind == LK_GPU_BAD_POSITION)
        return lk_faultf("the length or offset %lld is out of range for %lld keys",
                         (long long)fault.value, (long long)fault.limit);
    return lk_faultf(fault.kind == LK_GPU_BAD_LABEL
                         ? "the label %lld is out of range for %lld classes"
                         : "the index %lld is out of range for size %lld",
                     (long long)fault.value, (long long)fault.limit);
}
