"""The report, the dashboard and the progress display, in a real browser where there is one."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from hpo.report import formats, meter
from hpo.storage.progress import Progress
from tests.commands import hpo, ok, spawn, trials, write

NASTY = '=cmd|<script>document.title="owned"</script> 100% & $x_1^{2}$ #1 \\input{x} ~[a](b)'
SEARCH = {
    "server_lr": {"log10": [0, -1]},
    "client_lr": {"log10": [20, -1, -2]},
    "schedules": ["con-con", "con-lin"],
}


def program(name):
    if not (found := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser.new_page(viewport={"width": 1400, "height": 1500})
        browser.close()


def table(name):
    return list(csv.DictReader(Path("report", name).read_text().splitlines()))


def test_a_report_opens_with_the_answer_and_keeps_text_as_text(small, page):
    write(small, description=NASTY, search=SEARCH)
    ok("run", "--study", "s.toml", "--set", "model={name='mlp', hidden=4}", "--name", "a b$")
    which = "--study", "s.toml", "--set", "model={name='mlp', hidden=4}", "--name", "a b$"
    found = hpo("confirm", *which, "--top", 2, "--seeds", 2, "--json").json
    index, asked = Path(ok("report", *which, "--out", "report").strip()).absolute(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(index.as_uri())
    assert page.title() == "a b$" and NASTY in page.inner_text("body")
    assert f"{found['test_score']:.2f}, 95% interval" in page.inner_text(".answer")
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 300)") == [True, True]
    assert all(url.startswith(("data:", "file:")) for url in asked)
    for link in page.evaluate("[...document.links].map(a => a.getAttribute('href'))"):
        assert (index.parent / link).stat().st_size > 0

    rows = [row for row in trials(*which[2:]) if row["params"]["schedules"] == "con-lin"]
    good = [row["score"] for row in rows if (row["score"] or 0) > 100 / 3]
    summary = table("robustness.csv")[1]
    assert [summary[k] for k in ("tried", "diverged", "successful")] == ["6", "2", str(len(good))]
    assert float(summary["mean"]) == pytest.approx(sum(good) / len(good))
    for command in page.inner_text("pre").splitlines():
        ok(*shlex.split(command)[1:], "--storage", "sqlite:///again.db")
    assert trials(*which[2:], "--storage", "sqlite:///again.db") == trials(*which[2:])


def test_a_comparison_has_gains_and_its_latex_compiles(small):
    variants = {"=plain&simple": {"schedules": "con-con", "client_lr": 0.001}, "[tuned]": {}}
    compare = {"rounds": [2, 4], "space": variants}
    write(small, description=NASTY, metric="perplexity", search=SEARCH, compare=compare)
    ok("run", "--study", "s.toml")
    ok("report", "--study", "s.toml")
    first, second = table("comparison.csv")[:2]
    assert (first["space"], first["gain"], first["client_lr"]) == ("'=plain&simple", "", "0.001")
    assert float(second["gain"]) == pytest.approx(
        float(first["test score"]) - float(second["test score"])
    )
    assert float(second["gain"]) > 0 and Path("report/budgets.pdf").read_bytes().startswith(b"%PDF")
    assert "<script>" not in Path("report/comparison.md").read_text()
    inputs = "".join(rf"\input{{{file}}}\clearpage" for file in Path("report").glob("*.tex"))
    Path("all.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    )
    subprocess.run(
        [program("pdflatex"), "-halt-on-error", "all.tex"], check=True, capture_output=True
    )


@pytest.mark.parametrize(
    ("search", "flags", "figure"),
    [
        (SEARCH, ["--sampler", "tpe", "--trials", 12], True),
        (SEARCH, ["--trials", 3], True),
        ({"client_lr": [1e20, 0.1, 0.01]}, [], True),
        ({"client_lr": [1e20]}, [], False),
        ({"server": ["fedavg", "fedadam"]}, [], False),
        ({}, [], False),
    ],
)
def test_a_report_of_any_shape_of_study(small, search, flags, figure):
    write(small, search=search)
    ok("run", "--study", "s.toml", *flags)
    ok("report", "--study", "s.toml")
    assert Path("report/landscape.png").exists() == figure
    assert len(table("trials.csv")) == len(trials())


def test_an_unfinished_study_says_so(small):
    write(small, compare={"rounds": [2, 3]}, schedules="con-lin")
    ok("run", "--study", "s.toml", "--set", "rounds=2")
    ok("report", "--study", "s.toml")
    assert "1 scenarios have not begun" in Path("report/index.html").read_text()


def test_formulas_and_markup_are_disarmed():
    nasty = formats.Table("t", NASTY, ["a|b"], [["=1+1"], ["@x"], [" -2"], [-2.5], ["x\ny"]])
    assert formats.as_csv(nasty).split("\n")[1:5] == ["'=1+1", "'@x", "' -2", "-2.5"]
    assert "| a\\|b |" in formats.as_markdown(nasty) and "| x y |" in formats.as_markdown(nasty)
    assert r"100\% \& \$x\_1" in formats.as_latex(nasty) and r"\input" not in formats.as_latex(
        nasty
    )


def status_of(url, method, **headers):
    try:
        return urllib.request.urlopen(
            urllib.request.Request(url, headers=headers, method=method)
        ).status
    except urllib.error.HTTPError as error:
        return error.code


def test_the_dashboard_shows_a_study_and_refuses_to_delete_it(small, storage, page):
    write(small, search=SEARCH)
    ok("run", "--study", "s.toml", "--storage", storage, "--name", "my-study")
    server = spawn("dashboard", "--port", 0, "--storage", storage)
    try:
        url = server.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:")
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.goto(url)
        page.get_by_text("my-study").click()
        page.wait_for_selector(
            "#graph-intermediate-values .scatterlayer .js-line", state="attached"
        )
        page.get_by_text("Best Trial (number=").wait_for()
        page.screenshot(path="dashboard.png")
        assert len(page.request.get(f"{url}api/studies/1").json()["trials"]) == 12
        assert (
            page.evaluate("fetch('/api/studies/1', {method: 'DELETE'}).then(r => r.status)") == 403
        )
        assert status_of(f"{url}api/trials/1/tell", "POST") == 403
        assert status_of(f"{url}api/studies", "GET", Host="rebound.example") == 403
        assert len(trials("--storage", storage, "--name", "my-study")) == 12
    finally:
        server.terminate()
        assert "s3cr" not in "".join(server.communicate())


def test_a_study_of_days_says_so_in_plain_lines(monkeypatch, capsys, caplog):
    monkeypatch.setattr(meter, "_SETTLING_SECONDS", 0)
    reads = threading.Semaphore(0)

    def read():
        reads.release()
        return Progress(490, Counter(running=2), 980_000, 9800, [SimpleNamespace(rate=0.1)], 51.0)

    with meter.showing("big", read, "Try less."):
        reads.acquire(), reads.acquire(), time.sleep(0.3)
    assert (
        "big: 1.0%, 0/490 trials, 2 running, best 51.00, 112 days left\n" in capsys.readouterr().err
    )
    assert caplog.messages == ["At this pace the study takes about 112 days. Try less."]
