"""The manual quotes the source as it is, and its links lead somewhere."""

import ast
import functools
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PRODUCT = ["base", "kernels", "net", "collectives", "plugin", "perf", "cli", "python"]


@functools.cache
def source_strings() -> str:
    """The product's string literals, one on each line. Neighbours are joined, as compilers join them."""
    sources = [path for folder in PRODUCT for path in (ROOT / folder).rglob("*") if path.suffix in {".cc", ".h", ".py"}]
    joined = re.sub(r'"\n\s*f?"', "", "\n".join(source.read_text() for source in sources))
    return "\n".join(re.findall(r'"((?:[^"\\\n]|\\.)*)"', joined))


def is_in_the_source(message: str) -> bool:
    pieces = [re.escape(piece.strip()) for piece in message.split("...") if piece.strip()]
    return re.search(".*".join(pieces), source_strings()) is not None


def first_column(page: Path, title: str) -> list[str]:
    """The code spans in the first column of every table where that has this title."""
    tables = re.findall(rf"^\| {title} \|.*\n((?:\|.*\n)+)", page.read_text(), flags=re.MULTILINE)
    cells = [row.split("|")[1] for table in tables for row in table.splitlines()]
    return [span for cell in cells for span in re.findall(r"`([^`]+)`", cell)]


def test_a_message_is_found_only_with_its_own_words_in_their_order():
    assert is_in_the_source("rank ... cannot start: ...")
    assert not is_in_the_source("cannot start: ... rank ... did not come")
    assert not is_in_the_source("The one exception type")  # a comment


def test_troubleshooting_quotes_real_messages():
    messages = first_column(DOCS / "troubleshooting.md", "Message")
    assert messages
    assert [message for message in messages if not is_in_the_source(message)] == []


def test_the_python_page_has_exactly_the_public_functions():
    package = ROOT / "python/sennit"
    body = ast.parse((package / "__init__.py").read_text()).body
    functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    (exported,) = (node.value for node in body if ast.unparse(node).startswith("__all__ ="))
    public = sorted(name for name in functions if name[0] != "_")
    modules = [path.stem for path in package.iterdir() if path.name[0] not in "_."]
    assert sorted(ast.literal_eval(exported)) == public

    page = (DOCS / "python-api.md").read_text()
    assert sorted(re.findall(r"^## (.*)", page, flags=re.MULTILINE)) == sorted(public + modules)
    for name in public:
        parameters = ", ".join(parameter.arg for parameter in functions[name].args.args)
        assert f"## {name}\n\n```python\nsennit.{name}({parameters})\n" in page


def anchors_of(page: Path) -> list[str]:
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    titles = re.findall(r"^#+ (.*)", prose, flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_links_lead_to_files_and_headings():
    links = [
        (page, page.parent / file if file else page, anchor)
        for page in [ROOT / "README.md", *DOCS.glob("*.md")]
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text())
    ]
    assert links
    broken = [
        f"{page.name} links to {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []
