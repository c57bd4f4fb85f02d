"""The HTML page, driven in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import autograd_lite as ag

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --window-size=1200,800 --dump-dom""".split()  # noqa: SIM905
MARKUP = "</script><img src=x>%DATA%<!--"

# Acts as a user would, and leaves what it saw in the page.
SCRIPT = """<script>{
const get = (id) => document.getElementById(id), picture = document.querySelector("main svg");
const title = (x) => (x.querySelector("text") ?? x).textContent;
const box = (name) => [...picture.querySelectorAll(".node")].find((x) => title(x) === name);
const place = () => box("W").getBoundingClientRect().toJSON();
const fire = (Kind, type, details) =>
  picture.dispatchEvent(new Kind(type, {bubbles: true, ...details}));
const click = (name) => {
  box(name).querySelector("text").dispatchEvent(new MouseEvent("click", {bubbles: true}));
  return document.querySelector("aside").innerText;
};
const seen = {tensor: click("Z"), markup: click(NAME), start: place(), steps: []};
while (!get("next").disabled) {
  get("next").click();
  seen.steps.push([get("position").textContent, [...get("formulas").children].map(title)]);
}
seen.lit = [...picture.querySelectorAll(".node.lit")].map(title);
fire(KeyboardEvent, "keydown", {key: "ArrowLeft"});
seen.back = get("position").textContent;
fire(PointerEvent, "pointerdown", {clientX: 300, clientY: 300});
fire(PointerEvent, "pointermove", {clientX: 340, clientY: 325});
fire(PointerEvent, "pointerup");
seen.panned = place();
fire(WheelEvent, "wheel", {clientX: 300, clientY: 300, deltaY: -100});
seen.zoomed = place();
get("reset").click();
seen.reset = place();
seen.images = document.images.length;
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
}</script>"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    W = ag.Tensor(np.ones((2, 3)), requires_grad=True)
    X, scale = np.ones((3, 4)), ag.Tensor(2.0, name=MARKUP)
    with ag.inspect():
        Z = W @ X
        loss = (Z * scale).sum()
        loss.backward()
    return ag.draw(loss).save(tmp_path_factory.mktemp("page") / "graph.html")


@pytest.fixture(scope="module")
def seen(page):
    if CHROMIUM is None:
        pytest.skip("Chromium is not on the PATH")
    script = SCRIPT.replace("NAME", json.dumps(MARKUP).replace("<", "\\u003c"))
    driven = page.with_name("driven.html")
    driven.write_text(page.read_text("utf-8").replace("</body>", script + "</body>"), "utf-8")
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    profile = f"--user-data-dir={page.parent / 'profile'}"
    command = [CHROMIUM, *FLAGS, *as_root, profile, driven.as_uri()]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    return json.loads(html.unescape(re.search("<output>(.*)</output>", run.stdout)[1]))


def test_the_page_refers_to_nothing_outside(page):
    text = page.read_text("utf-8").replace("img src=x", "")
    assert not re.search(r"\b(src|href)=|url\(|@import|fetch\(", text)


def test_a_click_shows_shape_statistics_and_source_line(seen):
    for part in ("(2, 4)", "mean 3", "mean 2", "test_page.py", "Z = W @ X"):
        assert part in seen["tensor"]


def test_stepping_goes_forward_then_backward_with_formulas(seen):
    assert seen["steps"] == [
        ["forward pass, step 1 of 3", ["Z = W @ X"]],
        ["forward pass, step 2 of 3", [f"t1 = Z * {MARKUP}"]],
        ["forward pass, step 3 of 3", ["loss = sum(t1)"]],
        ["backward pass, step 1 of 3", ["dt1 = broadcast_to(dloss, shape=(2, 4))"]],
        ["backward pass, step 2 of 3", [f"dZ = dt1 * {MARKUP}"]],
        ["backward pass, step 3 of 3", ["dW = dZ @ X.T"]],
    ]
    assert sorted(seen["lit"]) == ["W", "X", "Z", "matmul"]
    assert seen["back"] == "backward pass, step 2 of 3"


def test_pan_zoom_and_reset(seen):
    start, panned = seen["start"], seen["panned"]
    assert (panned["x"] - start["x"], panned["y"] - start["y"]) == pytest.approx((40, 25), abs=0.5)
    assert seen["zoomed"]["width"] > 1.2 * start["width"]
    assert seen["reset"] == pytest.approx(start)


def test_a_name_is_never_markup(seen):
    assert MARKUP in seen["markup"]
    assert seen["images"] == 0
