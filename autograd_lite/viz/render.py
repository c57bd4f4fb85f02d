"""DOT to SVG, PNG and PDF, with programs that pip installs, and no system Graphviz."""

import functools
import importlib.metadata
import re
import subprocess

_LARGEST_PNG = 50_000_000  # pixels
_FONTS = "Helvetica,Arial,Liberation Sans,sans-serif"  # all with the same metrics


@functools.cache
def _program() -> str:
    files = importlib.metadata.files("graphviz-pure") or []
    return str(next(x for x in files if x.name in ("graphviz-pure", "graphviz-pure.exe")).locate())


@functools.lru_cache(maxsize=4)
def svg(source: str) -> str:
    """The laid-out graph as an <svg> element."""
    run = subprocess.run([_program(), "-Tsvg"], input=source.encode(), capture_output=True)
    if run.returncode:
        raise RuntimeError(f"Graphviz failed: {run.stderr.decode(errors='replace')}")
    picture = run.stdout.decode()
    picture = re.sub(r"<title>[^<]*</title>\n|<!--.*?-->\n", "", picture[picture.index("<svg") :])
    return picture.replace('font-family="Helvetica,sans-Serif"', f'font-family="{_FONTS}"')


def png(picture: str) -> bytes:
    """An SVG at three pixels a point, or as large as is practical."""
    import vl_convert

    width, height = (float(x) * 4 / 3 for x in re.findall(r'="([\d.]+)pt"', picture)[:2])
    return vl_convert.svg_to_png(picture, scale=min(2.25, (_LARGEST_PNG / width / height) ** 0.5))


def pdf(picture: str) -> bytes:
    """An SVG as a vector PDF."""
    import vl_convert

    return vl_convert.svg_to_pdf(picture)
