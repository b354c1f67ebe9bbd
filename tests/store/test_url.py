import socket

import pytest

from reconciler.store.connection import Connection
from reconciler.store.url import parse_url
from reconciler.util.errors import ReconcilerError

PASSWORD = "p@ss:w/rd+%zz"


@pytest.fixture
def role(db):
    name = f"{db.value('SELECT current_database()')}_app"
    db.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    return name


@pytest.mark.parametrize(
    "form",
    [
        "postgres://{user}:{password}@{place}",
        " postgresql://{user}:p%40ss%3Aw%2Frd%2B%25zz@{place}?connect_timeout=9&keepalives=1\n",
        "postgresql+asyncpg://{user}:{password}@{place}?ssl=disable",
        "jdbc:postgresql://{place}?user={user}&password={password}&ApplicationName=x",
    ],
)
async def test_urls_as_people_paste_them(form, db, role):
    url = parse_url(form.format(user=role, password=PASSWORD, place=db.url.partition("@")[2]))
    async with Connection(url) as connection:
        assert await connection.value("SELECT current_user") == role
    assert "p@ss" not in repr(url) + url.place + url.redact(f"echo {PASSWORD}")


@pytest.mark.parametrize(
    "url",
    [
        "mysql://u:s3cret@h/d",
        "postgresql://u:s3cret/d",
        "host=h password=s3cret",
        "postgresql://h/d&password=s3cret",
        "jdbc:postgresql://h/d;password=s3cret",
    ],
)
def test_a_url_that_cannot_be_read_is_not_repeated(url):
    with pytest.raises(ReconcilerError, match="can't be read") as raised:
        parse_url(url)
    assert "s3cret" not in str(raised.value)


def test_no_part_of_an_unescaped_password_is_taken_for_the_host():
    assert parse_url("postgresql://u:Xy@k9Lm?q=Zt@h/db").place == "h/db"


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("postgresql://a:1,[::1]:2,c/d", [("a", 1), ("::1", 2), ("c", None)]),
        ("postgresql+asyncpg://u@/d?host=a:1&host=b:2", [("a", 1), ("b", 2)]),
        ("postgresql:///d?host=a,b&port=1,2", [("a", 1), ("b", 2)]),
        ("postgresql://a,b/d?port=7", [("a", 7), ("b", 7)]),
    ],
)
def test_several_hosts(url, hosts):
    assert parse_url(url).hosts == hosts


@pytest.mark.parametrize("form", ["{hosts}/{name}?", "/{name}?host={silent}&host={real}&"])
async def test_a_silent_host_is_passed_over_and_then_tried_last(form, db, postgres):
    login, _, rest = db.url.partition("@")
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        silent, real = (f"127.0.0.1:{port}" for port in (deaf.getsockname()[1], postgres.port))
        place = form.format(
            hosts=f"{silent},{real}", silent=silent, real=real, name=rest.partition("/")[2]
        )
        url = parse_url(f"{login}@{place}connect_timeout=1")
        async with Connection(url) as connection:
            assert await connection.value("SELECT 1") == 1
    assert url.hosts[0] == ("127.0.0.1", postgres.port)


@pytest.mark.parametrize(
    "setting",
    [
        *("channel_binding=require", "channelBinding=require", "gssencmode=require"),
        *("require_auth=scram-sha-256", "sslcrldir=/crls", "sslMode=require"),
        *("sslrootcert=system&sslmode=require", "PGCHANNELBINDING=require"),
    ],
)
def test_a_security_setting_that_cannot_be_honoured_is_an_error(setting, monkeypatch):
    name, _, value = setting.partition("=")
    if name.startswith("PG"):
        monkeypatch.setenv(name, value)
        setting = ""
    with pytest.raises(ReconcilerError, match=name):
        parse_url(f"postgresql://h/d?{setting}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[prod]\nchannel_binding=require", "security setting channel_binding"),
        ("[prod]\nsslmode=require", "rejected SSL upgrade"),
        ("[test]\nsslmode=require", "no database service 'prod'"),
        ("password=hunter2", "can't read"),
    ],
)
@pytest.mark.parametrize("by_variable", [False, True])
async def test_no_security_setting_of_a_service_is_dropped(
    text, cause, by_variable, postgres, tmp_path, monkeypatch
):
    (tmp_path / "services").write_text(text)
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    monkeypatch.setenv("PGSERVICE", "prod" * by_variable)
    with pytest.raises(ReconcilerError, match=cause) as raised:
        url = parse_url(postgres.url() + "?service=prod" * (not by_variable))
        async with Connection(url) as connection:
            await connection.value("SELECT 1")
    assert "hunter2" not in str(raised.value)


def test_a_security_setting_that_demands_nothing_is_only_ignored():
    url = parse_url("postgresql://h/d?channel_binding=prefer&gssencmode=disable&sslsni=1")
    assert url.ignored == ("channel_binding", "gssencmode", "sslsni")
