"""A report as one HTML file that needs nothing else."""

import base64
import hashlib

from markupsafe import Markup

from reconciler.reading.report.usage import UsageReport
from reconciler.web.rendering import STATIC, render


def as_html(report: UsageReport, *, is_partial: bool = False) -> str:
    style = STATIC["base.css"] + STATIC["report.css"]
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return render(
        "report_file.html", style=Markup(style), digest=digest, report=report, is_partial=is_partial
    )
