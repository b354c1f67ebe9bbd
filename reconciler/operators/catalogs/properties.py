"""Reads a bundle's version, APIs and requirements from the properties of its document."""

from collections.abc import Iterator
from typing import Any, TypeVar

from reconciler.operators.catalogs.model import Api, Bundle, BundleRequirement, Constraint
from reconciler.operators.catalogs.versions import VersionError, parse_range, parse_version
from reconciler.util.decoding import Frozen, UndecodableError, convert

T = TypeVar("T")


class _Property(Frozen, frozen=True):
    type: str
    value: Any = None


class _BundleDocument(Frozen, frozen=True):
    name: str
    image: str = ""
    properties: tuple[_Property, ...] = ()


class _Release(Frozen, frozen=True):
    version: str
    release: str | int = ""


class _Gvk(Frozen, frozen=True):
    version: str
    kind: str
    group: str = ""


class _Compound(Frozen, frozen=True):
    constraints: tuple[dict[str, Any], ...]


def read_bundle(document: Any) -> Bundle:
    bundle = convert(document, _BundleDocument)

    def values(kind: str, shape: type[T]) -> list[T]:
        try:
            return [convert(item.value, shape) for item in bundle.properties if item.type == kind]
        except UndecodableError as error:
            raise UndecodableError(f"property {kind}: {error}") from None

    releases = set(values("olm.package", _Release))
    if len(releases) != 1:
        raise VersionError("it needs exactly one olm.package property, which gives its version")
    release = releases.pop()
    parse_version(release.version)
    constraints = tuple(
        constraint
        for item in bundle.properties
        if item.type == "olm.constraint"
        for constraint in _constraints(item.value, "")
    )
    packages = [*map(_checked, values("olm.package.required", BundleRequirement))]
    packages += [each.package for each in constraints if each.package]
    apis = {*map(_api, values("olm.gvk.required", _Gvk))}
    apis |= {each.api for each in constraints if each.api}
    return Bundle(
        name=bundle.name,
        version=release.version.removeprefix("v"),
        image=bundle.image.strip(),
        media_type=next(iter(values("olm.bundle.mediatype", str)), ""),
        provides=tuple(sorted({*map(_api, values("olm.gvk", _Gvk))})),
        required_packages=tuple(dict.fromkeys(packages)),
        required_apis=tuple(sorted(apis)),
        release=str(release.release),
        constraints=constraints,
    )


def _constraints(value: Any, outer_message: str) -> Iterator[Constraint]:
    """Split an `olm.constraint` into parts that must all hold."""
    rules = dict(value) if isinstance(value, dict) else {}
    message = " ".join(str(rules.pop("failureMessage", outer_message)).split())
    if not rules:
        yield Constraint(message, unchecked="it has no rule")
    for kind, rule in rules.items():
        try:
            if kind == "package":
                yield Constraint(message, package=_checked(convert(rule, BundleRequirement)))
            elif kind == "gvk":
                yield Constraint(message, api=_api(convert(rule, _Gvk)))
            elif kind == "all":
                for part in convert(rule, _Compound).constraints:
                    yield from _constraints(part, message)
            else:
                yield Constraint(message, unchecked=f"`{kind}` rules are not supported")
        except (UndecodableError, VersionError) as error:
            yield Constraint(message, unchecked=f"its `{kind}` rule is malformed: {error}")


def _checked(requirement: BundleRequirement) -> BundleRequirement:
    parse_range(requirement.version_range)
    return requirement


def _api(gvk: _Gvk) -> Api:
    return Api(gvk.group, gvk.version, gvk.kind)
