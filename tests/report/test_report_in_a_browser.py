"""The report as Chromium lays it out. Skipped where there is no `chromium` on the PATH."""

import html
import json
import re
import shutil
import subprocess

import pandas as pd
import pytest

import bayesapprox as ba

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")

NAME = "<i>temperature</i>_of_the_field_joint_at_the_moment_of_launch<script>"
PHONE, PAPER, DESKTOP = 360, 673, 1280  # in pixels; an A4 page less its margins

# The report allows no script, so a page around it does the measuring.
PROBE = """<!doctype html><meta charset="utf-8">{frames}<output></output><script>
onload = () => document.querySelector("output").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({{contentDocument: page}}) => ({{
    spill: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    sliding: [...page.querySelectorAll(".scroll")].filter(box => box.scrollWidth > box.clientWidth + 1)
      .map(box => box.firstElementChild.className || box.firstElementChild.localName),
    pictures: [...page.images].map(image => image.naturalWidth),
    injected: page.querySelectorAll("i, script").length,
    headline: page.querySelector(".headline").getBoundingClientRect().bottom,
    text: page.body.innerText,
  }})))
</script>"""


def chromium(page, *flags):
    offline = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    # The sandbox cannot start as root, which is how containers run tests.
    command = CHROMIUM, "--headless", "--no-sandbox", f"--user-data-dir={page.parent / 'profile'}", *offline, *flags
    return subprocess.run([*command, page.as_uri()], capture_output=True, check=True, timeout=120).stdout.decode()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    rows = ba.datasets.load("orings").rename(columns={"temperature": NAME})
    problem = ba.from_table(rows, "damaged", test=pd.DataFrame({NAME: [31]}))
    result = ba.compare(problem.posterior, ["map", "closed-form", "laplace", "taylor"], X_test=problem.X_test)
    path = tmp_path_factory.mktemp("report") / "report.html"
    result.report(path, test_rows=problem.test_rows)
    return path


@pytest.fixture(scope="module")
def seen(report):
    """What the browser measured, by the window's width."""
    widths, source = (PHONE, PAPER, DESKTOP), html.escape(report.read_text(encoding="utf-8"))
    frames = "".join(f'<iframe width="{width}" height="640" srcdoc="{source}"></iframe>' for width in widths)
    probe = report.with_name("probe.html")
    probe.write_text(PROBE.format(frames=frames), encoding="utf-8")
    found = re.search("<output>(.*)</output>", chromium(probe, "--dump-dom", "--hide-scrollbars"))[1]
    return dict(zip(widths, json.loads(html.unescape(found)), strict=True))


def test_the_page_fits_every_width_and_opens_on_the_answer(seen):
    assert [page["spill"] for page in seen.values()] == [0, 0, 0]
    assert "grid" not in seen[PHONE]["sliding"] and seen[PAPER]["sliding"] == seen[DESKTOP]["sliding"] == []
    assert seen[PHONE]["headline"] < 320 and "At β = 1, use taylor for predictions." in seen[PHONE]["text"]


def test_the_figures_load_offline_and_a_name_stays_text(seen):
    page = seen[DESKTOP]
    assert len(page["pictures"]) == 5 and min(page["pictures"]) > 500
    assert page["injected"] == 0 and NAME in page["text"]


def test_it_prints_on_a_few_pages_with_its_figures(report):
    chromium(report, f"--print-to-pdf={report.with_suffix('.pdf')}")
    printed = report.with_suffix(".pdf").read_bytes()
    assert 2 <= len(re.findall(rb"/Type /Page\b", printed)) <= 6 and printed.count(b"/Subtype /Image") >= 5
