"""Short logs of ranks, as the kubelet gives them with their times."""

from tests.support.objects import stamp

STEPS = "step 1 loss 2.3\nstep 2 loss 2.1"


def traceback(error):
    return f'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n{error}'


def log(*texts, seconds=0):
    return "".join(f"{stamp(seconds)} {line}\n" for line in "\n".join((STEPS, *texts)).split("\n"))


def own_error(error="IndexError: Target 17 is out of bounds.", seconds=0):
    return log(traceback(error), seconds=seconds)


def complaint(ip="10.9.9.9", seconds=0):
    words = f"[gloo/transport/tcp/pair.cc:534] Connection closed by peer [{ip}]:4711"
    return own_error(f"RuntimeError: {words}", seconds)
