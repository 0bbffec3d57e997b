"""The fields of `MjData` that a state can hold, and what to do for one that it lacks."""

from mujoco.batch import DATA_FIELDS

from jumpylite._util.checks import suggestion

# No step computes these, or only for some options, so they would hold another simulation's value.
_UNAVAILABLE = frozenset(
    {"qfrc_inverse", "qDeriv", "qH", "qHDiagInv", "qLU", "plugin", "plugin_data", "bvh_active"}
    | {name for name in DATA_FIELDS if name.startswith("solver_")}
)
AVAILABLE = DATA_FIELDS - _UNAVAILABLE

# For each of MjData's ways to read by name: a field of such objects, and where one is in it.
_BY_NAME = {
    "actuator": ("actuator_force", "id"),
    "body": ("xpos", "id"),
    "camera": ("cam_xpos", "id"),
    "geom": ("geom_xpos", "id"),
    "joint": ("qpos", "qposadr"),
    "site": ("site_xpos", "id"),
    "tendon": ("ten_length", "id"),
}
_WHERE = "in envs.create, PipelineEnv or physics.init"


def how_to_get(name: str) -> str:
    """Sentences to add to the error for a state without the attribute `name`."""
    if name in AVAILABLE:
        return f" Ask for it with fields=[{name!r}], {_WHERE}."
    if name in _BY_NAME:
        field, place = _BY_NAME[name]
        model = "sys.mj_model" if name == "actuator" else "sys"  # `sys.actuator` is brax's.
        return (
            f" The model knows the names, so write state.{field}[{model}.{name}(name).{place}]. "
            f"If the state lacks that field, ask for it with fields=[{field!r}], {_WHERE}."
        )
    if name in ("contact", "ncon"):
        return (
            " There is no list of contacts. Ask for their forces with fields=['cfrc_ext'], or add "
            f"a contact sensor to the model and ask for fields=['sensordata'], {_WHERE}."
        )
    return f" It is not an MjData field that a step can return.{suggestion(name, AVAILABLE)}"
