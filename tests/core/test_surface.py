"""Walks every exported name against JAX, on NumPy values and on tracers."""

import contextlib
import functools
import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from tests.core import cases
from tests.core.agreement import assert_agrees
from tests.modes import tiers

# NumPy warns where JAX silently gives NaN or inf, and the cases reach those values on purpose.
pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning"),
]

# The table of calls, our module and JAX's.
GROUPS = {
    "numpy": (cases.NUMPY, jp, jnp),
    "linalg": (cases.LINALG, jp.linalg, jnp.linalg),
    "fft": (cases.FFT, jp.fft, jnp.fft),
    "nn": (cases.NN, jp.nn, jax.nn),
    "lax": (cases.LAX, jp.lax, jax.lax),
    "ops": (cases.OPS, jp, jax.ops),
    "array": (cases.ARRAY, None, None),
}
# The names that other tests compare, as no single call can.
CONTROL_FLOW = {"cond", "fori_loop", "map", "scan", "switch", "vmap", "while_loop"}
OURS = {"at", "backend_of", "numpy_only", "safe_arccos", "safe_arcsin", "safe_norm", "to_jax"}
OURS |= {"to_numpy", "fft", "lax", "linalg", "nn", "random", "call_jax", "custom_jvp"}
NEWER_THAN_THE_OLDEST_JAX = {"minmax", "top_k"}
FILES_AND_PRINTING = {"fromfile", "fromiter", "load", "save", "savez"}
FILES_AND_PRINTING |= {"printoptions", "set_printoptions"}

REFUSALS = (TypeError, ValueError, NotImplementedError, FutureWarning, DeprecationWarning)
NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.NonConcreteBooleanIndexError)


class Case:
    def __init__(self, group, name, expression):
        self.group, self.name, self.expression = group, name, expression
        self.names = set(re.findall(r"\b[a-z]\b", expression))

    def __repr__(self):
        return f"{self.group} {self.name}: {self.expression}"

    def _run(self, module, xp, values):
        scope = {**values, "f": getattr(module, self.name, None), "xp": xp, "np": np}
        return eval(self.expression, scope)

    def ours(self, values):
        return self._run(GROUPS[self.group][1], jp, values)

    def theirs(self, values):
        return self._run(GROUPS[self.group][2], jnp, values)

    def trace(self, function, values):
        """The jaxpr of a call, and its result with each JAX array as a `ShapeDtypeStruct`."""
        results = []

        def call(arrays):
            result = function(arrays)
            describe = lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype) if is_array(x) else x  # noqa: E731
            results.append(jax.tree.map(describe, result))
            return arrays_of(result)

        jaxpr = jax.make_jaxpr(call)({name: values[name] for name in self.names & set(values)})
        return jaxpr, results[0]


def is_array(x):
    return isinstance(x, jax.Array)


def arrays_of(tree):
    return [x for x in jax.tree.leaves(tree) if is_array(x)]


CASES = [Case(group, *pair) for group in GROUPS for pair in cases.parse(GROUPS[group][0])]
BATCHES = [CASES[start : start + 100] for start in range(0, len(CASES), 100)]


def check_all(check, items):
    """Runs the check on every item, so that one report names all that differ."""
    found = []
    for case, *rest in items:
        try:
            check(case, *rest)
        except Exception as error:
            found.append(f"{case}: {type(error).__name__} {error!s:.300}")
    if found:
        pytest.fail("\n".join(found), pytrace=False)


