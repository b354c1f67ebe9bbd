import functools
import json
from importlib.resources import files

import pytest
from click.testing import CliRunner

from reconciler.cli.resolve import resolve
from reconciler.operators.catalogs import loader
from tests.operators.catalogs import ALIAS_BOMB, as_json, image, package
from tests.support.process import cli
from tests.support.upstream import upstream

DEMO = str(files("reconciler.sandbox") / "catalog")


def answer(*arguments):
    result = CliRunner().invoke(
        resolve, [*map(str, arguments), "-o", "json"], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_json_lists_requirements_without_checking_them():
    assert answer("model-serving", "--catalog", DEMO) == {
        "package": "model-serving",
        "channel": "stable",
        "version": "0.4.0",
        "bundle": "model-serving.v0.4.0",
        "image": image("model-serving-bundle", "0.4.0"),
        "requires": [{"packageName": "model-registry", "versionRange": ">=1.1.0"}],
        "path": ["0.4.0"],
        "catalog": DEMO,
        "notes": [],
    }


def test_installed_gives_the_next_step_and_shows_the_whole_path():
    result = cli("resolve", "model-registry", "--catalog", DEMO, "--installed", "v1.0.0")
    assert "version:  1.1.0\n" in result.stdout
    assert "path:     1.0.0 -> 1.1.0 -> 1.2.0\n" in result.stdout


def test_a_url(serve):
    assert (
        answer("db", "--catalog", serve(as_json(package("db", "1.0.0"))).url)["version"] == "1.0.0"
    )


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["model-registy", "--catalog", DEMO], 1, "did you mean model-registry?"),
        (["registry", "--catalog", DEMO, "--installed", "1.0.0"], 1, "mean model-registry?"),
        (["db", "--catalog", "{}/bomb"], 1, "/bomb, line 20: its aliases expand past the limit"),
        (["db", "--catalog", "http://me:se/cret@127.0.0.1/"], 1, "percent-encoded"),
        (["db", "--catalog", DEMO, "--installed", "1.2"], 2, "'1.2' is not a version like 1.2.3"),
    ],
)
@pytest.mark.slow
def test_a_failure_is_one_line(tmp_path, arguments, code, words):
    (tmp_path / "bomb").write_text(ALIAS_BOMB)
    result = cli("resolve", *(argument.format(tmp_path) for argument in arguments))
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (code, "")
    assert words in line
    assert "cret" not in line


def test_catalog_text_cannot_drive_the_terminal_and_a_bad_neighbour_is_a_warning(tmp_path):
    (tmp_path / "db").write_text(as_json(package("db", "1.0.0")).replace("registry", "\\u001b[2J"))
    (tmp_path / "README").write_text("Hello")
    result = CliRunner().invoke(resolve, ["db", "--catalog", str(tmp_path)], color=True)
    assert "image:    \\x1b[2J" in result.stdout
    assert result.stderr.startswith(f"warning: skipped {tmp_path}/README, line 1: not a catalog")


@pytest.mark.slow
def test_every_real_package(monkeypatch):
    root = upstream("catalog")
    monkeypatch.setattr(loader, "read_path", functools.cache(loader.read_path))
    answers = {folder.name: answer(folder.name, "--catalog", root) for folder in root.iterdir()}
    assert len(answers) == 29
    assert all(found["image"] and not found["notes"] for found in answers.values())
    sail = answers["sailoperator"]
    assert (sail["channel"], "-" in sail["version"]) == ("stable", False)
    needed = answers["rabbitmq-messaging-topology-operator"]["requires"][0]
    assert needed["packageName"] == "rabbitmq-cluster-operator"
