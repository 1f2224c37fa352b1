"""HTML pages that need no other file."""

import base64
import io
from typing import Any

import jinja2
from matplotlib.figure import Figure

from isorobust.evaluation import summary


def render(template: str, **values: Any) -> str:
    """Fills one of this package's templates. Text stays text."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    for helper in summary.percent, summary.number, summary.degrees, summary.describe_range:
        templates.filters[helper.__name__] = helper
    return templates.get_template(f"{template}.html.jinja").render(**values)


def data_url(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=160)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