def compile_in_jax(batch, values, strict):
    """A function from values like these to JAX's result for each case that it accepts.

    One program serves all the cases that can be traced.
    """
    eager, traced = [], {}
    for case in batch:
        with contextlib.suppress(*() if strict else REFUSALS):
            try:
                traced[case] = case.trace(case.theirs, values)[1]
            except NEEDS_VALUES:
                eager.append(case)

    def lower(some):
        program = jax.jit(lambda arrays: [arrays_of(case.theirs(arrays)) for case in some])
        return program.lower(values)

    try:
        lowered = lower(traced)
    except REFUSALS:  # JAX refuses some dtypes only now.
        if strict:
            raise
        for case in list(traced):
            try:
                lower([case])
            except REFUSALS:
                del traced[case]
        lowered = lower(traced)
    compiled = lowered.compile()

    def compute(values):
        results = {}
        for case in eager:
            with contextlib.suppress(*() if strict else REFUSALS):
                results[case] = case.theirs(values)
        for (case, layout), arrays in zip(traced.items(), compiled(values), strict=True):
            fill = lambda x, a=arrays: a.pop(0) if isinstance(x, jax.ShapeDtypeStruct) else x  # noqa: E731
            results[case] = jax.tree.map(fill, layout)
        return results

    return compute


def check_values(batch, first, second, strict):
    plain = cases.values(first, second)
    ours, in_jax = jp.to_numpy(plain), jp.to_jax(plain)

    def check(case, expected):
        assert_agrees(case.ours(ours), expected)
        if case.group != "array" and not re.search(r"\b[a-z]\[|\.at", case.expression):
            assert_agrees(case.ours(plain), expected)

    check_all(check, compile_in_jax(batch, in_jax, strict)(in_jax).items())
    np.testing.assert_equal(plain, cases.values(first, second))  # No call has changed an argument.


def check_seeded(batch, value_sets, strict=True, tolerance=None):
    compute = compile_in_jax(batch, jp.to_jax(value_sets[0]), strict)
    for values in value_sets:

        def check(case, expected, values=values):
            assert_agrees(case.ours(jp.to_numpy(values)), expected, tolerance)

        check_all(check, compute(jp.to_jax(values)).items())


def test_every_keyword_has_a_case():
    values, unused = jp.to_numpy(cases.values("float32", "float32")), {}
    for case in CASES:
        function = getattr(GROUPS[case.group][1], case.name, None)
        if not inspect.isfunction(function):
            continue
        signature = inspect.signature(function)
        names = unused.setdefault((case.group, case.name), set(signature.parameters))

        @functools.wraps(function)
        def spy(*args, _function=function, _names=names, **kwargs):
            _names.difference_update(inspect.signature(_function).bind(*args, **kwargs).arguments)
            return _function(*args, **kwargs)

        eval(case.expression, {**values, "f": spy, "xp": jp, "np": np})
    # `out` is refused, two hand the call to JAX, and the rest change nothing on a CPU.
    others = {"out", "device", "out_sharding", "precision"}
    # JAX maps over the keywords of `fromfunction`, and so takes no plain option there.
    unused["numpy", "fromfunction"].remove("kwargs")
    assert not {key: names - others for key, names in unused.items() if names - others}


def test_every_exported_name_has_a_case():
    for module in (jp, jp.linalg, jp.fft, jp.lax, jp.nn):
        covered = {case.name for case in CASES if GROUPS[case.group][1] is module}
        elsewhere = OURS | CONTROL_FLOW | FILES_AND_PRINTING if module in (jp, jp.lax) else set()
        newer = NEWER_THAN_THE_OLDEST_JAX if module is jp else set()
        assert set(module.__all__) - elsewhere - newer == covered


@pytest.mark.parametrize("path", ["", ".linalg", ".fft"])
def test_every_name_that_numpy_and_jax_share_is_exported(path):
    ours, theirs, numpy = (eval(name + path) for name in ("jp", "jnp", "np"))
    shared = {name for name in set(dir(theirs)) & set(dir(numpy)) if not name.startswith("_")}
    assert shared - set(ours.__all__) <= {"ufunc"}


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch[0].name)
def test_numpy_values_give_jaxs_result(batch):
    check_values(batch, "float32", "float32", strict=True)


# The differences that the manual lists. From an infinity, these give NaN in one mode where the
# other may give an infinity, or they refuse it.
SPREAD_INFINITIES = """convolve correlate polymul trapezoid linspace histogram2d histogramdd
    histogram_bin_edges lstsq svd polyfit"""
