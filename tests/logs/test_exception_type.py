import pytest

from reconciler.logs.exception_type import exception_type


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("KeyError: 'patient record 4471923'", "KeyError"),
        ("torch.OutOfMemoryError: CUDA out of memory.", "torch.OutOfMemoryError"),
        ("[rank3]: ValueError: no", "ValueError"),
        ("KeyboardInterrupt", "KeyboardInterrupt"),
        ("Exception: JaneDoeError: x", "Exception"),
        ("Jane: has diabetes", None),
        ("could not read JaneDoeError: x", None),
        ("jane.doe@example.com: Error", None),
        ("A" * 500 + "Error: x", None),
        ("", None),
    ],
)
def test_only_the_class_is_given(line, expected):
    assert exception_type(line) == expected
