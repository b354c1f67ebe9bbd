import uvloop


def pytest_asyncio_loop_factories():
    """The product's loop, since the order in which a loop reads sockets matters here."""
    return {"uvloop": uvloop.new_event_loop}