# JAX 0.10 gives NaN for an infinity, and 0.12 the limit, as we do.
LIMITS = {"modf": [0, 0], "soft_sign": [-1, 1], "squareplus": [0, np.inf]}
LIMITS |= {"sinc": [0, 0], "polyval": [-np.inf, np.inf]}


def takes_non_finite_values(case):
    listed = case.name in SPREAD_INFINITIES.split() or case.name in LIMITS or case.group == "fft"
    automatic_range = (case.name, case.expression) == ("histogram", "f(x, 3)")
    return case.names & set("sxumtyvnr") and not listed and not automatic_range


@pytest.mark.slow
@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch[0].name)
def test_non_finite_values_give_jaxs_result(batch):
    value_sets = [cases.non_finite_values(seed) for seed in range(4)]
    check_seeded(list(filter(takes_non_finite_values, batch)), value_sets)


def test_infinities_give_the_limit():
    x = jp.array([-np.inf, np.inf])
    found = {"modf": jp.modf(x)[0], "soft_sign": jp.nn.soft_sign(x)}
    found |= {"squareplus": jp.nn.squareplus(x), "sinc": jp.sinc(x)}
    found["polyval"] = jp.polyval(jp.ones(2), x)
    assert {name: y.tolist() for name, y in found.items()} == LIMITS


def table(text):
    """The cases of a table in which a name may have its module in front, as in `nn.relu`."""
    pairs = [(name.rpartition("."), call) for name, call in cases.parse(text)]
    return [Case(group or "numpy", name, call) for (group, _, name), call in pairs]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_long_axes_give_jaxs_result(dtype):
    check_seeded(table(cases.LONG), [cases.long_values(dtype)])


@pytest.mark.slow
def test_empty_inputs_give_jaxs_result():
    check_seeded(table(cases.EMPTY), [cases.values("float32", "float32")])


def test_totals_are_as_wide_as_in_jax():
    assert jp.ones((5000, 2), "float16").sum(0).tolist() == [5000, 5000]
    assert jp.ones(1000, jnp.bfloat16).mean() == 1
    x = np.full(3, 100, np.int8)
    for product in (jp.dot, jp.vdot, functools.partial(jp.einsum, "i,i")):
        assert product(x, x, preferred_element_type=jp.int32) == 30000


def test_fourier_transforms_of_16_bit_floats_have_32_bits():
    calls = table("fft.fft fft.irfft fft.hfft fft.irfft2 fft.irfftn: m")
    check_values(calls, "float16", "float16", strict=True)


def test_mixed_precisions_compute_in_the_dtype_that_jax_does(x64):
    calls = table("linspace logspace geomspace: w, d + 1, 4, dtype=float\nquantile: x, w[:2]")
    check_values(calls, "float64", "float64", strict=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("first", "second"), [("float16", "float16"), ("bfloat16", "bfloat16"), ("uint8", "int8")]
)
@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch[0].name)
def test_narrow_dtypes_give_jaxs_values(batch, first, second):
    if first == "uint8":  # Here JAX negates unsigned integers.
        batch = [x for x in batch if x.group != "nn"]
    # A float32 result from 16-bit operands may have passed through 16 bits in either mode.
    tolerance = {"float16": 0.01, "bfloat16": 0.04}.get(first)
    value_sets = [cases.values(first, second, seed) for seed in (1, 2)]
    check_seeded(batch, value_sets, strict=False, tolerance=tolerance)


OTHER_DTYPES = [
    ("int32", "int32", "x32"),
    ("bool", "bool", "x32"),
    ("int32", "float32", "x64"),
    ("float64", "float64", "x64"),
]
RARE_DTYPES = [
    ("float64", "int64", "x32"),
    ("int8", "uint8", "x32"),
    ("int32", "int32", "x64"),
    ("float32", "float32", "x64"),
]


