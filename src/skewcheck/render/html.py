"""The report as one page."""

from skewcheck.result.model import Result


def render_html(result: Result) -> str:
    return result.status
