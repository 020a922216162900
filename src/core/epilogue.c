/* Gives a GPU's product the bias, residual, activation or GELU gradient that follows it, as
 * lk_forward_fused would have (`product` in kernels/calls/linear.h). Unlike a chain, this changes
 * the rounding: the library picks its algorithm by the epilogue, and rounds only once. */
#include "kernels/calls/linear.h"
#include "kernels/calls/tensor.h"
#include "src/core/command.h"

enum { OUT = LK_PRODUCT_OUT, BIAS = LK_PRODUCT_BIAS, ADDEND = LK_PRODUCT_ADDEND };
enum { MAP_OUT, MAP_X, MAP_Y, MAP_G };
enum { REACH = 8 }; /* commands */

typedef struct {
    lk_product_params params;
    lk_region arg[LK_PRODUCT_ARGS];
} product;

/* False unless it is a product of floats on a GPU that ends with its additions. */
static bool read_product(product *p, const command *c) {
    static const int matmul_places[] = {OUT, LK_PRODUCT_A, LK_PRODUCT_B, BIAS};
    bool is_matmul = lk_is_kernel(c, "matmul");
    if (!(is_matmul || lk_is_kernel(c, "product")) || c->device->backend->host_memory)
        return false;
    const lk_matmul_params *plain = c->call.params;
    *p = (product){.params = is_matmul ? (lk_product_params){plain->relu ? LK_RELU : LK_IDENTITY,
                                                             plain->accumulate, .tf32 = plain->tf32}
                                       : *(const lk_product_params *)c->call.params};
    for (int arg = 0; arg < c->count; arg++)
        p->arg[is_matmul ? matmul_places[arg] : arg] = lk_argument_region(c, arg);
    lk_view out = lk_simplified_region(c, 0).view;
    return out.dtype >= LK_F32 && lk_is_dense(&out, out.dtype) && !p->params.activation &&
           !p->params.accumulate && !p->arg[LK_PRODUCT_BEFORE].storage &&
           !p->arg[LK_PRODUCT_ROW_SUMS].storage && !p->arg[LK_PRODUCT_GATE].storage;
}

/* Fills a free place with a map's argument, if that is laid out as the result is. */
static bool take_matrix(product *p, int place, const command *map, int arg) {
    lk_region given = lk_simplified_region(map, arg);
    if (p->arg[place].storage || !lk_is_dense(&given.view, p->arg[OUT].view.dtype))
        return false;
    p->arg[place] = (lk_region){given.storage, p->arg[OUT].view};
    p->arg[place].view.buffer = map->call.arg[arg].buffer;
    p->arg[place].view.offset = given.view.offset;
    return true;
}

/* Likewise, if it is one row for all. */
static bool take_bias(product *p, const command *map, int arg) {
    lk_region given = lk_simplified_region(map, arg);
    const lk_view *out = &p->arg[OUT].view, *row = &given.view;
    if (p->arg[BIAS].storage || row->dtype != out->dtype || row->ndim != 2 || row->stride[0] != 0 ||
        row->stride[1] != 1 || row->shape[1] != out->shape[2])
        return false;
    p->arg[BIAS] =
        (lk_region){given.storage,
                    {map->call.arg[arg].buffer, row->offset, row->dtype, 1, {row->shape[1]}, {1}}};
    return true;
}

/* The map's argument `own` is the product's result, which is `wanted` if others read it too. */
static bool take_formula(product *p, const command *map, int own, bool wanted) {
    int other = MAP_X + MAP_Y - own;
    switch (((const lk_map_params *)map->call.params)->formula) {
    case LK_FORMULA_add:
        return !wanted && (take_bias(p, map, other) || take_matrix(p, ADDEND, map, other));
    case LK_FORMULA_gelu_dx:
        return !wanted && own == MAP_G && !p->arg[BIAS].storage &&
               take_matrix(p, LK_PRODUCT_GATE, map, MAP_X);
    case LK_FORMULA_gelu:
        p->params.activation = LK_GELU;
        return !wanted || take_matrix(p, LK_PRODUCT_BEFORE, map, own);
    case LK_FORMULA_relu:
        p->params.activation = LK_RELU;
        return !wanted;
    default:
        return false;
    }
}

/* Whether `p`, which stands for `c`, now does the map's work too. If not, it is spoilt. */
static bool take_map(product *p, const command *c, const command *map) {
    lk_region result = lk_simplified_region(c, 0), target = lk_simplified_region(map, MAP_OUT);
    int own = 0;
    for (int arg = MAP_X; arg <= MAP_G; arg++) {
        lk_region given = lk_simplified_region(map, arg);
        if (!own && lk_regions_are_equal(&given, &result))
            own = arg;
        else if (lk_regions_meet(&given, &result))
            return false;
    }
    if (!own || !lk_is_dense(&target.view, result.view.dtype) ||
        ((const lk_map_params *)map->call.params)->compute != lk_compute_dtype(result.view.dtype) ||
        !take_formula(p, map, own, !lk_has_no_other_reader(result.storage, 2)))
        return false;
    for (int arg = 0; arg < LK_PRODUCT_ARGS; arg++)
        if (lk_regions_meet(&p->arg[arg], &target))
            return false;
    p->arg[OUT].storage = NULL;
    return take_matrix(p, OUT, map, MAP_OUT);
}

/* The place of the first kernel that uses the product's result, if it is a map that may move up to
 * it; otherwise 0. */
static size_t next_map(command *const *commands, size_t count) {
    for (size_t i = 1; i < count && i < REACH; i++) {
        const command *c = commands[i];
        if (c && c->kind == HOST_CALL)
            break;
        if (!c || c->kind != KERNEL || !lk_must_keep_order(commands[0], c))
            continue;
        bool moves = lk_is_kernel(c, "map") && c->device == commands[0]->device;
        for (size_t passed = 1; moves && passed < i; passed++)
            moves = !commands[passed] || commands[passed]->kind != KERNEL ||
                    !lk_must_keep_order(commands[passed], c);
        return moves ? i : 0;
    }
    return 0;
}

static command *command_for(const product *p, lk_device *device) {
    lk_view views[LK_PRODUCT_ARGS];
    lk_storage *storages[LK_PRODUCT_ARGS];
    for (int arg = 0; arg < LK_PRODUCT_ARGS; arg++) {
        views[arg] = p->arg[arg].view;
        if ((storages[arg] = p->arg[arg].storage))
            views[arg].offset += storages[arg]->base;
    }
    lk_kernel *kernel = lk_device_kernel(device, "product");
    lk_call call = {device->state, &p->params, views, LK_PRODUCT_A, LK_PRODUCT_ARGS};
    return kernel ? lk_kernel_command(device, "product", kernel, &call, sizeof p->params, storages)
                  : NULL;
}

lk_status lk_join_epilogue(command **commands, size_t count) {
    product p;
    size_t map;
    while (read_product(&p, commands[0]) && (map = next_map(commands, count)) &&
           take_map(&p, commands[0], commands[map])) {
        command *joined = command_for(&p, commands[0]->device);
        if (!joined)
            return lk_error_status();
        if (!p.arg[LK_PRODUCT_BEFORE].storage)
            lk_never_store(commands[0]->storage[0]);
        lk_command_free(commands[0]);
        lk_command_free(commands[map]);
        commands[0] = joined, commands[map] = NULL;
    }
    return LK_OK;
}
