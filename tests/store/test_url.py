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
