"""Lets MkDocs build pages that are written to be read in the repository."""

import re
from pathlib import Path

from griffe import Extension
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


class FencedExamples(Extension):
    """Markdown would take a docstring's >>> for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            example = r"(?ms)^>>> .*?(?=\n\n|\Z)"
            obj.docstring.value = re.sub(example, r"```pycon\n\g<0>\n```", obj.docstring.value)


def on_files(files, config):
    """The README is the home page, and the measurements come along for the links to them."""
    readme = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    readme = re.sub(r"\[([^]]+)\]\((?:CHANGELOG|CONTRIBUTING)\.md\)", r"\1", readme)
    files.append(File.generated(config, "index.md", content=readme))
    for path in ROOT.glob("benchmarks/results/*"):
        files.append(File.generated(config, f"measurements/{path.name}", abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("../benchmarks/results/", "measurements/")
