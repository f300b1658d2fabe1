"""The linear model and the multi-layer perceptron, on flattened inputs."""

import functools
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
from jaxtyping import Array, Float

from research.base.config import option
from research.models.backbone import Backbone, Features
from research.models.layers.basic import Dense, Initializer, gelu

ActivationName = Literal["sigmoid", "tanh", "relu", "gelu"]
ACTIVATIONS: dict[ActivationName, Callable[[Array], Array]] = {
    "sigmoid": nn.sigmoid,
    "tanh": nn.tanh,
    "relu": nn.relu,
    "gelu": gelu,
}

InitializerName = Literal[
    "zeros", "constant", "small_normal", "large_normal", "xavier", "he", "lecun", "orthogonal"
]
INITIALIZERS: dict[InitializerName, Initializer] = {
    "zeros": nn.initializers.zeros,
    "constant": nn.initializers.constant(0.01),
    "small_normal": nn.initializers.normal(0.01),
    "large_normal": nn.initializers.normal(1.0),
    "xavier": nn.initializers.variance_scaling(1, "fan_avg", "normal"),
    "he": nn.initializers.variance_scaling(2, "fan_in", "normal"),
    "lecun": nn.initializers.variance_scaling(1, "fan_in", "normal"),
    "orthogonal": nn.initializers.orthogonal(),
}
_INITIALIZER_DOC = f"How weights start: {', '.join(INITIALIZERS)}. Biases start at 0."


class Linear(Backbone):
    """x W + b. The objective makes it linear, logistic or softmax regression."""

    initializer: InitializerName = option("zeros", _INITIALIZER_DOC)

    def encode(
        self, images: Float[Array, "batch ..."], train: bool = False, stages: bool = True
    ) -> Features:
        return Features(images.reshape(len(images), -1))

    @nn.nowrap
    def head_initializer(self) -> Initializer:
        return INITIALIZERS[self.initializer]


class MLP(Linear):
    initializer: InitializerName = option("he", _INITIALIZER_DOC)
    hidden: tuple[int, ...] = option((512, 256), "The width of each hidden layer.", ge=1)
    activation: ActivationName = option("relu", "sigmoid, tanh, relu or gelu.")
    dropout: float = option(0.0, "After each hidden layer.", ge=0, lt=1)

    @nn.compact
    def encode(
        self, images: Float[Array, "batch ..."], train: bool = False, stages: bool = True
    ) -> Features:
        x, layers = images.reshape(len(images), -1), []
        for number, width in enumerate(self.hidden):
            dense = Dense(width, kernel_init=INITIALIZERS[self.initializer], name=f"layer{number}")
            layers.append(ACTIVATIONS[self.activation](dense(x)))
            x = nn.Dropout(self.dropout, deterministic=not train)(layers[-1])
        return Features(x, tuple(layers))


SIZES = {"linear": functools.partial(Linear), "mlp": functools.partial(MLP)}
