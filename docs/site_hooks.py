"""What mkdocs does to each page and docstring before it builds the site."""

import re

import griffe

OUTSIDE = re.compile(r"\[([^\]]+)\]\(\.\./[^)]+\)")
DOCTEST = re.compile(r"^>>> .*(\n.+)*", re.MULTILINE)


def on_page_markdown(markdown, page, **_):
    """Keep only the text of a link to a source file, since the site holds no source."""
    return markdown if "/" in page.file.src_uri else OUTSIDE.sub(r"\1", markdown)


class FenceDoctests(griffe.Extension):
    """Show doctests as code. Markdown would read >>> as nested quotations."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = DOCTEST.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
