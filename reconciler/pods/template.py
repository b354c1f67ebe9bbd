"""What a pod template asks for."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from reconciler.model import limits
from reconciler.model.objects import Slim
from reconciler.model.sanitizing import sanitized_name
from reconciler.model.usage import SLICES_A_GPU, Amounts

LARGEST_INTEGER = limits.LARGEST_INTEGER

_QUANTITY = re.compile(r"\+?(\d{1,18}(?:\.\d{0,18})?)(?:[eE](\d{1,2})|(m|k|Ki|))", re.ASCII)
# Nothing this long is a quantity.
_QUANTITY_CHARACTERS = 64
_MIG_SLICES = re.compile(r"nvidia\.com/mig-(?:(\d)c\.)?(\d)g\b", re.ASCII)
_SUFFIXES = {"m": 0.001, "k": 1000, "Ki": 1024}

Quantities = dict[str, str | float]


class Resources(Slim):
    limits: Quantities | None = None
    requests: Quantities | None = None

    def __post_init__(self) -> None:
        asked = {**(self.requests or {}), **(self.limits or {})}
        self.limits = {name: amount for name, amount in asked.items() if _is_gpu(name)} or None
        self.requests = None


class Named(Slim):
    name: str = ""


class Container(Slim):
    name: str = ""
    restart_policy: str = ""
    resources: Resources | None = None


class ContainerTemplate(Container):
    image: str = ""


class TemplateSpec(Slim):
    containers: tuple[ContainerTemplate, ...] = ()
    init_containers: tuple[ContainerTemplate, ...] = ()
    restart_policy: str = ""
    resource_claims: tuple[Named, ...] = ()
    # These two are worked out here. No object has fields of these names.
    gpus: int = msgspec.field(name="/gpus", default=0)
    slices: int = msgspec.field(name="/slices", default=0)

    def __post_init__(self) -> None:
        devices = devices_of(self.init_containers, self.containers)
        self.gpus = min(LARGEST_INTEGER, sum(count for _, count in devices))
        self.slices = sum(slices for _, slices in in_slices(devices))

    def image_of(self, name: str | None) -> str:
        """Return the image of the container with this name, else of the first."""
        for container in self.containers:
            if container.name == name:
                return container.image
        return self.containers[0].image if self.containers else ""


class PodTemplate(Slim):
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)


def devices_of(init: Iterable[Container], main: Iterable[Container]) -> tuple[tuple[str, int], ...]:
    """Count as the scheduler does: sidecars add up with the rest, init containers take turns."""
    lasting: dict[str, int] = {}
    peak: dict[str, int] = {}
    for containers in (init, main):
        for container in containers:
            asked = container.resources and container.resources.limits
            for name, quantity in asked.items() if asked else ():
                count = lasting.get(name, 0) + _count(str(quantity)[:_QUANTITY_CHARACTERS])
                peak[name] = max(peak.get(name, 0), count)
                if containers is main or container.restart_policy == "Always":
                    lasting[name] = count
    if not peak:
        return ()
    devices = sorted(item for item in peak.items() if item[1])[: limits.MOST_DEVICE_TYPES]
    return tuple((sanitized_name(name), count) for name, count in devices)


@lru_cache(maxsize=256)
def in_slices(devices: tuple[tuple[str, int], ...]) -> Amounts:
    """Thousands of pods ask for the same, so they share the result."""
    return tuple(
        (name, count * _slices_of(name))
        for name, count in devices
        if count <= limits.MOST_DEVICES_OF_A_POD
    )


def devices_in(amounts: Amounts) -> int:
    return sum(slices // max(1, _slices_of(name)) for name, slices in amounts)


def _slices_of(resource: str) -> int:
    mig = _MIG_SLICES.match(resource)
    return int(mig[1] or mig[2]) if mig else SLICES_A_GPU


def _is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or resource.startswith(("nvidia.com/mig-", "nvidia.com/gpu."))


@lru_cache(maxsize=256)
def _count(quantity: str) -> int:
    found = _QUANTITY.fullmatch(quantity)
    if not found:
        return 0
    return math.ceil(float(found[1]) * 10.0 ** int(found[2] or 0) * _SUFFIXES.get(found[3], 1))
