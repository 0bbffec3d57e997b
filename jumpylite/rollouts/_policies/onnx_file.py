"""A policy's greedy actions as an ONNX graph, from the parts that its own file would hold."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jumpylite._util.checks import import_extra
from jumpylite._util.files import PathLike, atomic, file_path
from jumpylite._util.types import Json, PyTree

_OPSET = 17  # The first with layer normalization. Runtimes on robots are often years old.
_NO_NETWORK = {
    "random": "a random policy, which has no greedy action",
    "replay": "a replay policy, which has a memory and reads no observation",
}


class Part(NamedTuple):
    """A policy's rule or one of its transforms: its stored kind, its name and its fields."""

    kind: str
    name: str
    fields: Json


class _Graph:
    """Calling it adds an operation, and gives the name of the result."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.nodes: list[object] = []
        self.constants: list[object] = []

    def __call__(self, operation: str, *inputs: PyTree, name: str = "", **options: float) -> str:
        name = name or f"{operation}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(self.onnx.helper.make_node(operation, names, [name], **options))
        return name

    def _constant(self, value: PyTree) -> str:
        name = f"constant_{len(self.constants)}"
        array = np.asarray(value, np.float32)
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name


def _gelu(g: _Graph, x: str) -> str:
    """The tanh approximation, with `(1 + tanh(y)) / 2` written as `sigmoid(2 y)`."""
    cubic = g("Mul", x, g("Add", 1, g("Mul", 0.044715, g("Mul", x, x))))
    return g("Mul", x, g("Sigmoid", g("Mul", 2 * math.sqrt(2 / math.pi), cubic)))


# For each activation, the operation that has it with ONNX's defaults, or how to make it.
_ACTIVATIONS: dict[str, str | Callable[[_Graph, str], str]] = {
    "celu": "Elu",  # They differ only for another alpha than 1.
    "elu": "Elu",
    "gelu": _gelu,
    "hard_swish": "HardSwish",
    "hard_tanh": lambda g, x: g("Clip", x, -1, 1),
    "leaky_relu": "LeakyRelu",
    "mish": lambda g, x: g("Mul", x, g("Tanh", g("Softplus", x))),
    "relu": "Relu",
    "relu6": lambda g, x: g("Clip", x, 0, 6),
    "selu": "Selu",
    "sigmoid": "Sigmoid",
    "soft_sign": "Softsign",
    "softplus": "Softplus",
    "swish": lambda g, x: g("Mul", x, g("Sigmoid", x)),
    "tanh": "Tanh",
}


def write_onnx(path: PathLike, rule: Part, params: PyTree, transforms: Sequence[Part]) -> Path:
    """Write the graph from `obs`, `(batch, size)`, to `action`."""
    _refuse_without_graph(rule, transforms)
    path, g = file_path(path), _Graph()
    layers = [*params["layers"], params["centre"]] if rule.kind == "actor" else params["layers"]
    size = len(layers[0]["weight"])

    x = "obs"
    for transform in transforms:
        x = _on_obs(g, x, transform, rule.fields.get("obs_key"), size)
    if rule.kind == "actor":
        x = g("Div", g("Sub", x, params["obs_mean"]), params["obs_std"])
    x = _network(g, x, layers, rule.fields)
    if rule.fields.get("sampling") == "categorical":
        x = g("ArgMax", x, axis=1, keepdims=0)
    for transform in transforms:
        x = _on_action(g, x, transform)
    g("Identity", x, name="action")

    helper = g.onnx.helper
    obs = helper.make_tensor_value_info("obs", g.onnx.TensorProto.FLOAT, ["batch", size])
    action = helper.make_empty_tensor_value_info("action")  # Inference gives its type and shape.
    graph = helper.make_graph(g.nodes, "policy", [obs], [action], g.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="jumpylite")
    try:
        model = g.onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except g.onnx.shape_inference.InferenceError as error:
        raise ValueError(
            f"The arrays of this policy and its transforms do not fit together: {error}"
        ) from None
    with atomic(path) as file:
        file.write(model.SerializeToString())
    return path


def _refuse_without_graph(rule: Part, transforms: Sequence[Part]) -> None:
    own = [f"your own transform {x.name}" for x in transforms if x.kind == "custom"]
    if rule.kind not in ("mlp", "actor"):
        own.insert(0, _NO_NETWORK.get(rule.kind, f"your own function {rule.name}"))
    if own:
        raise ValueError(
            f"to_onnx cannot export {', or '.join(own)}. It exports linear and MLP policies, and "
            "those from brax's trainers, with NormalizeObs, ClipObs, RescaleAction and ClipAction."
        )


def _on_obs(g: _Graph, x: str, transform: Part, obs_key: str | None, size: int) -> str:
    def row(field: str) -> np.ndarray:
        """The field with a number for each of the network's inputs."""
        value = transform.fields[field]
        value = value.get(obs_key) if obs_key is not None and isinstance(value, Mapping) else value
        leaves = [np.asarray(leaf, np.float64) for leaf in jax.tree.leaves(value)]
        flat = np.concatenate([[], *map(np.ravel, leaves)])
        # Broadcasting repeats a lone array, unless that has an axis of 1 behind a longer one.
        repeats = len(leaves) == 1 and np.trim_zeros(np.array(leaves[0].shape) - 1, "f").all()
        if flat.size != size and not (repeats and size % flat.size == 0):
            raise ValueError(
                f"to_onnx cannot match the {field} of {transform.name}, which has {flat.size} "
                f"numbers, to the {size} that the network reads. Give it the observation's shape."
            )
        return np.resize(flat, size)

    if transform.kind == "normalize_obs":
        return g("Div", g("Sub", x, row("mean")), np.sqrt(row("variance") + row("epsilon")))
    if transform.kind == "clip_obs":
        return g("Min", g("Max", x, row("low")), row("high"))
    return x


def _network(g: _Graph, x: str, layers: Sequence[PyTree], settings: Json) -> str:
    activation = _ACTIVATIONS[settings["activation"]]
    for layer in layers[:-1]:
        x = g("Gemm", x, layer["weight"], layer["bias"])
        x = g(activation, x) if isinstance(activation, str) else activation(g, x)
        if norm := layer.get("norm"):
            x = g("LayerNormalization", x, norm["scale"], norm["bias"], epsilon=1e-6)
    x = g("Gemm", x, layers[-1]["weight"], layers[-1]["bias"])
    return g("Tanh", x) if settings.get("squashed") else x


def _on_action(g: _Graph, x: str, transform: Part) -> str:
    if transform.kind not in ("clip_action", "rescale_action"):
        return x
    low, high = (np.asarray(transform.fields[end]) for end in ("low", "high"))
    x = g("Cast", x, to=g.onnx.TensorProto.FLOAT)  # A categorical action is an integer.
    if transform.kind == "clip_action":
        return g("Min", g("Max", x, low), high)
    return g("Add", low, g("Mul", g("Add", x, 1), 0.5 * (high - low)))
