"""The readers give what the libraries' own loaders give, wherever the pieces are cut."""

import io
import json
from unittest.mock import patch

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from reconciler.util import documents
from reconciler.util.documents import DocumentError, read_documents

_VALUES = st.recursive(
    st.none() | st.text('aé😀"\\\n <~', max_size=6) | st.just("<<"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab<", max_size=2), inner),
    max_leaves=8,
)


def read(data, size=2**18, split=True):
    with patch.object(documents, "_CHUNK_BYTES", size):
        return list(read_documents(io.BytesIO(data), "file", split=split))


@given(
    st.lists(_VALUES, max_size=4),
    st.sampled_from([json.dumps, yaml.safe_dump]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(4, 99),
)
def test_a_list_comes_item_by_item(values, dump, encoding, size):
    items = [{"kind": "Pod", "spec": value} for value in values]
    data = dump({"items": items, "kind": "List"}).encode(encoding)
    assert [each.value for each in read(data, size)] == [*items, {"items": [], "kind": "List"}]
    assert [each.value for each in read(data, size, False)] == [{"items": items, "kind": "List"}]


@pytest.mark.parametrize("size", [4, 7, 1000])
def test_numbers_and_lines_survive_a_cut(size):
    found = read(b'[123456789, 1.5e10]\n\n{"a": -12345}\n{"a":\n true}', size)
    assert [(each.value, each.line) for each in found] == [
        *((123456789, 1), (1.5e10, 1), ([], 1), ({"a": -12345}, 3), ({"a": True}, 4))
    ]
    with pytest.raises(DocumentError, match="line 3: not valid UTF-8"):
        read(b'{"a":\n\n"\xe9"}', size)


def test_anchors_merges_and_tags():
    text = """
base: &base {a: x, b: x}
more: &more {b: y, c: y}
one: {a: z, <<: *base}
two: {<<: [*more, *base], d: ~, e: 'null', f: !!int 4, g: !!str , h: <<x}
three:
  <<: *base
  a: z
"""
    assert read(text.encode())[0].value == yaml.safe_load(text)


def test_an_item_takes_its_kind_from_its_list_in_either_order():
    [item, _] = read(b'{"kind": "PodList", "items": [{"metadata": {}}]}')
    assert (item.value["kind"], item.place) == ("Pod", "file, line 1, item 1")
    [whole] = read(b"items:\n- metadata: {}\nkind: PodList\n")
    assert whole.value == {"items": [{"metadata": {}}], "kind": "PodList"}
