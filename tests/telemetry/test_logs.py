"""What libraries log. Logging is set up once a process, so each case has one of its own."""

import json
import subprocess
import sys

PRELUDE = """
import asyncio, select, socket, ssl, sys, uvloop
from reconciler.telemetry.logs import configure_logs
configure_logs("debug", "json", sys.stdout)
"""
CANCELLED_AS_THE_SERVER_ANSWERS = """
async def main(address, port, ca):
    with socket.create_connection((address, int(port))) as sock:
        context = ssl.create_default_context(cafile=ca)
        connecting = asyncio.create_task(asyncio.get_running_loop().create_connection(
            asyncio.Protocol, sock=sock, ssl=context, server_hostname=address))
        await asyncio.sleep(0)  # the transport is made
        await asyncio.sleep(0)  # the client's hello is sent
        assert select.select([sock], [], [], 60)[0]
        connecting.cancel()
        await asyncio.wait([connecting])
"""
A_CALLBACK_FAILS = """
async def main():
    def fail():
        raise RuntimeError("the handler is closed")
    asyncio.get_running_loop().call_soon(fail)
    await asyncio.sleep(0)
"""


def logged(script, *arguments):
    program = f"{PRELUDE}{script}\nuvloop.run(main(*sys.argv[1:]))"
    output = subprocess.check_output([sys.executable, "-c", program, *map(str, arguments)])
    return [json.loads(line) for line in output.splitlines()]


def test_a_cancelled_handshake_is_no_fault(cluster):
    [line] = logged(CANCELLED_AS_THE_SERVER_ANSWERS, cluster.address, cluster.port, cluster.ca)
    assert (line["level"], line.get("exception")) == ("debug", None)


def test_other_faults_keep_their_traceback():
    [line] = logged(A_CALLBACK_FAILS)
    assert (line["level"], line["logger"]) == ("warning", "asyncio")
    assert line["exception"].endswith("RuntimeError: the handler is closed")
