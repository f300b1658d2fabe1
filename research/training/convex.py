"""Fitting the linear model to its optimum, on the whole batch.

Smooth objectives go to L-BFGS. With an L1 penalty it is FISTA (Beck and Teboulle, 2009), whose
proximal step gives exact zeros.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float

from research.base.devices import by_example, on_cpu, put, replicated
from research.data.normalization import Normalization
from research.data.split import Split
from research.models.param_utils import Tree
from research.training.conditioning import Conditioning, condition, is_logistic
from research.training.config import TrainConfig
from research.training.data_parallel import DataParallel, Totals, masked_totals
from research.training.metrics import Metrics
from research.training.objective import Objective
from research.training.optimizer import Hyperparams, soft_threshold
from research.training.trainer import CONVERGED, DIVERGED, RUNNING

# By whether it is on a CPU, where a part should stay in cache between its two products.
_VALUES_A_PART = {True: 2**16, False: 2**28}
# A part's gradient is as large as the weights, so it takes this many examples for each output too.
_LEAST_IN_A_PART, _LEAST_FOR_AN_OUTPUT = 64, 2
_MANY_WEIGHTS = 2**20  # Past these, L-BFGS remembers half as many steps.
_USUAL_LOSS = 0.1
# By whether it is FISTA: the steps without progress that show it has met the limit of float32.
_PATIENCE = {False: 20, True: 500}

# Conditioned weights, with the bias of centred inputs as a last row.
Point = Float[Array, "features_and_bias outputs"]


class Problem(NamedTuple):
    inputs: Array
    labels: Array
    mask: Array  # False for padding.
    conditioning: Conditioning
    hyperparams: Hyperparams


class ConvexState(NamedTuple):
    step: Array
    status: Array
    point: Point
    objective: Array
    residual: Array  # The worst breach of the optimality conditions.
    lowest: Array  # The least objective and residual so far.
    waited: Array  # Steps since either fell.
    solver: Tree


class _Momentum(NamedTuple):
    previous: Point
    age: Array  # Steps since the last restart.
    size: Array


@dataclasses.dataclass(frozen=True)
class _Solver:
    """All that is fixed when the iteration is compiled. Its methods are pure."""

    normalization: Normalization
    objective: Objective
    parallel: DataParallel
    tolerance: float
    sparse: bool

    def start(self, conditioning: Conditioning, params: Tree) -> ConvexState:
        point = conditioning.to_point(params)
        solver = _lbfgs_for(point).init(point)
        if self.sparse:
            solver = _Momentum(point, jnp.float32(0), jnp.float32(1))
        zero, lowest = jnp.float32(0), jnp.full(2, jnp.finfo(jnp.float32).max)
        return ConvexState(
            jnp.int32(0), jnp.int32(RUNNING), point, zero, zero, lowest, jnp.int32(0), solver
        )

    def many(self, state: ConvexState, problem: Problem, count: Array) -> ConvexState:
        last = state.step + count
        with jax.default_matmul_precision("highest"):
            end = jax.lax.while_loop(
                lambda state: (state.step < last) & (state.status == RUNNING),
                functools.partial(self._one, problem),
                state,
            )
        # A weakly typed scalar would have the next call compile again.
        return jax.tree.map(lambda leaf: jax.lax.convert_element_type(leaf, leaf.dtype), end)

    def _one(self, problem: Problem, state: ConvexState) -> ConvexState:
        iterate = self._fista if self.sparse else self._lbfgs
        point, objective, residual, solver = iterate(problem, state.point, state.solver)
        if is_logistic(self.objective):  # Where classes separate, every gradient is small.
            residual /= jnp.clip(objective / _USUAL_LOSS, 0.02, 1)
        now = jnp.stack([objective, residual])
        waited = jnp.where((now < state.lowest).any(), 0, state.waited + 1)
        resting = (residual <= self.tolerance) | (waited >= _PATIENCE[self.sparse])
        status = jnp.where(
            jnp.isfinite(objective), jnp.where(resting, CONVERGED, RUNNING), DIVERGED
        )
        lowest = jnp.minimum(now, state.lowest)
        return ConvexState(
            state.step + 1, status, point, objective, residual, lowest, waited, solver
        )

    def _smooth(self, problem: Problem, point: Point) -> tuple[Array, Point]:
        """The mean loss plus the L2 penalty, and its gradient."""

        def loss_fn(params: Tree, model_state: Tree, part: Tree) -> tuple[Totals, Tree]:
            (rows, bias), (inputs, labels, mask) = params, part
            centred = self.normalization.on_device(inputs).reshape(len(inputs), -1) - centre
            per_example = self.objective.loss_and_metrics(
                centred @ rows.T + bias, self.objective.targets(labels)
            )
            return masked_totals({"loss": per_example["loss"]}, mask), model_state

        conditioning, l2 = problem.conditioning, problem.hyperparams.l2
        centre, kernel = conditioning.centre, conditioning.to_kernel(point[:-1])
        # With a row for each output, the gradient needs no transposed copy of the inputs.
        grads, totals, _ = self.parallel.gradient(loss_fn, (kernel.T, point[-1]), {}, problem[:3])
        by_rows, by_bias = optax.tree.scale(1 / totals["count"], grads)
        value = totals["loss"] / totals["count"] + l2 / 2 * jnp.square(kernel).sum()
        return value, jnp.vstack([conditioning.to_point_gradient(by_rows.T + l2 * kernel), by_bias])

    def _lbfgs(
        self, problem: Problem, point: Point, state: Tree
    ) -> tuple[Point, Array, Array, Tree]:
        value_of = _with_known_gradient(functools.partial(self._smooth, problem))
        value, grad = optax.value_and_grad_from_state(value_of)(point, state=state)
        updates, state = _lbfgs_for(point).update(
            grad, state, point, value=value, grad=grad, value_fn=value_of
        )
        value, grad = (optax.tree.get(state, name) for name in ("value", "grad"))
        return point + updates, value, jnp.abs(grad).max(), state

    def _fista(
        self, problem: Problem, point: Point, state: _Momentum
    ) -> tuple[Point, Array, Array, Tree]:
        scale = problem.conditioning.scale * problem.conditioning.units
        penalties = problem.hyperparams.l1 * jnp.append(scale, 0)[:, None]
        ahead = point + state.age / (state.age + 3) * (point - state.previous)
        slope = self._smooth(problem, ahead)[1]

        def attempt(size: Array) -> tuple[Array, Point, Array, Point]:
            moved = soft_threshold(ahead - size * slope, size * penalties)
            return size, moved, *self._smooth(problem, moved)

        def too_far(tried: tuple[Array, Point, Array, Point]) -> Array:
            # By gradients, since differences of the objective are soon lost in rounding.
            size, moved, _, grad = tried
            return size * jnp.vdot(grad - slope, moved - ahead) > jnp.square(moved - ahead).sum()

        first = attempt(1.02 * state.size)
        size, moved, value, grad = jax.lax.while_loop(too_far, lambda t: attempt(t[0] / 2), first)
        overshot = jnp.vdot(ahead - moved, moved - point) > 0
        breach = jnp.where(
            moved == 0, soft_threshold(grad, penalties), grad + penalties * jnp.sign(moved)
        )
        state = _Momentum(point, jnp.where(overshot, 0, state.age + 1), size)
        return moved, value + (penalties * jnp.abs(moved)).sum(), jnp.abs(breach).max(), state


def _lbfgs_for(point: Point) -> optax.GradientTransformationExtraArgs:
    return optax.lbfgs(memory_size=20 if point.size <= _MANY_WEIGHTS else 10)


def _with_known_gradient(both: Callable[[Point], tuple[Array, Point]]) -> Callable[[Point], Array]:
    """Optax differentiates what it is given, but here one pass gives value and gradient."""
    value_of = jax.custom_vjp(lambda point: both(point)[0])
    value_of.defvjp(both, lambda grad, scale: (scale * grad,))
    return value_of


class ConvexTrainer:
    """`config.steps` or `config.epochs` is the most iterations that it may take."""

    def __init__(
        self,
        config: TrainConfig,
        normalization: Normalization,
        objective: Objective,
        train: Split,
        variables: Tree,
        mesh: Mesh,
    ) -> None:
        self.steps, self.mesh = config.total_steps(1), mesh
        self._first = variables["params"]["head"]
        hyperparams = Hyperparams.of(config.optimizer, 0, self.steps, len(train), objective.unit)
        sparse = config.optimizer.l1 > 0
        self.steps_between_logs, self.steps_between_validations = (50, 500) if sparse else (5, 40)
        conditioning = condition(
            train, normalization, objective, float(hyperparams.l2), diagonal=sparse
        )

        values = len(train) * math.prod(train.store.shape) / mesh.size
        num_microbatches = math.ceil(values / _VALUES_A_PART[on_cpu()])
        least = max(_LEAST_IN_A_PART, _LEAST_FOR_AN_OUTPUT * len(self._first["bias"]))
        num_microbatches = min(num_microbatches, math.ceil(len(train) / mesh.size / least))
        places = np.arange(len(train) + -len(train) % (num_microbatches * mesh.size))
        filled = train.take(places % len(train))
        columns = (
            normalization.on_host(filled.load()),
            objective.encode(filled.labels),
            places < len(train),
        )
        self._problem = Problem(
            *put(columns, by_example(mesh)),
            *put((conditioning, hyperparams), replicated(mesh)),
        )
        parallel = DataParallel(mesh, num_microbatches, independent=True)
        self._solver = _Solver(
            normalization, objective, parallel, config.optimizer.tolerance, sparse
        )

    def init_state(self) -> ConvexState:
        return _start(self._solver, self._problem.conditioning, self._first)

    def to_devices(self, state: ConvexState) -> ConvexState:
        return put(state, replicated(self.mesh))

    def train(self, state: ConvexState, count: int) -> ConvexState:
        state = jax.device_put(state, replicated(self.mesh))
        return _many(self._solver, state, self._problem, np.int32(count))

    def take_metrics(self, state: ConvexState) -> tuple[ConvexState, Metrics]:
        objective = float(state.objective) * self._solver.objective.unit**2
        return state, {"objective": objective, "residual": float(state.residual)}

    def variables(self, state: ConvexState) -> Tree:
        return {"params": {"head": _to_weights(self._problem.conditioning, state.point)}}


_start = jax.jit(_Solver.start, static_argnums=0)
_many = jax.jit(_Solver.many, static_argnums=0, donate_argnums=1)
_to_weights = jax.jit(Conditioning.to_weights)
