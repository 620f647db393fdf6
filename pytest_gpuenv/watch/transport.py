"""A recording as plain data, so that another process can judge it, even after a crash."""

from typing import Any, Dict, List, Optional

from ..findings.finding import Location
from .losses import Loss, LossHistory
from .recording import Recording

# By the part of a recording that has them, where "" is the recording itself.
_PLAIN_FIELDS = {
    "": (
        "optimizer_steps",
        "steps_uncounted",
        "skipped_steps",
        "gradients_seen",
        "why_idle",
        "saved",
        "rank",
        "unwatched",
    ),
    "weights": ("changed", "not_finite"),
    "timing": ("first_step_at", "seconds", "timed_steps", "input_seconds"),
}


def pack(recording: Recording) -> Dict[str, Any]:
    """Reads no tensor, and copies what may grow, so that any thread may call it."""
    locations = recording.operation_locations
    return {
        "plain": {
            part: {name: getattr(getattr(recording, part, recording), name) for name in names}
            for part, names in _PLAIN_FIELDS.items()
        },
        "step_location": recording.step_location,
        "losses": [_pack_losses(recording.seen_losses), _pack_losses(recording.epoch_losses)],
        "weight_devices": dict(recording.weights.devices),
        "operations": [[*key, n, locations[key]] for key, n in dict(recording.operations).items()],
    }


def unpack(data: Dict[str, Any]) -> Recording:
    recording = Recording({})
    for part, fields in data["plain"].items():
        vars(getattr(recording, part, recording)).update(fields)
    recording.step_location = _location(data["step_location"])
    recording.seen_losses, recording.epoch_losses = map(_unpack_losses, data["losses"])
    recording.weights.devices.update(data["weight_devices"])
    for device, name, count, location in data["operations"]:
        recording.operations[device, name] = count
        recording.operation_locations[device, name] = _location(location)
    return recording


def _pack_losses(losses: LossHistory) -> List[Any]:
    diverged = [losses.not_finite, losses.before_not_finite]
    return [losses.count, list(losses.first), list(losses.last), diverged]


def _unpack_losses(data: List[Any]) -> LossHistory:
    losses = LossHistory()
    losses.count, first, last, diverged = data
    losses.first.extend(map(_loss, first))
    losses.last.extend(map(_loss, last))
    losses.not_finite, losses.before_not_finite = (loss and _loss(loss) for loss in diverged)
    return losses


def _loss(data: List[Any]) -> Loss:
    value, step, location = data
    return Loss(value, step, _location(location))


def _location(data: Optional[List[Any]]) -> Optional[Location]:
    return Location(*data) if data else None
