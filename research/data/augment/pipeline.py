"""The order of augmentations: crops, flip, policy, normalisation, erasing, then mixing."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from research.data.augment import geometry, policies
from research.data.augment.config import AugmentConfig
from research.data.normalization import Normalization

_RESIZED_CROP, _CROP, _FLIP, _POLICY, _ERASING, _MIXING = range(6)


def augment(
    config: AugmentConfig,
    normalization: Normalization,
    keys: PRNGKeyArray,
    inputs: Array,
    targets: Float[Array, "batch outputs"],
    cropped: bool = False,
) -> tuple[Float[Array, "batch ..."], Float[Array, "batch outputs"]]:
    """A batch as the model takes it. `cropped` images have had their resized crop already."""

    def alone(key: PRNGKeyArray, image: Array) -> Array:
        image = image.astype(jnp.float32)
        if config.resized_crop is not None and not cropped:
            box = crop_box(key, jnp.array(image.shape[:2]), image.shape, config.resized_crop)
            image = geometry.resized_crop(image, box)
            image = jnp.clip(jnp.round(image), 0, 255) if inputs.dtype == jnp.uint8 else image
        if config.crop:
            image = geometry.shifted(jax.random.fold_in(key, _CROP), image, config.crop)
        if config.flip:
            mirror = jax.random.bernoulli(jax.random.fold_in(key, _FLIP))
            image = jnp.where(mirror, image[:, ::-1], image)
        policy_key = jax.random.fold_in(key, _POLICY)
        if config.policy == "randaugment":
            image = policies.randaugment(policy_key, image, config.operations, config.magnitude)
        elif config.policy == "trivialaugment":
            image = policies.trivialaugment(policy_key, image)
        image = normalization.on_device(image)
        if config.erasing:
            image = _erased(jax.random.fold_in(key, _ERASING), image, config.erasing)
        return image

    batch = jax.vmap(alone)(keys, inputs), targets
    if not (config.mixup or config.cutmix):
        return batch
    partners = jax.tree.map(lambda column: jnp.roll(column, 1, axis=0), batch)
    return jax.vmap(lambda *parts: _mixed(config, *parts))(keys, batch, partners)


def crop_box(
    key: PRNGKeyArray, size: Float[ArrayLike, "2"], shape: tuple[int, ...], least_area: float
) -> Float[Array, "4"]:
    """An example's random resized crop, from an original of this size to this shape."""
    key = jax.random.fold_in(key, _RESIZED_CROP)
    return geometry.random_box(key, size, (least_area, 1), aspect=shape[1] / shape[0])


def _erased(key: PRNGKeyArray, image: Array, chance: float) -> Array:
    """Zhong et al., Random Erasing Data Augmentation, 2020."""
    whether, where, what = jax.random.split(key, 3)
    box = geometry.random_box(where, jnp.array(image.shape[:2]), (0.02, 1 / 3), stretch=1 / 0.3)
    erase = jax.random.bernoulli(whether, chance) & geometry.inside(box, *image.shape[:2])
    return jnp.where(erase, jax.random.normal(what, image.shape), image)


def _mixed(
    config: AugmentConfig, key: PRNGKeyArray, own: tuple[Array, Array], other: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Mixup (Zhang et al., 2018) or CutMix (Yun et al., 2019); with both on, either by a coin."""
    coin, amount, place = jax.random.split(jax.random.fold_in(key, _MIXING), 3)
    cut = jax.random.bernoulli(
        coin, 0.5 if config.mixup and config.cutmix else 1.0 * bool(config.cutmix)
    )
    alpha = jnp.where(cut, config.cutmix, config.mixup)
    taken = jax.random.beta(amount, alpha, alpha)
    if config.cutmix:
        centre, half = jax.random.uniform(place, (2,)), jnp.sqrt(taken) / 2
        box = jnp.concatenate([centre - half, centre + half])
        taken = jnp.where(cut, geometry.inside(box, *own[0].shape[:2]), taken)
    # The target follows the pixels that were really taken, after the box is cut to the image.
    share = taken.mean()
    return (1 - taken) * own[0] + taken * other[0], (1 - share) * own[1] + share * other[1]
