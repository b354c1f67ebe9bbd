"""import-linter checks folders against their neighbours, but not against their own `__init__`."""

import graphlib

import grimp


def test_no_file_imports_itself_however_indirectly():
    imports = grimp.build_graph("reconciler", cache_dir=None)
    graph = {name: imports.find_modules_directly_imported_by(name) for name in imports.modules}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # its error names a cycle
    assert order.index("reconciler.kube.client") < order.index("reconciler.app")
