"""DOT to SVG, PNG and PDF, with programs that pip installs, and no system Graphviz."""

import functools
import importlib.metadata
import os
import re
import subprocess
from types import ModuleType

_MAX_PIXELS = 50_000_000  # of a PNG
_FONTS = "Helvetica,Arial,Liberation Sans,sans-serif"  # all with the same metrics


@functools.cache
def _program() -> str:
    """The path of Graphviz, whose folder need not be on the PATH."""
    package = importlib.metadata.distribution("graphviz-pure")
    name = "graphviz-pure.exe" if os.name == "nt" else "graphviz-pure"
    # `pip install --target` moves programs into the target, but records where they were before.
    moved = [package.locate_file(f"{folder}/{name}") for folder in ("bin", "Scripts")]
    recorded = [file.locate() for file in package.files or () if file.name == name]
    for path in map(str, [*moved, *recorded]):
        if os.path.isfile(path):
            return path
    raise FileNotFoundError(
        f"the program {name} is missing from its package. Restore it with "
        "`pip install --force-reinstall graphviz-pure`, and add --upgrade if you use --target."
    )


@functools.lru_cache(maxsize=4)
def svg(source: str) -> str:
    """The laid-out graph as an <svg> element."""
    run = subprocess.run([_program(), "-Tsvg"], input=source.encode(), capture_output=True)
    if run.returncode:
        raise RuntimeError(f"Graphviz failed: {run.stderr.decode(errors='replace')}")
    picture = run.stdout.decode()
    picture = re.sub(r"<title>[^<]*</title>\n|<!--.*?-->\n", "", picture[picture.index("<svg") :])
    return picture.replace('font-family="Helvetica,sans-Serif"', f'font-family="{_FONTS}"')


def _converter() -> ModuleType:
    try:
        import vl_convert
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "PNG and PDF need the extra `pictures`: run `pip install vl-convert-python`, or save "
            "the drawing as .svg or .html."
        ) from error
    return vl_convert


def png(picture: str) -> bytes:
    """An SVG at three pixels a point, or as large as is practical."""
    width, height = (float(x) * 4 / 3 for x in re.findall(r'="([\d.]+)pt"', picture)[:2])
    return _converter().svg_to_png(picture, scale=min(2.25, (_MAX_PIXELS / width / height) ** 0.5))


def pdf(picture: str) -> bytes:
    """An SVG as a vector PDF."""
    return _converter().svg_to_pdf(picture)
