"""Names the way out of failures whose own message doesn't, because OLM knows nothing of us."""

import re
from collections.abc import Iterable

from reconciler.operators.installers.apis import package_name, service_account
from reconciler.operators.model import Owned

_FLAG = "--install-service-account"
# The second wording is the API server's, which older releases of OLM pass on.
_NO_ACCOUNT = re.compile(r'(?:service account|serviceaccounts) "[^"]*" not found')


def for_refusal(message: str) -> str:
    """Return the remedy for an apply that the API server refused, or an empty string."""
    if "spec.serviceAccount: Required value" in message:
        return f"this OLM installs as a service account; name one with {_FLAG}"
    if "spec.serviceAccount.name" in message:
        return f"correct {_FLAG}"
    return ""


def for_failure(owned: Owned, account: str, others: Iterable[Owned]) -> str:
    """Return the remedy for a failure that OLM reports, or an empty string."""
    name = owned.metadata.name
    package = package_name(owned)
    if not package:
        return ""
    message = "\n".join(condition.message for condition in owned.status.conditions)
    if _NO_ACCOUNT.search(message):
        return _change_account(owned, account)
    if "invalid ClusterExtension configuration" in message:
        return f"set spec.config on ClusterExtension {name}, where the controller leaves it alone"
    if "already exists" in message:
        rivals = (o.metadata.name for o in others if package_name(o) == package)
        if rival := min((other for other in rivals if other != name), default=None):
            return (
                f"ClusterExtension {rival} has this package too;"
                f" to adopt it, replace this Operator with one named {rival}"
            )
    return ""


def _change_account(owned: Owned, flag: str) -> str:
    delete = f"delete ClusterExtension {owned.metadata.name}"
    if flag and flag != service_account(owned):
        change = f"{delete} to have it made again with {flag}, which {_FLAG} names now"
    else:
        change = f"correct {_FLAG} and then {delete} to have it made again"
    remedy = f"create that account, or {change} (its account can't be edited)"
    if owned.status.install.bundle.name or owned.metadata.annotations.installed:
        return f"{remedy}; deleting it also deletes the operator's CRDs and custom resources"
    return remedy
