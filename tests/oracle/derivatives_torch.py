"""The general ops beside PyTorch, compared as in layers_torch.py, which takes the same argument."""

import torch
import torch.nn.functional as F
from layers_torch import F32, F64, GELU, RELU, compare, double, lk, long, ours, worst


def values(*sizes, low=-2.0, high=2.0):
    return low + (high - low) * torch.rand(sizes, dtype=torch.float64)


def same(name, theirs, inputs, *settings):
    """The results are scaled, or the comparison's sine would undo asin."""

    def our_call(*x):
        return lk("mul_scalar", lk(name, *x, *settings), double(0.7))

    return name, our_call, lambda *x: 0.7 * theirs(*x), inputs


def cases():
    inside, positive, above = {"low": -0.8, "high": 0.8}, {"low": 0.3}, {"low": 1.2}
    for names, where in (
        ("neg abs square exp sin cos sinh cosh tanh atan asinh relu selu sigmoid", {}),
        ("tan asin acos atanh", inside),
        ("sqrt reciprocal log", positive),
        ("acosh", above),
    ):
        for name in names.split():
            yield same(name, getattr(torch, name), [values(3, 5, **where)])
    for name in ("add", "sub", "mul", "div", "pow", "maximum", "minimum"):
        yield same(name, getattr(torch, name), [values(3, 1, **positive), values(5, **positive)])
    yield same("gelu", lambda x: F.gelu(x, approximate="tanh"), [values(3, 5)])
    yield same("elu", lambda x: F.elu(x, 0.7), [values(3, 5)], double(0.7))
    yield same("leaky_relu", lambda x: F.leaky_relu(x, 0.1), [values(3, 5)], double(0.1))
    yield same("pow_scalar", lambda x: x**3, [values(3, 5)], double(3))
    yield same("softmax", lambda x: x.softmax(0), [values(3, 5)], 0)
    yield same("log_softmax", lambda x: x.log_softmax(1), [values(3, 5)], 1)
    yield same("mean_axis", lambda x: x.mean(1), [values(3, 5)], 1)
    yield same("max_axis", lambda x: x.amax(0), [values(3, 5)], 0)
    yield same("slice", lambda x: x[:, 1:3], [values(3, 5)], 1, long(1), long(3))
    yield same("matmul", torch.matmul, [values(2, 3, 4), values(4, 5)])
    for code, activation in ((RELU, F.relu), (GELU, lambda y: F.gelu(y, approximate="tanh"))):
        inputs = [values(3, 4, **inside), values(5, 4, **inside), values(5)]
        yield same("linear", lambda *x, f=activation: f(F.linear(*x)), inputs, code)
    inputs = [values(3, 5), values(5), values(5)]
    yield same("layer_norm", lambda x, w, b: F.layer_norm(x, [5], w, b), inputs, double(1e-5))
    yield same("mse", F.mse_loss, [values(3, 5), values(3, 5)], lk("none"))
    yield same("huber", F.huber_loss, [values(3, 5), values(3, 5)], double(1), lk("none"))
    labels = torch.tensor([4, -100, 0])
    inputs = [values(3, 5)]
    yield same(
        "cross_entropy", lambda x: F.cross_entropy(x, labels), inputs, ours(labels), lk("none")
    )


torch.manual_seed(0)
for dtype in (F64, F32):
    for case in cases():
        compare(*case, dtype)
for kind in ("float64", "float32"):
    errors = [error for (_, dtype), error in worst.items() if dtype == kind]
    print(f"{len(errors)} ops in {kind}: the greatest relative error is {max(errors):.1e}")
