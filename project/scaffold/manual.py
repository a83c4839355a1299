"""The manual without what a new project lacks, and with its recipes in the examples.

A section is left out if all that its heading names is, or all that a line `<!-- for: NAME ... -->` under the heading
names. The same goes for a table's row by its first cell, and for a sentence. A name is a recipe, a command or a path.
"""

import posixpath
import re
import textwrap

from project.core.settings.compose import compose
from project.scaffold.selection import OLD, Selection
from project.scaffold.starts import easiest_first, start

TARGETS = {"make bench": "benchmarks/", "make gpu": "tests/test_gpu.py"}  # and what they run
MARK = re.compile(r"^<!-- for: (.*) -->\n", re.MULTILINE)
FENCE = r"```.*?\n```"
LINK = re.compile(r"\[([^]]*)\]\(([\w./-]+)(?:#[\w-]*)?\)")
CONFIG = re.compile(r"--config (\w+)(?![\w./])")


def sections(page: str) -> list[str]:
    """The title with the introduction, and then each `##` heading with its text."""
    return re.split(r"^(?=## )", page, flags=re.MULTILINE)


class Manual:
    def __init__(self, selection: Selection) -> None:
        self.selection, self.recipes = selection, easiest_first(selection.recipes)
        self.known = {*selection.files, "benchmarks/"}
        self.kept = set(selection.kept)
        self.unmade: set[str] = set()  # what the commands that are left out would have written
        docs = [path for path in selection.files if path.startswith("docs/")]
        pages = [path for path in docs if path.endswith(".md") and self.has_a_use(selection.text(path))]
        self.kept |= {*pages, *(path for path in docs if not path.endswith(".md"))}
        self.pages = {path: self.page(selection.text(path)) for path in pages}
        self.pictures = [path for path in docs if path not in pages and f"({path[5:]})" in str(self.pages)]

    def files_named(self, name: str) -> set[str]:
        name = TARGETS.get(name, "benchmarks/" if name.startswith("benchmarks") else name)
        places = (name, f"configs/{name}.yaml", f"{OLD}/commands/{name}.py", f"{OLD}/{name}", f"notebooks/{name}")
        return self.known & {*places} | self.selection.modules_in(name)

    def lacks_all(self, text: str) -> bool:
        """Whether a text names files, and none of them is kept."""
        names = re.findall(r"`([^`]+)`", text) + re.findall(r'"(\w+)"', text)
        names += [posixpath.normpath(f"docs/{target}") for _, target in LINK.findall(text)]
        named = {file for name in names for file in self.files_named(name)}
        return bool(named) and not named & self.kept

    def applies(self, section: str) -> bool:
        mark = MARK.search(section)
        if mark:
            return not self.lacks_all(" ".join(f"`{name}`" for name in mark[1].split()))
        code = "".join(re.findall(r"```(?:python|yaml)\n.*?```", section, flags=re.DOTALL))
        return not self.lacks_all(section.partition("\n")[0]) and self.selection.modules_in(code) <= self.kept

    def has_a_use(self, page: str) -> bool:
        introduction, *others = sections(page)
        return self.applies(introduction) and (not others or any(map(self.applies, others)))

    def listing(self, words: str) -> str:
        return ", ".join(item for item in words.split(", ") if not self.lacks_all(item))

    def page(self, text: str) -> str:
        blocks: list[str] = []
        self.unmade = set()
        for section in filter(self.applies, sections(text)):
            heading, *others = re.findall(rf"{FENCE}|[^\n].*?(?=\n\n|\n```|\n?\Z)", MARK.sub("", section), re.DOTALL)
            body: list[str] = []
            for block in others:
                kept = self.block(block)
                if kept:
                    body.append(kept)
                elif body and body[-1].endswith(":"):  # it led up to this block
                    body[-1] = self.prose(body[-1], but_last=True)
            if any(body) or not blocks:
                blocks += [self.heading(heading), *filter(None, body)]
        return "\n\n".join(blocks) + "\n"

    def heading(self, line: str) -> str:
        title, _, listed = line.partition(": `")
        if not listed or not self.files_named(listed.partition("`")[0]):
            return line
        return f"{title}: {self.listing(f'`{listed}')}".removesuffix(": ")

    def block(self, text: str) -> str:
        if text.startswith("```"):
            return self.example(text)
        if text.startswith("|"):
            rows = [self.row(row) for row in text.splitlines() if not self.lacks_all(row.split("|")[1])]
            return "\n".join(rows) if len(rows) > 2 else ""
        items = re.split(r"\n(?=- |\d+\. )", text)
        return "\n".join(filter(None, map(self.prose, items)))

    def row(self, text: str) -> str:
        return LINK.sub(lambda link: link[1] if self.lacks_all(f"[]({link[2]})") else link[0], text)

    def prose(self, text: str, but_last: bool = False) -> str:
        bullet = re.match(r"(- |\d+\. )?", text)[0]  # type: ignore[index]
        sentences = re.split(r"(?<=\.)\s+(?=[A-Z`\[*])", text[len(bullet) :])
        kept = [self.row(each) for each in sentences[: -1 if but_last else None] if not self.lacks_all(each)]
        if kept == sentences:
            return text
        indent = {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
        words = " ".join(" ".join(kept).split())
        return textwrap.fill(words, 120, break_long_words=False, break_on_hyphens=False, **indent)  # type: ignore[arg-type]

    def example(self, text: str) -> str:
        opening, *lines, closing = re.split(r"(?<!\\)\n", text)
        if opening not in ("```bash", "```sh"):
            return "" if any(self.lacks_all(word) for word in re.findall(r'"\w+"', text)) else text
        has_its_own = any(name in self.recipes for name in CONFIG.findall(text))
        commands = []
        for line in lines:
            command = self.command(line, may_stand_in=not has_its_own)
            if command and not any(made in line for made in self.unmade):
                commands.append(command)
            else:
                self.unmade |= {*re.findall(r"--(?:run_dir|output) (\S+)", line)}
        return "\n".join([opening, *commands, closing]) if commands else ""

    def command(self, line: str, may_stand_in: bool) -> str | None:
        """As it runs in the new project, if it can."""
        if any(self.lacks_all(f"`{name}`") for name in re.findall(r"(?<=\.cli )\w+|make bench|benchmarks", line)):
            return None
        absent = next((found for found in CONFIG.finditer(line) if self.lacks_all(f"`{found[1]}`")), None)
        if not absent:
            return line
        if not may_stand_in:
            return None
        old = compose(absent[1])
        recipe = min(self.recipes, key=lambda name: [compose(name).get(key) != old[key] for key in ("data", "model")])
        new = compose(recipe)
        line = line.replace(" --data.path README.md", "")
        if "--data.path" in line:  # the reader's own file, which only the same class can read
            return line.replace(absent[0], f"--config {recipe}") if new.get("data") == old["data"] else None
        for key in {*re.findall(r"(?<![\w.])(?:model|data)\.[\w.]+(?=[= ]\S)", line)} - {*new}:
            twins = [other for other in new if other.rpartition(".")[2] == key.rpartition(".")[2]]
            if not twins:
                return None
            line = line.replace(key, twins[0])
        return line.replace(absent[0], f"--config {start(recipe)}")
