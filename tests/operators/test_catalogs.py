import gzip
import json
import os
import tracemalloc

import pytest

from reconciler.operators.catalogs.files import catalog_files, fingerprint
from reconciler.operators.catalogs.loader import load
from reconciler.operators.catalogs.model import CatalogError
from reconciler.operators.catalogs.parsing import read_path
from reconciler.util import documents
from tests.operators.catalogs import ALIAS_BOMB, as_json, as_yaml, gvk, needs, package

DB = package("db", "1.0.0", "1.1.0", properties={"1.1.0": [gvk("Table"), needs("disk", "1.x")]})
WEB = package("web", "1.0.0")


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


@pytest.mark.parametrize(
    "files",
    [
        {"catalog.json": as_yaml(DB)},
        {"catalog": json.dumps(DB, indent=2)},
        {"catalog": "".join(json.dumps(document, indent=2) for document in reversed(DB))},
        {"catalog": as_yaml(DB).replace("\n", "\r\n").encode("utf-16")},
        {"a/head": as_yaml(DB[:2]), "b/c/bundles": as_json(DB[2:]), ".gitkeep": ""},
        {"catalog": as_json(DB, [{"schema": "example.com/other"}]), "copy": as_yaml(DB)},
    ],
)
def test_every_layout_reads_the_same(tmp_path, files):
    plain = read_path(write(tmp_path / "plain", {"catalog": as_json(DB)})).packages["db"]
    catalog = read_path(write(tmp_path / "other", files))
    found = catalog.packages["db"]
    assert (found.bundles, found.channels, catalog.problems) == (plain.bundles, plain.channels, [])
    assert str(found.bundles["db.v1.1.0"].required_packages[0]) == "package disk 1.x"


LAYOUTS = {
    "JSON lines": as_json(DB, WEB),
    "indented JSON": "\r\n".join(json.dumps(document, indent=1) for document in DB + WEB),
    "a list": json.dumps(DB + WEB, indent=0),
    "YAML": as_yaml(DB, WEB, [{"schema": "note", "text": "a\n---\nb}\n{c"}]),
    "UTF-8 with a mark": "\ufeff" + as_json(DB, WEB).replace("example", "\U0001f680"),
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
async def test_a_download_reads_like_a_file(tmp_path, text):
    path = write(tmp_path, {"c": text}) / "c"
    assert await load(str(path), gzip.compress(text.encode())) == read_path(path)


@pytest.mark.parametrize("render", [as_json, as_yaml])
def test_a_large_file_is_not_held_at_once(tmp_path, render):
    text = render([{"schema": "note", "text": "x" * 20_000}]) * 500 + render(DB)
    write(tmp_path, {"c": text})
    tracemalloc.start()
    try:
        assert "db" in read_path(tmp_path).packages
        assert tracemalloc.get_traced_memory()[1] < len(text) / 3
    finally:
        tracemalloc.stop()


def test_a_channel_that_looks_like_a_number_keeps_its_name(tmp_path):
    text = as_yaml(DB).replace("stable", "4.10")
    assert list(read_path(write(tmp_path, {"c": text})).packages["db"].channels) == ["4.10"]


@pytest.mark.parametrize(
    ("ignores", "expected"),
    [
        ({".indexignore": "*.md\nobjects/\n"}, "a/c.yaml"),
        ({".indexignore": "*.md\n", "a/.indexignore": "!*.md\n/objects\n"}, "a/c.yaml a/notes.md"),
        ({".indexignore": "**/*\n!*.yaml\n**/objects/*.yaml\n"}, "a/c.yaml"),
    ],
)
def test_indexignore(tmp_path, ignores, expected):
    names = ["README.md", "a/c.yaml", "a/notes.md", "a/objects/o.yaml", ".git/HEAD"]
    files = catalog_files(write(tmp_path, dict.fromkeys(names, "") | ignores))
    assert [str(file.relative_to(tmp_path)) for file in files] == expected.split()


def test_a_config_map_is_read_once_and_its_swap_is_noticed(tmp_path):
    write(tmp_path, {"..1/db.json": as_json(DB), "..2/db.json": as_json(WEB)})
    (tmp_path / "..data").symlink_to("..1")
    (tmp_path / "db.json").symlink_to("..data/db.json")
    (tmp_path / "loop").symlink_to(".")
    os.mkfifo(tmp_path / "pipe")
    assert catalog_files(tmp_path) == [tmp_path / "db.json"]
    before = fingerprint(tmp_path)
    assert fingerprint(tmp_path) == before
    (tmp_path / "..data").unlink()
    (tmp_path / "..data").symlink_to("..2")
    assert fingerprint(tmp_path) != before
    assert list(read_path(tmp_path).packages) == ["web"]


BAD = {
    "cut-off JSON": (as_json(DB)[:-30], "cut off"),
    "cut-off YAML": (as_yaml(DB)[:-30], "not valid YAML"),
    "cut off between lines": (as_yaml(DB).removesuffix("schema: olm.bundle\n"), "or cut off"),
    "cut off between documents": (as_yaml(DB[:-1]), "lists db.v1.1.0, which is missing"),
    "prose": ("Read me first.\n", "not a catalog"),
    "a manifest": ("apiVersion: v1\nkind: Pod\n", "not a catalog"),
    "binary": (b"\x1f\x8b\x08\xff\xfe", "not valid UTF-8"),
    "an alias bomb": (ALIAS_BOMB, "aliases expand past the limit"),
    "too deep": ("[" * 5000 + "]" * 5000, "nested deeper"),
    "too large": (as_json(DB) + " " * 2**20, "larger than the limit of 1 MiB"),
    "a bad version": (as_json(DB).replace('"1.1.0"', '"one"'), "'one' is not a version"),
    "a bad range": (as_json(DB).replace("1.x", "any"), "'any' is not a version or a range"),
    "a wrong type": (as_json(DB).replace('"db.v1.0.0"}]', "[]}]"), "Expected `str`"),
    "twice": (as_json(DB, [DB[-1] | {"image": "other"}]), "defined twice"),
}


@pytest.mark.parametrize(("text", "words"), BAD.values(), ids=BAD)
def test_a_bad_file_is_named_and_what_it_held_stays(tmp_path, monkeypatch, text, words):
    monkeypatch.setattr(documents, "MAX_BYTES", 2**20)
    before = read_path(write(tmp_path, {"db": as_json(DB), "web": as_json(WEB)}))
    newer_web = as_json(package("web", "2.0.0"))
    after = read_path(write(tmp_path, {"db": text, "web": newer_web}))
    [problem] = after.problems
    assert problem.startswith(str(tmp_path / "db"))
    assert words in problem
    assert list(after.packages) == ["web"]
    merged = after.over(before)
    assert merged.packages == {"db": before.packages["db"], "web": after.packages["web"]}
    assert after.over(merged) == merged


def test_an_emptied_file_keeps_its_packages_and_a_removed_one_does_not(tmp_path):
    before = read_path(write(tmp_path, {"db": as_json(DB), "web": as_json(WEB)}))
    assert "db" in read_path(write(tmp_path, {"db": ""})).over(before).packages
    (tmp_path / "db").unlink()
    assert "db" not in read_path(tmp_path).over(before).packages


def test_a_source_without_packages_is_an_error(tmp_path):
    with pytest.raises(CatalogError, match="holds no packages"):
        read_path(tmp_path)
    with pytest.raises(CatalogError, match="absent: No such file"):
        read_path(tmp_path / "absent")
