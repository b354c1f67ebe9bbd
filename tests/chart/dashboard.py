"""The dashboard's queries, as Grafana would send them."""

import json
import re


def queries(text, release_name):
    dashboard = json.loads(text)
    variables = {variable["name"]: variable for variable in dashboard["templating"]["list"]}
    found = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    for variable in variables.values():
        if listing := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
            selector, label = listing.groups()
            found.append(f"count by ({label}) ({selector})")
    values = {
        "service": f"{release_name}-metrics",
        "namespace": variables["namespace"]["allValue"],
        "__rate_interval": "5m",
    }
    return [re.sub(r"\$(\w+)", lambda match: values[match[1]], query) for query in found]


def sql_queries(text, since, until):
    """Return each panel's SQL by its title, and each variable's by its name."""
    dashboard = json.loads(text)
    found = {panel["title"]: panel["targets"][0]["rawSql"] for panel in dashboard["panels"]}
    found |= {
        v["name"]: v["query"] for v in dashboard["templating"]["list"] if v["type"] == "query"
    }
    values = {"${cluster:sqlstring}": "default", "$__timeFrom()": since, "$__timeTo()": until}
    pattern = "|".join(map(re.escape, values))
    return {key: re.sub(pattern, lambda m: f"'{values[m[0]]}'", sql) for key, sql in found.items()}
