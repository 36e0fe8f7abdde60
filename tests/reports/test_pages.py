import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import dpsynth_jax as dp
from dpsynth_jax.frames.pairing import pair
from dpsynth_jax.frames.reports import Report
from dpsynth_jax.frames.reports.profiles import profile

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def wide():
    values = np.random.default_rng(0).normal(size=(400, 100)).cumsum(axis=1)
    table = pd.DataFrame(values).add_prefix("a_name_that_goes_on_and_on_" * 4)
    return dp.compare(table[:200], table[200:], risk=False)


def test_pages_are_self_contained_and_users_text_stays_text(report, result, tables):
    card = result.release_card()
    for page in report.to_html(), report._repr_html_(), card.to_html(), card._repr_html_():
        parsed = Parsed(page)
        assert not parsed.tags & {"img", "script", "link", "iframe"}
        assert not parsed.attributes & {"src", "href", "onerror"}
        assert not re.search(r"url\(|@import", page)
        assert tables[0].columns[2] in parsed.text


def test_the_report_is_marked_and_runs_from_verdict_to_budget(report):
    text = Parsed(report.to_html().partition("<body")[2]).text
    parts = ["Confidential", "Usefulness", "Only in the synthetic", "Each column", "go together"]
    parts += ["Predicting", "attacker", "AUC of", "budget was spent", "column histograms"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert not re.search(r"\bnan\b", text)


def test_saving_is_private_and_whole(report, tmp_path, monkeypatch):
    report.save(path := tmp_path / "report.html")
    assert path.read_text(encoding="utf-8") == (page := report.to_html())
    assert os.name != "posix" or path.stat().st_mode & 0o077 == 0
    monkeypatch.setattr(Report, "to_html", lambda self: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        report.save(path)
    assert (path.read_text(encoding="utf-8"), list(tmp_path.iterdir())) == (page, [path])


def test_the_card_describes_the_release_alone(result):
    card = result.release_card()
    assert "Simulation only" in card.to_html()
    assert "Confidential" not in card.to_html()
    assert "height: real, 0 to 250" in repr(card)
    assert json.loads(json.dumps(card.to_dict()))["n_rows"] == 1_000


def test_a_chart_accounts_for_every_row():
    random = np.random.default_rng(0)
    gains = np.where(random.random(2_000) < 0.6, 0, random.exponential(100, 2_000))
    gains[:100], gains[100] = np.nan, 1e9
    table = pd.DataFrame({"gain": gains, "label": random.zipf(1.5, 2_000).astype(str) + "th"})
    gain, label = map(profile, pair(table[:500], table).columns.values())
    assert [bar.name for bar in gain.bars] == ["0", "missing"]
    assert gain.bars[1].shares == pytest.approx([0.2, 0.05])
    assert re.fullmatch(r"≥ \d{3}", gain.ends[1])
    assert label.bars[0].name == "1th"
    for each in gain, label:
        binned = np.sum(each.bins, axis=1) if each.bins else 0
        assert binned + np.sum([bar.shares for bar in each.bars], axis=0) == pytest.approx([1, 1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n", [1, 60])
def test_awkward_columns_are_drawn(n):
    rows = np.arange(n)
    table = pd.DataFrame(
        {
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rows, "D"),
            "second": pd.Timestamp("2020-01-01") + pd.to_timedelta(rows, "s"),
            "flag": pd.array([True, False, None] * n)[:n],
            "empty": np.nan,
            "gone": rows / 7,
            "huge": np.resize([np.inf, -1e308, *range(9)], n),
            "tiny": rows * 1e-300,
        }
    )
    text = Parsed(dp.compare(table.assign(gone=np.nan), table, risk=False).to_html()).text
    assert "2020-01-01" in text
    assert not re.search(r"\b(nan|inf)\b", text)
    assert "The column is close" in dp.compare(table[["day"]], table, risk=False).to_html()


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_in_a_browser_the_pages_fit_and_draw_their_charts(report, wide, result, tmp_path):
    pages = {"report": report, "wide": wide, "card": result.release_card()}
    for name, page in pages.items():
        page.save(tmp_path / f"{name}.html")
    frames = [f'<iframe src="{n}.html" width="{w}"></iframe>' for n in pages for w in (400, 1200)]
    # The pages allow no script, so one around them takes the measurements.
    (tmp_path / "probe.html").write_text(
        "".join(frames)
        + """<script>onload = () => document.body.textContent = JSON.stringify(
            [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
              spill: page.documentElement.scrollWidth - page.documentElement.clientWidth,
              charts: [...page.querySelectorAll(".column path.synth")].filter(
                path => path.checkVisibility() && path.getBBox().height > 10).length,
              banner: getComputedStyle(page.querySelector(".banner")).backgroundColor,
              title: page.title})))</script>"""
    )
    command = [CHROMIUM, *FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += ["--allow-file-access-from-files", "--dump-dom", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    seen = pd.DataFrame(json.loads(Parsed(dom).text))
    assert seen["spill"].tolist() == [0] * 6
    assert seen["charts"].tolist() == [2, 2, 12, 12, 2, 2]
    assert set(seen["banner"]) == {"rgb(179, 38, 30)"}
    assert set(seen["title"]) == {"Confidential: synthetic data report", "Release card"}
