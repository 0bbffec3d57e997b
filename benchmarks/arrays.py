"""What a `jp` call costs, beside raw NumPy and eager jax.numpy.

    python benchmarks/arrays.py

Each side evaluates the same expression on its own float32 arrays, of 3 elements and of a million.
The last column says whether the call has the jaxpr of jax.numpy under `jit`.
"""

import argparse
import timeit

import jax
import jax.numpy as jnp
import numpy as np
from timing import header, ratio, row, take_turns

import jumpylite as jp

CALLS = (
    "xp.add(x, y)",
    "x * y",
    "2.0 * x",
    "x < 0.5",
    "xp.sin(x)",
    "xp.maximum(x, 0.5)",
    "xp.clip(x, 0.2, 0.8)",
    "xp.where(mask, x, y)",
    "xp.concatenate([x, y])",
    "xp.stack([x, y])",
    "xp.sum(x)",
    "xp.mean(x)",
    "xp.any(mask)",
    "xp.dot(x, y)",
    "xp.linalg.norm(x)",
    "xp.argmax(x)",
    "xp.cumsum(x)",
    "xp.sort(x)",
    "xp.take(x, index)",
    "xp.roll(x, 1)",
    "xp.reshape(x, (-1, 1))",
    "x[1:]",
)


def arrays(size):
    rng = np.random.default_rng(0)
    x, y = rng.random((2, size), np.float32)
    return {"x": x, "y": y, "mask": x < y, "index": rng.integers(size, size=size, dtype=np.int32)}


def contender(statement, names, repeats):
    timer = timeit.Timer(statement, globals=names)

    def run():
        timer.timeit(repeats)
        return repeats

    return run


def measure(call, size, with_jax, args):
    """Each side's calls per second in each round."""
    plain, repeats = arrays(size), max(600 // size, 1)
    runs = {
        "numpy": contender(call, plain | {"xp": np}, repeats),
        "jp": contender(call, jp.to_numpy(plain) | {"xp": jp}, repeats),
    }
    if with_jax:
        statement = f"({call}).block_until_ready()"
        runs["jax"] = contender(statement, jp.to_jax(plain) | {"xp": jnp}, repeats)
    return take_turns(runs, args.rounds, args.seconds)


def same_jaxpr(call):
    def trace(xp):
        return str(jax.make_jaxpr(lambda names: eval(call, names | {"xp": xp}))(arrays(3)))

    return trace(jp) == trace(jnp)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.03, help="for each side in each round")
    args = parser.parse_args()

    columns = "NumPy, µs", "jp, µs more", "times quicker than JAX", "million: jp / NumPy"
    header("Calls on 3 elements, and on a million", "call", *columns, "same jaxpr")
    for call in CALLS:
        small, large = measure(call, 3, True, args), measure(call, 10**6, False, args)
        row(
            f"`{call.replace('xp.', '')}`",
            f"{np.median(1e6 / small['numpy']):.2f}",
            f"{np.median(1e6 / small['jp'] - 1e6 / small['numpy']):+.2f}",
            f"{ratio(small['jp'], small['jax']):.1f}",
            f"{ratio(large['numpy'], large['jp']):.2f}",
            "yes" if same_jaxpr(call) else "no",
        )


if __name__ == "__main__":
    main()
