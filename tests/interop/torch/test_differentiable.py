"""`differentiable`, against PyTorch's own differences and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jumpylite as jp
from jumpylite import envs, physics
from jumpylite.interop.torch import differentiable

pytestmark = [pytest.mark.slow, pytest.mark.needs("torch")]

PUCK = """<mujoco><worldbody><geom type="plane" size="5 5 1"/><body pos="0 0 .099">
  <joint name="x" type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/><geom size=".1"/>
</body></worldbody><actuator><motor joint="x" gear="10"/></actuator></mujoco>"""


@pytest.fixture
def torch():
    import torch

    torch.set_num_threads(1)
    return torch


@pytest.mark.parametrize("backend", ["simd", "mujoco"])
def test_steps_in_contact_pass_gradcheck(torch, backend):
    puck = physics.load(PUCK)

    def slide(qd, push, mass):
        sys = puck.replace(body_mass=puck.body_mass.at[1].set(mass))
        state = physics.init(sys, jnp.zeros(2), qd, backend=backend)
        state = physics.step(sys, state, push, 3, backend=backend)
        return state.q, state.qd

    values = [0.1, -0.02], [0.5], 2.0
    inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in values]
    assert torch.autograd.gradcheck(differentiable(slide), inputs)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("name", ["pendulum", "inverted_pendulum"])
def test_a_state_carries_gradients_from_call_to_call(torch, name):
    env = envs.get_environment(name)
    start, step = env.reset(jp.random.PRNGKey(0)), differentiable(env.step)

    def two_steps(actions):
        state = step(step(start, actions[0]), action=actions[1])
        return state.obs, state.reward

    actions = torch.tensor([[0.3], [-0.2]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(two_steps, actions)
    if name == "pendulum":
        assert torch.autograd.gradgradcheck(two_steps, actions)
    expected = env.step(env.step(start, np.array([0.3])), np.array([-0.2])).obs
    found = two_steps(actions.float())[0]
    assert found.dtype == torch.float32
    np.testing.assert_allclose(found.detach().numpy(), expected, atol=1e-6)


def test_what_has_no_slope_passes_through_and_an_unused_result_spoils_none(torch):
    @differentiable
    def function(x, index, key, scale):
        return {"picked": scale * x[index], "root": jnp.sqrt(x), "sign": x > 0, "key": key}

    x, key = torch.tensor([0.0, 4.0], requires_grad=True), jax.random.key(1)
    result = function(x, torch.tensor(1), key, scale=3)
    result["picked"].backward()
    assert x.grad.tolist() == [0, 3]
    assert result["sign"].tolist() == [False, True] and result["key"] == key


def test_writing_to_an_argument_or_a_result_never_changes_a_slope_in_silence(torch):
    table, x = jnp.ones(2), torch.tensor([1.0, 2.0], requires_grad=True)
    function = differentiable(lambda x, weights, table: (weights * x**2, x, x, table))
    weights, y = np.ones(2, np.float32), x.clone()
    square, same, again, copy = function(y, weights, table)
    for changed in square, same, copy:
        changed += 1
    weights[:] = 0
    assert y.tolist() == again.tolist() == [1, 2] and table.tolist() == [1, 1]
    assert torch.autograd.grad(square.sum(), x, retain_graph=True)[0].tolist() == [2, 4]
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        square.sum().backward()


def test_adam_trains_a_policy_through_the_physics(torch):
    env = envs.Pendulum()
    q = np.linspace(-0.2, 0.2, 8)[:, None]
    start = jax.vmap(env.reset_to, (None, 0, 0))(jax.random.PRNGKey(0), q, 0 * q)
    step, policy = differentiable(jax.vmap(env.step)), torch.nn.Linear(3, 1, bias=False)
    torch.nn.init.zeros_(policy.weight)
    optimizer, costs = torch.optim.Adam(policy.parameters(), 0.3), []
    for _ in range(30):
        state, cost = step(start, torch.zeros(8, 1)), 0
        for _ in range(12):
            state = step(state, policy(state.obs))
            cost = cost - state.reward.mean()
        optimizer.zero_grad()
        cost.backward()
        optimizer.step()
        costs.append(cost.item())
    assert costs[-1] < costs[0] / 4
