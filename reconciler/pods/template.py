"""What a pod template asks for."""

import math
import re

import msgspec

from reconciler.model.objects import Slim

# The largest value of an SQL integer column.
LARGEST_INTEGER = 2**31 - 1

_QUANTITY = re.compile(r"\+?(\d{1,18}(?:\.\d{0,18})?)(?:[eE](\d{1,2})|(m|k|Ki|))", re.ASCII)
_SUFFIXES = {"m": 0.001, "k": 1000, "Ki": 1024}

Quantities = dict[str, str | float]


class Resources(Slim):
    limits: Quantities | None = None
    requests: Quantities | None = None

    def __post_init__(self) -> None:
        asked = {**(self.requests or {}), **(self.limits or {})}
        self.limits = {name: amount for name, amount in asked.items() if _is_gpu(name)} or None
        self.requests = None


class ContainerTemplate(Slim):
    name: str = ""
    image: str = ""
    restart_policy: str = ""
    resources: Resources | None = None

    @property
    def gpus(self) -> int:
        limits = self.resources and self.resources.limits
        return sum(map(_count, limits.values())) if limits else 0


class TemplateSpec(Slim):
    containers: tuple[ContainerTemplate, ...] = ()
    init_containers: tuple[ContainerTemplate, ...] = ()
    restart_policy: str = ""

    @property
    def gpus(self) -> int:
        """As the scheduler counts: sidecars add up with the rest, init containers take turns."""
        sidecars = peak = 0
        for container in self.init_containers:
            peak = max(peak, sidecars + container.gpus)
            sidecars += container.gpus if container.restart_policy == "Always" else 0
        return min(LARGEST_INTEGER, max(peak, sidecars + sum(c.gpus for c in self.containers)))

    def image_of(self, name: str | None) -> str:
        """Return the image of the container with this name, else of the first."""
        for container in self.containers:
            if container.name == name:
                return container.image
        return self.containers[0].image if self.containers else ""


class PodTemplate(Slim):
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)


def _is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or resource.startswith(("nvidia.com/mig-", "nvidia.com/gpu."))


def _count(quantity: str | float) -> int:
    found = _QUANTITY.fullmatch(str(quantity))
    if not found:
        return 0
    return math.ceil(float(found[1]) * 10.0 ** int(found[2] or 0) * _SUFFIXES.get(found[3], 1))
