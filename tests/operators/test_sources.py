import asyncio
import gc
import gzip
import os
import ssl
import sys
import time
import tracemalloc
from contextlib import asynccontextmanager

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from reconciler.operators.catalogs import download, loader, sources
from reconciler.operators.catalogs.download import Download, public_name
from reconciler.operators.catalogs.model import CatalogError
from reconciler.operators.catalogs.sources import CatalogSet
from reconciler.operators.model import ClusterCatalog
from reconciler.settings import Settings
from reconciler.telemetry.metrics import Metrics
from reconciler.util import documents
from reconciler.util.decoding import convert
from tests.operators.catalogs import ALIAS_BOMB, as_json, package
from tests.support.upstream import upstream

DB = as_json(package("db", "1.0.0"))


@asynccontextmanager
async def running(*catalogs):
    """Yield a CatalogSet, and a function that waits for its first source to change."""
    changed, metrics = asyncio.Event(), Metrics()
    catalog_set = CatalogSet(Settings(catalogs=tuple(map(str, catalogs))), metrics, changed.set)
    catalog_set.metrics = metrics

    async def change():
        changed.clear()
        await asyncio.wait_for(changed.wait(), 60)
        return catalog_set.sources[0]

    task = asyncio.create_task(catalog_set.run())
    try:
        yield catalog_set, change
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_a_file_that_breaks_keeps_its_content_until_it_is_mended(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PATH_POLL_SECONDS", 0.02)
    file = tmp_path / "catalog"
    file.write_text(DB)
    async with running(file) as (catalog_set, change):
        good = (await change()).catalog
        file.write_text(ALIAS_BOMB)
        source = await change()
        assert source.catalog is good
        assert source.problem.startswith(f"{file}, line")
        assert f'catalog_up{{source="{file}"}} 0.0' in catalog_set.metrics.render().decode()
        file.write_text(as_json(package("web", "1.0.0")))
        source = await change()
        assert (list(source.catalog.packages), source.problem) == (["web"], "")
        assert f'catalog_up{{source="{file}"}} 1.0' in catalog_set.metrics.render().decode()


FAULTS = {
    "no answer for 0.3 s": lambda request: request.server.closing.wait(),
    "answers with HTML": lambda request: request.answer(200, b"\n<!DOCTYPE html><p>Sign in"),
    "answers HTTP 503": lambda request: request.answer(503, b"later"),
    "answer is cut off": lambda request: request.answer(200, b"{}", **{"Content-Length": "99"}),
    "larger than the limit of 1 MiB": lambda request: request.answer(
        200, gzip.compress(b" " * 2**21), **{"Content-Encoding": "gzip"}
    ),
    "request failed": lambda request: request.answer(302, b"", Location=request.path),
}


async def test_a_url_that_breaks_keeps_its_content_and_its_secrets(serve, monkeypatch, capsys):
    monkeypatch.setattr(sources, "URL_POLL_SECONDS", 0.02)
    monkeypatch.setattr(sources, "RETRY", sources.Backoff(0.02, 0.02))
    server = serve(DB)
    url = server.url.replace("//", "//me:secret@") + "/all?token=secret"
    async with running(url) as (catalog_set, change):
        good = (await change()).catalog
        assert server.requests[0][1]["Authorization"].startswith("Basic ")
        monkeypatch.setattr(download, "SILENCE_SECONDS", 0.3)
        monkeypatch.setattr(documents, "MAX_BYTES", 2**20)
        for words, server.misbehave in FAULTS.items():
            while words not in (source := await change()).problem:
                pass
            assert source.catalog is good
            assert source.problem.startswith(f"{server.url}/all: ")
            assert "secret" not in source.problem + catalog_set.metrics.render().decode()
    assert "secret" not in "".join(capsys.readouterr())


async def test_https_needs_the_private_ca_and_unchanged_content_is_not_sent_again(serve):
    server = serve(DB, tls=True)
    with pytest.raises(CatalogError, match="give its CA with --catalog-ca"):
        await Download(server.url, "c", None, asyncio.Lock()).fetch()
    trusting = Download(server.url, "c", server.ca, asyncio.Lock())
    assert list((await trusting.fetch()).packages) == ["db"]
    assert await trusting.fetch() is None
    assert await trusting.fetch() is None


def without_key_usage(authority):
    """Return a CA's certificate as older tools made it, with the same name and key."""
    modern = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    dates = modern.not_valid_before_utc, modern.not_valid_after_utc
    builder = x509.CertificateBuilder(modern.issuer, modern.subject, key.public_key(), 1, *dates)
    builder = builder.add_extension(x509.BasicConstraints(True, None), critical=False)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


async def test_an_old_style_ca_works_under_the_defaults_of_python_3_13(serve, monkeypatch):
    def strict_context(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    server = serve(DB, tls=True)
    server.ca.write_bytes(without_key_usage(server.authority))
    strict = strict_context(cafile=server.ca)
    with pytest.raises(ssl.SSLCertVerificationError):
        await asyncio.open_connection(*server.server_address, ssl=strict)
    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    catalog = await Download(server.url, "c", server.ca, asyncio.Lock()).fetch()
    assert list(catalog.packages) == ["db"]


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://me:secret@host:8443/all?key=secret#secret", "https://host:8443/all"),
        ("https://me:se/cr@et@host/all", "https://host/all"),
        ("https://me:sec#ret@host/all", "https://***"),
        ("https://host/all?key=sec@ret", "https://***"),
    ],
)
def test_public_name(url, name):
    assert public_name(url) == name


