"""Calls the library, whose path is the argument, beside PyTorch in float64. With L the sum of the
sines of a result, it compares the result, L's gradients, and those of the sum of their squares."""

import ctypes as C
import itertools
import sys

import torch
import torch.nn.functional as F
from torch import nn

library = C.CDLL(sys.argv[1])
library.lk_error.restype = C.c_char_p
I64, F32, F64, IDENTITY, RELU, GELU = 6, 8, 9, 0, 1, 2
long, double = C.c_int64, C.c_double


class Shape(C.Structure):
    _fields_ = [("ndim", C.c_int), ("size", long * 8)]


class ConvolutionOptions(C.Structure):
    _fields_ = [
        ("size", C.c_size_t),
        *((name, Shape) for name in ("stride", "dilation", "padding")),
        ("groups", long),
        ("no_bias", C.c_bool),
        ("output_padding", Shape),
        ("pad_mode", C.c_int),
    ]


class RecurrentOptions(C.Structure):
    _fields_ = [
        ("size", C.c_size_t),
        ("layers", long),
        ("dropout", double),
        ("bidirectional", C.c_bool),
        ("no_bias", C.c_bool),
    ]


def shape(*sizes):
    return Shape(len(sizes), (long * 8)(*sizes))


def lk(name, *arguments):
    """A call that gives a handle."""
    function = getattr(library, f"lk_{name}")
    function.restype = C.c_void_p
    handle = function(*arguments)
    assert handle, library.lk_error()
    return C.c_void_p(handle)


def do(name, *arguments):
    """A call that gives a status."""
    assert getattr(library, f"lk_{name}")(*arguments) == 0, library.lk_error()


def ours(tensor, dtype=F64):
    tensor = tensor.detach().contiguous()
    stored = F64 if tensor.is_floating_point() else I64
    made = lk("from_data", shape(*tensor.shape), stored, C.c_void_p(tensor.data_ptr()))
    return lk("cast", made, dtype) if stored == F64 else made


def array(handles):
    return (C.c_void_p * len(handles))(*handles)


def error_of(handle, expected):
    library.lk_shape_of.restype = Shape
    found = library.lk_shape_of(handle)
    assert tuple(found.size[: found.ndim]) == expected.shape, (found.size[:], expected.shape)
    values = torch.empty(expected.shape, dtype=torch.float64)
    do("read", handle, F64, C.c_void_p(values.data_ptr()))
    return ((values - expected).abs().max() / expected.abs().max().clamp(min=1e-3)).item()


worst = {}


def compare(name, our_call, their_call, inputs, dtype, weights=()):
    """`weights` has a pair for each parameter: our handle, and their tensor."""
    given = [lk("set_requires_grad", ours(x, dtype), True) for x in inputs]
    variables = given + [handle for handle, _ in weights]
    theirs = [x.requires_grad_() for x in inputs] + [tensor for _, tensor in weights]
    expected = their_call(*inputs)
    first = torch.autograd.grad(expected.sin().sum(), theirs, create_graph=True)
    second = torch.autograd.grad(sum(g.square().sum() for g in first), theirs)

    result = our_call(*given)
    loss = lk("sum", lk("sin", result))
    do("backward", loss)
    errors = [error_of(result, expected)]
    errors += [error_of(lk("grad", v), g) for v, g in zip(variables, first)]
    gradients = array([None] * len(variables))
    do("gradients", loss, lk("none"), len(variables), array(variables), gradients)
    total = lk("zeros", shape(), dtype)
    for variable, gradient in zip(variables, gradients):
        do("zero_grad", variable)
        total = lk("add", total, lk("sum", lk("square", C.c_void_p(gradient))))
    do("backward", total)
    errors += [error_of(lk("grad", v), g) for v, g in zip(variables, second)]
    assert all(error < (1e-10 if dtype == F64 else 1e-4) for error in errors), (name, errors)
    key = name, "float64" if dtype == F64 else "float32"
    worst[key] = max(worst.get(key, 0), *errors)


def compare_op(name, our_call, their_call, *inputs):
    for dtype in F64, F32:
        compare(name, our_call, their_call, inputs, dtype)


