"""Links, noise and censoring for simulated responses."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Bool, Float
from scipy.special import ndtri

from fsim_jax import _checks

_FROM_NORMAL: dict[str, Callable[[Array], Array]] = {
    "normal": lambda z: z,
    "skewed": lambda z: -log_ndtr(-z) - 1,
    "logistic": lambda z: (log_ndtr(z) - log_ndtr(-z)) * 3**0.5 / np.pi,
    "gumbel": lambda z: (jnp.log(-log_ndtr(-z)) + np.euler_gamma) * 6**0.5 / np.pi,
}
NOISES = tuple(_FROM_NORMAL)
_QUADRATURE_NODES = 512

LINKS: dict[str, Callable[..., Array]] = {
    "linear": lambda z: z,
    "cubic": lambda z: z + 0.3 * z**3,
    "tanh": lambda z: jnp.tanh(2 * z),
    "bump": lambda z: jnp.exp(-(z**2)),
    "sine": lambda z: jnp.sin(2 * z),
    "square": lambda z: z**2,
    "exponential": lambda z: jnp.exp(0.7 * z),
    "kink": lambda z: jnp.maximum(z, 0),
    "wiggle": lambda z: z + 0.6 * jnp.sin(3 * z),
    "rational": lambda z: 2 / (2 + z**2),
    "sign_change": lambda z, u: jnp.sin(2 * jnp.pi * u) * z,
    "fast_drift": lambda z, u: jnp.sin(6 * jnp.pi * u) * jnp.tanh(z),
    "growing": lambda z, u: (1 + u) * jnp.sin(z),
    "faint_drift": lambda z, u: (1 + 0.4 * u) * jnp.sin(z),
    "travelling": lambda z, u: jnp.sin(z + 3 * u),
    "sine_cosine": lambda z, u: 2.5 * jnp.sin(2 * jnp.pi * u) * jnp.cos(jnp.pi * z),
    "product": lambda z, second: z + z * second,
    "ridge_pair": lambda z, second: jnp.sin(z) + 0.5 * second**2,
}
"""The built-in links by name: functions of the score ``z``.

Those that drift also take the rescaled time ``u``, and those in two indices the score ``second``.

=============== ==========================
name            link
=============== ==========================
``linear``      z
``cubic``       z + 0.3z³
``tanh``        tanh(2z)
``bump``        exp(−z²)
``sine``        sin(2z)
``square``      z²
``exponential`` exp(0.7z)
``kink``        max(z, 0)
``wiggle``      z + 0.6 sin(3z)
``rational``    2 / (2 + z²)
``sign_change`` z sin(2πu)
``fast_drift``  sin(6πu) tanh(z)
``growing``     (1 + u) sin(z)
``faint_drift`` (1 + 0.4u) sin(z)
``travelling``  sin(z + 3u)
``sine_cosine`` 2.5 sin(2πu) cos(πz)
``product``     z + z · second
``ridge_pair``  sin(z) + 0.5 second²
=============== ==========================
"""


def noise(key: Array, n: int, kind: str = "normal", autocorrelation: float = 0.0) -> Float[Array, " n"]:
    r"""Draw errors with mean 0 and variance 1, from a stationary Gaussian AR(1) series.

    .. math:: Z_i = \rho Z_{i-1} + \sqrt{1 - \rho^2} \, \xi_i, \qquad \xi_i \sim N(0, 1)

    Parameters
    ----------
    key : jax.Array
        A random key.
    n : int
        The number of errors.
    kind : {"normal", "skewed", "logistic", "gumbel"}, default "normal"
        The series itself, or its quantiles in another law. "skewed" is exponential less 1. Under "logistic" the sign
        of the response follows a logistic model, and under "gumbel" its hazards are proportional.
    autocorrelation : float, default 0
        The coefficient :math:`\rho`, strictly between −1 and 1.

    Returns
    -------
    jax.Array of shape (n,)
        The errors.
    """
    _checks.one_of("noise", kind, NOISES)
    if not abs(autocorrelation) < 1:
        raise ValueError(f"autocorrelation={autocorrelation} is explosive: it must lie between −1 and 1.")
    values = jax.random.normal(key, (n,))
    if autocorrelation:

        def advance(previous: Array, shock: Array) -> tuple[Array, Array]:
            return autocorrelation * previous + (1 - autocorrelation**2) ** 0.5 * shock, previous

        values = lax.scan(advance, values[0], jnp.roll(values, -1))[1]
    return _FROM_NORMAL[kind](values)


def noise_nodes(kind: str) -> np.ndarray:
    """Equally likely values of the noise, for integrals over it."""
    levels = (np.arange(_QUADRATURE_NODES) + 0.5) / _QUADRATURE_NODES
    with jax.ensure_compile_time_eval():
        nodes = np.asarray(_FROM_NORMAL[kind](jnp.asarray(ndtri(levels))))
    return nodes - nodes.mean()


def censor(
    key: Array, y: Float[Array, " n"], rate: Array | float, start: Array | float = 0.0, end: Array | float = jnp.inf
) -> tuple[Float[Array, " n"], Bool[Array, " n"]]:
    r"""Censor lifetimes on the right, at :math:`C = \min(\text{start} + E / \text{rate}, \text{end})`.

    E is a standard exponential wait, drawn for each row.

    Parameters
    ----------
    key : jax.Array
        A random key.
    y : array of shape (n,)
        The lifetimes Y.
    rate : float or array of shape (n,)
        The rate of censoring. At 0, only ``end`` censors.
    start : float, default 0
        When censoring can begin.
    end : float, default infinity
        When follow-up ends.

    Returns
    -------
    times : jax.Array of shape (n,)
        :math:`\min(Y, C)`.
    event : bool jax.Array of shape (n,)
        Whether :math:`Y \le C`.
    """
    limit = jnp.minimum(start + jax.random.exponential(key, y.shape, y.dtype) / rate, end)
    return jnp.minimum(y, limit), y <= limit


def rate_for_share(
    y: Float[Array, " n"], share: float, start: Array | float = 0.0, relative: Array | float = 1.0
) -> Array:
    r"""Find the rate :math:`\lambda` at which ``censor`` cuts a given share of these lifetimes, on average.

    .. math:: \frac{1}{n} \sum_i \left[1 - e^{-\lambda r_i \max(y_i - \text{start}, 0)}\right] = \text{share}

    Parameters
    ----------
    y : array of shape (n,)
        The lifetimes.
    share : float
        The share to censor.
    start : float, default 0
        When censoring can begin.
    relative : float or array of shape (n,), default 1
        Each row's rate as a multiple :math:`r_i` of :math:`\lambda`.

    Returns
    -------
    jax.Array of shape ()
        The rate, or NaN if too few lifetimes pass ``start``.
    """
    exposure = jnp.maximum(y - start, 0) * relative

    def halve(_: int, bounds: Array) -> Array:
        too_many = -jnp.expm1(-jnp.exp(bounds.mean()) * exposure).mean() > share
        return bounds.at[too_many.astype(int)].set(bounds.mean())

    rate = jnp.exp(lax.fori_loop(0, 60, halve, jnp.array([-40.0, 40.0])).mean())
    return jnp.where((exposure > 0).mean() > share, rate, jnp.nan)
