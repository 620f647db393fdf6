"""Says what a run does not show, so that its pass is not taken for more than it is."""

from typing import Iterator, List

from .job import Job

_OF_THE_DEVICE = {
    "cpu": "anything on a GPU",
    "simulated": "a real GPU: its memory, driver, libraries and arithmetic",
}


def unchecked_on(device: str) -> List[str]:
    return [_OF_THE_DEVICE[device]] if device in _OF_THE_DEVICE else []


def unchecked_in(job: Job) -> Iterator[str]:
    if job.steps and not job.lead.losses.count and not job.lead.losses.not_finite:
        yield "the loss, which was not seen"
    if job.steps and not job.lead.weights.devices:
        yield "the weights, since no known optimizer stepped"
    for library in job.other_libraries:
        yield f"what {library} computes"