def compare_layer(name, module, our_layer, inputs, our_call=None, their_call=None):
    """The model must have the module's names and shapes."""
    model = lk("model_new")
    layer, weights = our_layer(model), []
    for key, tensor in module.named_parameters():
        handle = lk("model_find", model, f"a.{key}".encode())
        do("assign", handle, ours(tensor))
        weights.append((handle, tensor))
    assert library.lk_model_tensor_count(model) == len(weights)
    call = our_call or (lambda layer, x: lk("forward", layer, x))
    compare(name, lambda *x: call(layer, *x), their_call or module, inputs, F32, weights)


def grid(channels, axes):
    return torch.randn(2, channels, *(7, 5, 4)[:axes])


def padding(axes, number, mode):
    before, after = (2, 0, 3)[:axes], (1, 4, 1)[:axes]
    margins = [n for pair in reversed(list(zip(before, after))) for n in pair]
    value = 0.0 if number else 1.5
    compare_op(
        "pad",
        lambda x: lk("pad", x, shape(*before), shape(*after), number, double(value)),
        lambda x: F.pad(x, margins, mode, value),
        grid(3, axes),
    )


def convolution(axes, transposed, groups, stride, dilation, mode=0, channels=4):
    kernel, margin = (3, 3 if channels > 4 else 2, 3)[:axes], (1, 1, 0)[:axes]
    extra = (
        {"output_padding": stride - 1} if transposed else {"padding_mode": CONVOLUTION_MODES[mode]}
    )
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{axes}d")
    module = kind(
        channels, 2 * channels, kernel, stride, margin, groups=groups, dilation=dilation, **extra
    )
    options = ConvolutionOptions(C.sizeof(ConvolutionOptions), shape(stride), shape(dilation))
    options.padding, options.groups, options.pad_mode = shape(*margin), groups, mode
    options.output_padding = shape(stride - 1) if transposed else shape()
    name = "transposed_" * transposed + "convolution"
    sizes = long(channels), long(2 * channels), shape(*kernel), C.byref(options)
    x = torch.randn(3, channels, *(9, 8, 6)[:axes])
    compare_layer(name, module, lambda model: lk(f"{name}_layer", model, b"a", *sizes), [x])


