"""Write the sample report beside this file, and the screenshots in docs/images. Needs `chromium` on PATH."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import skewcheck

HERE = Path(__file__).resolve().parent
IMAGES = HERE.parent.parent / "docs" / "images"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def demo_result() -> skewcheck.CheckResult:
    """The demo's result, with paths relative to where the demo ran."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        subprocess.run([sys.executable, "-m", "skewcheck", "demo"], cwd=scratch, check=True)
        stored = next(scratch.glob("skewcheck-demo/reports/shop/*/result.json")).read_text("utf-8")
    return skewcheck.CheckResult.model_validate_json(stored.replace(f"{scratch}/", ""))


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("Install chromium, which takes the screenshots.")
    report = demo_result().save_html(HERE / "report.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1200, "height": 2000}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        fault = page.locator(".fault").first.bounding_box()
        top = {"x": 0, "y": 0, "width": 1200, "height": fault["y"] + fault["height"] + 12}
        page.screenshot(path=IMAGES / "report.png", clip=top)
        page.locator("#fault-member_category_orders").screenshot(path=IMAGES / "fault.png")
        page.locator(".feature").first.screenshot(path=IMAGES / "feature.png")


if __name__ == "__main__":
    main()