async def test_a_parser_past_its_deadline_is_ended(monkeypatch, tmp_path):
    monkeypatch.setattr(loader, "DEADLINE_SECONDS", 0.1)
    os.mkfifo(tmp_path / "slow")
    with pytest.raises(CatalogError, match=r"slow: not loaded within 0\.1 s"):
        await loader.load(str(tmp_path / "slow"))


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nX: y", b"HTTP/1.0 200 OK\r\n\r\n{"])
async def test_a_server_that_drips_holds_up_no_other_and_is_given_up(serve, monkeypatch, start):
    monkeypatch.setattr(download, "DEADLINE_SECONDS", 0.5)
    server, parser = serve(), asyncio.Lock()
    server.misbehave = lambda request: request.drip(start)
    async with parser, asyncio.timeout(20):  # it gets that far without the parser
        with pytest.raises(CatalogError, match=r"slow: not downloaded within 0\.5 s"):
            await Download(server.url, "slow", None, parser).fetch()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
async def test_a_file_name_that_is_not_utf_8_costs_nothing(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9")).write_text(DB)
    assert (await loader.load(str(tmp_path))).packages["db"].files == (f"{tmp_path}/caf\\xe9",)


def test_priority_then_flags_then_name():
    catalog_set = CatalogSet(Settings(catalogs=("z", "y")), Metrics(), lambda: None)
    for name, spec, serving in [
        ("b", {}, "True"),
        ("a", {}, "True"),
        ("low", {"priority": -1}, "True"),
        ("high", {"priority": 1}, "True"),
        ("off", {"availabilityMode": "Unavailable"}, "True"),
        ("unpacking", {}, "False"),
    ]:
        conditions = [{"type": "Serving", "status": serving}]
        status = {"conditions": conditions, "urls": {"base": "https://catalogd.invalid"}}
        catalog_set.follow(
            name, convert({"metadata": {}, "spec": spec, "status": status}, ClusterCatalog)
        )
    assert [source.name.split()[-1] for source in catalog_set.sources] == [
        "high",
        "z",
        "y",
        "a",
        "b",
        "unpacking",
        "low",
    ]


async def test_the_real_catalog_neither_stalls_the_loop_nor_stays_in_memory():
    """The stall is the loop's own CPU time, so that a busy machine doesn't count against it."""
    stalls = []

    async def tick():
        while True:
            began = time.thread_time()
            await asyncio.sleep(0.001)
            stalls.append(time.thread_time() - began)

    gc.collect()
    ticker = asyncio.create_task(tick())
    tracemalloc.start()
    try:
        async with running(upstream("catalog")) as (_, change):
            catalog = (await change()).catalog
            retained, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        ticker.cancel()
    print(f"longest stall {max(stalls) * 1000:.1f} ms, retained {retained / 2**20:.2f} MiB")
    assert (len(catalog.packages), catalog.problems) == (29, [])
    assert max(stalls) < 0.1
    assert retained < 10 * 2**20
