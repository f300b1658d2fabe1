"""Opening the records of earlier format versions. The stored files are never rewritten to do so.

Format 2 changed the defaults for resizing and splitting, and gave each change a config key. A
record of format 1 is read as if it had set those keys to the earlier behaviour. It `inherited`
them: a command that continues it, or adds runs to its study, takes them over.
"""

from collections.abc import Mapping
from typing import Any

# For each key that format 2 added: its default, and the value that does what format 1 did.
_ADDED_KEYS = {
    "data.resize": ("auto", "crop"),
    "data.value_range": (None, [0.0, 65535.0]),
    "data.near_copies": (True, False),
    "data.split_rules": (2, 1),
    "data.test_from": ("train", "train"),
    "ghost_batch_norm": (False, True),
    "min_steps": (200, None),  # The default of the shipped recipes that have one.
}
# The names in a training checkpoint that format 2 changed.
_RENAMED = {
    "stats": "model_state",
    "optimizer": "opt_state",
    "average": "ema_variables",
    "lines": "history",
}


def migrate_checkpoint(
    arrays: dict[str, Any], notes: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The content of a training checkpoint, under the current names."""

    def renamed(entries: dict[str, Any]) -> dict[str, Any]:
        return {_RENAMED.get(name, name): value for name, value in entries.items()}

    return arrays | {"state": renamed(arrays["state"])}, renamed(notes)


def migrate(record: dict[str, Any], cost: Mapping[str, Any]) -> dict[str, Any]:
    """The record in the current format. `cost` is the run's cost.json, if it has one."""
    if record["format_version"] > 1 or "data" not in (config := record["config"]):
        return record
    earlier = {key: value for key, (_, value) in _ADDED_KEYS.items()}
    if "accumulation" not in config:
        del earlier["ghost_batch_norm"], earlier["min_steps"]
    elif config["accumulation"] == 1:
        earlier["ghost_batch_norm"] = False
    for key, value in earlier.items():
        section, name = _locate(config, key)
        section[name] = value
    inherited = {key: value for key, value in earlier.items() if value != _ADDED_KEYS[key][0]}
    precision = {"precision": cost["precision"]} if "precision" in cost else {}
    return record | {"inherited": inherited} | precision


def identity(config: Mapping[str, Any], inherited: Mapping[str, Any]) -> dict[str, Any]:
    """What a folder's name is made from. Added keys count only where the user has set them.

    So a command finds the folder that it had in an earlier release.
    """
    config = {key: dict(v) if isinstance(v, Mapping) else v for key, v in config.items()}
    for key, (default, _) in _ADDED_KEYS.items():
        section, name = _locate(config, key)
        value = section.get(name, default)
        value = list(value) if isinstance(value, tuple) else value
        if value in (None, default, inherited.get(key)):
            section.pop(name, None)
    return config


def is_default(key: str, value: Any) -> bool:
    return bool(value == _ADDED_KEYS[key][0])


def _locate(config: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    section, _, name = key.rpartition(".")
    return config[section] if section else config, name