@pytest.mark.parametrize(
    ("first", "second", "width"),
    tiers(OTHER_DTYPES + RARE_DTYPES, quick=[("int32", "float32", "x64")], slow=OTHER_DTYPES),
    indirect=["width"],
)
def test_other_dtypes_give_jaxs_dtypes_and_shapes(first, second, width):
    values = jp.to_numpy(cases.values(first, second))
    compared = []

    def check(case):
        try:
            layout = case.trace(case.theirs, values)[1]
        except (*REFUSALS, *NEEDS_VALUES):
            return  # JAX has no answer for these dtypes.
        for ours, theirs in zip(*map(jax.tree.leaves, (case.ours(values), layout)), strict=True):
            if isinstance(theirs, jax.ShapeDtypeStruct):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            else:
                assert np.array_equal(ours, theirs)
        compared.append(case)

    check_all(check, zip(CASES))
    assert len(compared) > 0.8 * len(CASES)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("first", "second", "width"), OTHER_DTYPES, indirect=["width"])
@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch[0].name)
def test_other_dtypes_give_jaxs_values(batch, first, second, width):
    if first == "bool":  # XLA cannot compile a clamp of booleans.
        batch = [x for x in batch if x.name != "clamp"]
    check_values(batch, first, second, strict=False)


def test_tracers_give_the_jaxpr_that_jax_gives():
    values = cases.values("float32", "float32")
    compared = []

    def check(case):
        try:
            expected = case.trace(case.theirs, values)[0]
        except NEEDS_VALUES as error:
            with pytest.raises(type(error)):
                case.trace(case.ours, values)
            return
        anonymous = functools.partial(re.sub, r"0x\w+", "")
        assert anonymous(str(case.trace(case.ours, values)[0])) == anonymous(str(expected))
        compared.append(case)

    # Where a case makes an array from no value, ours is a constant and JAX's an equation.
    traced = [x for x in CASES if x.names & set(values) and "xp.array" not in x.expression]
    # A tracer in a closure shows only after a first call, whose equations stay behind unused.
    traced = [x for x in traced if x.name != "fromfunction"]
    check_all(check, zip(traced))
    assert len(compared) > 0.75 * len(CASES)


@pytest.mark.parametrize("expression", [x.expression for x in CASES if x.group == "array"])
def test_a_numpy_array_meets_a_tracer(expression):
    """The first array of the expression stays in NumPy, and the others are traced."""
    case, values = Case("array", "", expression), jp.to_numpy(cases.values("float32", "float32"))
    first = re.search(r"\b[a-z]\b", expression)[0]
    expected = jax.tree.leaves(case.ours(values))
    try:
        found = case.trace(lambda traced: case.ours(traced | {first: values[first]}), values)[1]
    except jax.errors.NonConcreteBooleanIndexError:
        assert expression in ("x[b]", "m.at[c].set(s)")
        return
    layout = [(x.shape, x.dtype) for x in jax.tree.leaves(found)]
    assert layout == [(x.shape, x.dtype) for x in expected]


def test_signatures_are_jaxs():
    """Ours are those of the oldest JAX that we support, to which newer ones only add."""

    def names(function):
        parameters = inspect.signature(function).parameters.values()
        return [x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]

    def check(name, ours, theirs):
        assert ours.__doc__ and ours.__name__ == name
        if not isinstance(theirs, jnp.ufunc):
            assert names(ours) == names(theirs)[: len(names(ours))]
            if name not in ("fromfile", "fromiter"):
                assert set(names(theirs)) - set(names(ours)) <= {"out_sharding"}

    items = [
        (name, getattr(ours, name), getattr(theirs, name))
        for ours, theirs in ((jp, jnp), (jp.linalg, jnp.linalg), (jp.fft, jnp.fft))
        for name in ours.__all__
        if inspect.isfunction(getattr(ours, name)) and hasattr(theirs, name)
        if getattr(ours, name).__module__.startswith("jumpylite")
    ]
    assert len(items) > 350
    check_all(check, items)
