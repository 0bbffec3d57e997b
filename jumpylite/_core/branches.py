"""`cond` and `switch`: a concrete selector runs its branch, a tracer goes to `lax`."""

from collections.abc import Callable, Sequence
from typing import Any

from jumpylite._core.backend import check_jax_allowed, is_jax, is_tracer
from jumpylite._core.carry import as_leaf, finish, in_lax
from jumpylite._core.tree import flatten


def _run(name: str, selector: Any, branch: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    leaves, structure = flatten(operands)
    on_jax = is_jax(selector) or any(map(is_jax, leaves))
    if on_jax:
        check_jax_allowed(f"jp.{name}")
    leaves, structure = flatten(branch(*structure.unflatten([as_leaf(x) for x in leaves])))
    return finish(structure, [as_leaf(x) for x in leaves], on_jax)


def _operands(operands: tuple[Any, ...], keyword: dict[str, Any]) -> tuple[Any, ...]:
    if keyword and (operands or list(keyword) != ["operand"]):
        raise TypeError(f"Pass the operands by position, not as {', '.join(keyword)}=.")
    return operands or tuple(keyword.values())


def cond(
    pred: Any,
    true_fun: Callable[..., Any],
    false_fun: Callable[..., Any],
    *operands: Any,
    **operand: Any,
) -> Any:
    """Returns `true_fun(*operands)` if `pred`, else `false_fun(*operands)`, as `jax.lax.cond` does.

    `pred` has shape (). Both branches must return the same structure, shapes and dtypes. Unless
    `pred` is a tracer, only the chosen branch is called.
    """
    operands = _operands(operands, operand)
    if is_tracer(pred):
        return in_lax("cond", pred, true_fun, false_fun, *operands)
    if not callable(true_fun) or not callable(false_fun):
        raise TypeError("The branches of cond must be functions. To pick a value, use jp.where.")
    if pred is None or as_leaf(pred).shape != ():
        raise TypeError(
            f"The predicate of cond must have shape (), got {pred!r}. To choose element by "
            "element, use jp.where."
        )
    return _run("cond", pred, true_fun if pred else false_fun, operands)


def switch(
    index: Any, branches: Sequence[Callable[..., Any]], *operands: Any, **operand: Any
) -> Any:
    """Returns `branches[index](*operands)` with the index clamped, as `jax.lax.switch` does.

    `index` is an integer of shape (). All branches must return the same structure, shapes and
    dtypes. Unless `index` is a tracer, only the chosen branch is called.
    """
    operands, branches = _operands(operands, operand), tuple(branches)
    if is_tracer(index):
        return in_lax("switch", index, branches, *operands)
    if not branches:
        raise ValueError("switch got no branches. Pass at least one function.")
    leaf = as_leaf(index)
    if leaf.shape != () or leaf.dtype.kind not in "iu":
        raise TypeError(
            f"The index of switch must be an integer of shape (), got {index!r}. Convert it with "
            ".astype(int), or map over an array of indices with jp.vmap."
        )
    return _run("switch", index, branches[min(max(int(index), 0), len(branches) - 1)], operands)