def spectral(axes, share):
    """The last grid axis keeps all its modes, up to Nyquist's."""
    x, modes = torch.randn(2, 3, *(7, 5, 4)[-axes:]), (4, 2, 3)[-axes:]
    period = [n + round(share * n) for n in x.shape[2:]]

    def their_call(x, weight):
        spectrum = torch.fft.rfftn(x, period)
        kept = [[*range(m // 2), *range(-m // 2, 0)] for m in modes[:-1]] + [range(modes[-1])]
        place = (..., *torch.meshgrid([torch.tensor(k) for k in kept], indexing="ij"))
        mixed = spectrum.new_zeros(2, 2, *spectrum.shape[2:])
        matrices = torch.complex(*weight.unbind(-3))
        mixed[place] = torch.einsum("bi...,...io->bo...", spectrum[place], matrices)
        return torch.fft.irfftn(mixed, period)[(..., *map(slice, x.shape[2:]))]

    compare_op(
        "spectral_convolution",
        lambda x, weight: lk("spectral_convolution", x, weight, (double * 3)(*[share] * 3)),
        their_call,
        *(x, torch.randn(*modes, 2, 3, 2)),
    )


def resampling(axes):
    linear = ("linear", "bilinear", "trilinear")[axes - 1]
    x, size, factor = grid(3, axes), (11, 3, 9)[:axes], (2, 3, 1)[:axes]
    modes = [("nearest", None), (linear, False), (linear, True)]
    for number, (mode, corners) in enumerate(modes):
        compare_op(
            "resize",
            lambda x, number=number: lk("resize", x, shape(*size), number),
            lambda x, m=mode, c=corners: F.interpolate(x, size, mode=m, align_corners=c),
            x,
        )
    for name, mode in ("upsample_nearest", "nearest"), ("upsample_linear", linear):
        compare_op(
            name,
            lambda x, name=name: lk(name, x, shape(*factor)),
            lambda x, mode=mode: F.interpolate(x, scale_factor=factor, mode=mode),
            x,
        )
    for name, theirs in ("max_pool", "max_pool"), ("average_pool", "avg_pool"):
        compare_op(
            name,
            lambda x, name=name: lk(name, x, shape(3), shape(2), shape(1)),
            lambda x, theirs=theirs: getattr(F, f"{theirs}{axes}d")(x, 3, 2, 1),
            x,
        )


def norms(axes, activation):
    x, none = 3 + grid(6, axes), lk("none")
    compare_op(
        "group_norm",
        lambda x, weight, bias: lk("group_norm", x, long(2), weight, bias, double(1e-3)),
        lambda x, weight, bias: F.group_norm(x, 2, weight, bias, 1e-3),
        *(x, torch.randn(6), torch.randn(6)),
    )
    compare_op(
        "instance norm",
        lambda x: lk("group_norm", x, long(6), none, none, double(1e-5)),
        F.instance_norm,
        x,
    )
    module = nn.GroupNorm(3, 6)
    for tensor in module.parameters():
        nn.init.normal_(tensor)
    activate = [nn.Identity(), nn.ReLU(), nn.GELU("tanh")][activation]
    compare_layer(
        "group_norm",
        module,
        lambda model: lk("group_norm_layer", model, b"a", long(3), long(6)),
        [x],
        lambda layer, x: lk("forward_fused", layer, x, none, activation),
        lambda x: activate(module(x)),
    )


def scatters():
    for axis in range(3):
        x, values = torch.randn(4, 4, 4), torch.randn([4 + 5 * (a == axis) for a in range(3)])
        index = torch.randint(4, values.shape)
        compare_op(
            "scatter_add",
            lambda x, v, axis=axis, index=index: lk("scatter_add", x, axis, ours(index), v),
            lambda x, v, axis=axis, index=index: x.scatter_add(axis, index, v),
            *(x, values),
        )
    segments = torch.randint(6, (3, 9))
    index = segments[..., None].expand(3, 9, 5)
    for kind in "sum", "mean":
        compare_op(
            f"segment_{kind}",
            lambda v, kind=kind: lk(f"segment_{kind}", v, ours(segments), long(7)),
            lambda v, k=kind: torch.zeros(3, 7, 5).scatter_reduce(
                1, index, v, k, include_self=False
            ),
            torch.randn(3, 9, 5),
        )


def recurrent(cell, layers, both, lengths):
    name, hidden, count = ("LSTM", "GRU")[cell], 5, 2 - cell
    biased = layers > 1 or both
    module = getattr(nn, name)(3, hidden, layers, biased, batch_first=True, bidirectional=both)
    options = RecurrentOptions(C.sizeof(RecurrentOptions), layers, 0, both, not biased)

    def our_call(layer, x, *first):
        state = array([*first, lk("none")][:2])
        y = lk(
            "forward_sequence",
            layer,
            x,
            ours(torch.tensor(lengths)) if lengths else lk("none"),
            state,
        )
        parts = [lk("reshape", t, shape(-1)) for t in [y, *map(C.c_void_p, state[:count])]]
        return lk("concat", array(parts), len(parts), 0)

    def their_call(x, *first):
        x = nn.utils.rnn.pack_padded_sequence(x, lengths or [6] * 4, True, enforce_sorted=False)
        y, last = module(x, first[0] if cell else first)
        y, _ = nn.utils.rnn.pad_packed_sequence(y, True, total_length=6)
        return torch.cat([t.flatten() for t in (y, *([last] if cell else last))])

    state = [torch.randn(layers * (1 + both), 4, hidden) for _ in range(count)]
    sizes = long(3), long(hidden), C.byref(options)
    compare_layer(
        name,
        module,
        lambda model: lk("recurrent_layer", model, b"a", cell, *sizes),
        [torch.randn(4, 6, 3), *state],
        our_call,
        their_call,
    )


CONVOLUTION_MODES = "zeros", "circular", "reflect", "replicate"
if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    for axes in 1, 2, 3:
        for number, mode in enumerate(["constant", *CONVOLUTION_MODES[1:]]):
            padding(axes, number, mode)
            convolution(axes, False, 1, 1, 1, number)
        for settings in itertools.product([False, True], [1, 2], [1, 3], [1, 2]):
            convolution(axes, *settings)
        resampling(axes)
        for share in 0, 0.4:
            spectral(axes, share)
        for activation in IDENTITY, RELU, GELU:
            norms(axes, activation)
    for transposed in False, True:  # wide enough for Winograd's method
        convolution(2, transposed, 1, 1, 1, channels=16)
    scatters()
    for settings in itertools.product([0, 1], [1, 2], [False, True], [None, [3, 5, 1, 4]]):
        recurrent(*settings)
    for (name, dtype), error in worst.items():
        print(f"{name:24} {dtype} {error:.1e}")
