"""Reads the dump of PyTorch's flight recorder, which lists a rank's latest collectives."""

import pickletools
import re
from typing import Any

import msgspec

_OPENING = re.compile(
    rb'\x80[\x02-\x05]|\s*\{\s*"(?:comm_lib_version|entries|nccl_comm_state|nccl_version|pg_config)"'
    rb'|\s*\{\s*"version": ?"\d\.\d+",\s*"(?:comm|entries|nccl|pg)'
)
_VALUES = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class Collective(msgspec.Struct, frozen=True):
    process_group: tuple[str, str] = ("0", "")
    collective_seq_id: int = 0
    profiling_name: str = ""
    input_sizes: list[list[int]] = []
    state: str = ""
    retired: bool = False
    is_p2p: bool = False
    frames: Any = None  # These are read only for the one collective that is quoted.

    @property
    def is_pending(self) -> bool:
        """Under gloo the state never changes, and only `retired` tells."""
        return self.state != "completed" and not self.retired

    @property
    def operation(self) -> str:
        return self.profiling_name.rpartition(":")[2]


class _Group(msgspec.Struct):
    ranks: str | list[int] = ""


class FlightRecord(msgspec.Struct):
    entries: list[Collective]
    pg_config: dict[str, _Group] = {}

    def members(self, group: str) -> set[int]:
        """Under gloo the configuration calls the first group "", and the entries call it "0"."""
        config = self.pg_config.get(group) or self.pg_config.get("" if group == "0" else group)
        return set(map(int, re.findall(r"\d{1,6}", str(config.ranks)))) if config else set()


def is_flight_record(head: bytes) -> bool:
    return _OPENING.match(head) is not None


def read_flight_record(data: bytes) -> FlightRecord:
    """Raise ValueError if it is none."""
    if not data.startswith(b"\x80"):
        return msgspec.json.decode(data, type=FlightRecord)
    try:
        return msgspec.convert(_plain_data(data), FlightRecord)
    except (LookupError, TypeError, AttributeError):
        raise ValueError("its pickle is damaged") from None


def _plain_data(pickled: bytes) -> Any:
    """Build the lists, dictionaries and values of a pickle, and refuse all else.

    `pickle.loads` runs code that the file names. Even with that switched off, a few bytes can make
    it take all memory.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(start: int) -> list[Any]:
        items = stack[start:]
        del stack[start:]
        return items

    for opcode, argument, _ in pickletools.genops(pickled):
        name = opcode.name
        if name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in _VALUES or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name == "MARK":
            marks.append(len(stack))
        elif name in ("EMPTY_LIST", "EMPTY_DICT"):
            stack.append([] if name == "EMPTY_LIST" else {})
        elif name == "TUPLE" or name in _TUPLES:
            # A list can't be a key, so no deep tuple is ever hashed.
            stack.append(take(marks.pop() if name == "TUPLE" else len(stack) - _TUPLES[name]))
        elif name in ("APPEND", "APPENDS"):
            items = take(-1 if name == "APPEND" else marks.pop())
            stack[-1].extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = take(-2 if name == "SETITEM" else marks.pop())
            stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"its pickle holds more than plain data ({name}), so it wasn't loaded")
    return stack.pop()
