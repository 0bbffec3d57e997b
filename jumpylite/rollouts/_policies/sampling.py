"""Drawing actions at a temperature."""

import math

import jumpylite as jp
from jumpylite._util.types import Array, ArrayLike, Key
from jumpylite.rollouts._policies.policy import as_temperature


def sample_gaussian(
    key: Key, mean: ArrayLike, log_std: ArrayLike, temperature: float | Array = 1.0
) -> tuple[Array, Array]:
    """Draw from normal distributions with the standard deviations `temperature * exp(log_std)`.

    `mean` is `(..., action_size)`, and `log_std` broadcasts to it. Returns the action, of that
    shape, and its log-density `(...)`. Temperature 0 gives `mean`, with a log-probability of 0.
    """
    mean, log_std = jp.asarray(mean, float), jp.asarray(log_std, float)
    return gaussian(jp.random.normal(key, mean.shape), mean, log_std, temperature)


def gaussian(
    noise: Array, mean: Array, log_std: Array, temperature: float | Array
) -> tuple[Array, Array]:
    """`sample_gaussian`, given standard normal noise."""
    temperature, divisor = _temperatures(temperature)
    terms = -0.5 * noise**2 - log_std - jp.log(divisor) - 0.5 * math.log(2 * math.pi)
    log_prob = jp.where(temperature > 0, jp.sum(terms, axis=-1), 0.0)
    return mean + temperature * jp.exp(log_std) * noise, log_prob


def sample_categorical(
    key: Key, logits: ArrayLike, temperature: float | Array = 1.0
) -> tuple[Array, Array]:
    """Draw an index with the probabilities `softmax(logits / temperature)`.

    `logits` is `(..., choices)`. Returns the integer action `(...)` and its log-probability
    `(...)`. Temperature 0 gives the largest logit's index, with a log-probability of 0.
    """
    logits = jp.asarray(logits, float)
    return categorical(jp.random.gumbel(key, logits.shape), logits, temperature)


def categorical(noise: Array, logits: Array, temperature: float | Array) -> tuple[Array, Array]:
    """`sample_categorical`, given Gumbel noise: the largest noisy logit follows the softmax."""
    temperature, divisor = _temperatures(temperature)
    action = jp.argmax(logits + temperature * noise, axis=-1)
    scaled = (logits - jp.max(logits, axis=-1, keepdims=True)) / divisor
    chosen = jp.sum(jp.where(jp.arange(logits.shape[-1]) == action[..., None], scaled, 0.0), -1)
    log_prob = chosen - jp.log(jp.sum(jp.exp(scaled), axis=-1))
    return action, jp.where(temperature > 0, log_prob, 0.0)


def _temperatures(value: float | Array) -> tuple[Array, Array]:
    """The temperature, and a copy that is safe to divide by."""
    temperature = as_temperature(value)
    return temperature, jp.where(temperature > 0, temperature, 1.0)
