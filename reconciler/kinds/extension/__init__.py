"""OLM's ClusterExtensions, whoever made them. We only read them.

An extension has no pods of its own, so its rules read only the conditions that OLM writes, and its
tracker keeps the times that OLM doesn't. `why` and `explain` read an Operator in the same way.
"""

from functools import partial

from reconciler.kinds.extension import operator_rules, rules
from reconciler.kinds.extension.model import ClusterExtension, ExtensionDetails, OperatorReport
from reconciler.kinds.extension.presentation import presentation
from reconciler.kinds.extension.tracker import ExtensionTracker
from reconciler.model.kinds import Kind, Watch
from reconciler.model.objects import Resource

_EXTENSIONS = Resource(
    "olm.operatorframework.io/v1", "ClusterExtension", "clusterextensions", ClusterExtension
)
_OPERATORS = Resource(
    "operators.operatorframework.io/v1alpha1", "Operator", "operators", OperatorReport
)

EXTENSION = Kind(
    watches=(Watch("extensions", _EXTENSIONS, cluster_scoped=True),),
    details=ExtensionDetails,
    tracker=partial(ExtensionTracker, rules.read),
    view="extensions",
    presentation=presentation("clusterextension"),
    aliases=("clusterextension",),
    short_name="extension",
)

# Only `why` uses this kind. An Operator is not recorded, because its own status holds its verdict.
OPERATOR = Kind(
    watches=(Watch("operators", _OPERATORS, cluster_scoped=True),),
    details=ExtensionDetails,
    tracker=partial(ExtensionTracker, operator_rules.read),
    view="",
    presentation=presentation(_OPERATORS.name),
)
