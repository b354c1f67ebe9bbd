"""Small catalogs, written the way that tests want to read them."""

import io
import json

import yaml

from reconciler.operators.catalogs.model import LoadedCatalog
from reconciler.operators.catalogs.parsing import read_stream


def image(package, version):
    return f"registry.example.com/{package}:v{version}"


def gvk(kind, group="example.com", required=False):
    value = {"group": group, "version": "v1", "kind": kind}
    return {"type": "olm.gvk.required" if required else "olm.gvk", "value": value}


def needs(package, versions):
    value = {"packageName": package, "versionRange": versions}
    return {"type": "olm.package.required", "value": value}


def chain(*versions):
    """Return a channel in which each version replaces the one before."""
    earlier = dict(zip(versions[1:], versions, strict=False))
    return {v: {"replaces": earlier[v]} if v in earlier else {} for v in versions}


def package(name, *versions, properties=None, deprecated=(), **channels):
    """Return a package's documents. The first channel is the default; edges name versions."""
    channels = channels or {"stable": chain(*versions)}
    documents = [{"schema": "olm.package", "name": name, "defaultChannel": next(iter(channels))}]
    for channel, edges in channels.items():
        entries = [{"name": f"{name}.v{v}", **_edges(name, edge)} for v, edge in edges.items()]
        documents.append(
            {"schema": "olm.channel", "package": name, "name": channel, "entries": entries}
        )
    for version in dict.fromkeys(v for edges in channels.values() for v in edges):
        release = {"type": "olm.package", "value": {"packageName": name, "version": version}}
        documents.append(
            {
                "schema": "olm.bundle",
                "package": name,
                "name": f"{name}.v{version}",
                "image": image(name, version),
                "properties": [release, *(properties or {}).get(version, ())],
            }
        )
    if deprecated:
        references = [{"schema": "olm.bundle", "name": f"{name}.v{v}"} for v in deprecated]
        entries = [{"reference": reference, "message": "it leaks"} for reference in references]
        documents.append({"schema": "olm.deprecations", "package": name, "entries": entries})
    return documents


def _edges(name, edge):
    named = dict(edge)
    if "replaces" in edge:
        named["replaces"] = f"{name}.v{edge['replaces']}"
    if "skips" in edge:
        named["skips"] = [f"{name}.v{version}" for version in edge["skips"]]
    return named


def as_json(*packages):
    return "".join(json.dumps(document) + "\n" for documents in packages for document in documents)


def as_yaml(*packages):
    return yaml.safe_dump_all([document for documents in packages for document in documents])


def source_of(*packages, name="main"):
    return LoadedCatalog(name, read_stream(io.BytesIO(as_json(*packages).encode()), name))


ALIAS_BOMB = "schema: olm.package\nname: bomb\na0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)
)
