"""The rules of docs/architecture.md that the import layers don't cover."""

import ast
import re
from collections import Counter
from typing import get_args

from probing.data.formats import FORMATS
from probing.data.record_kinds import RECORD_KINDS
from probing.experiment.kinds import KINDS, Records
from tests.processes import ROOT

PACKAGE = ROOT / "probing"
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted(PACKAGE.rglob("*.py"))
}
TASK_CLASSES = {"LabellingTask", *(kind.task_class.__name__ for kind in KINDS.values())}
KIND_NAMES = {*KINDS, *get_args(Records)}


def constants_that_name_kinds(sources):
    """Such as `TREE = "tree"`, or a tuple of kinds' names."""
    names = set()
    for source in sources:
        for node in ast.parse(source).body:
            if isinstance(node, ast.Assign):
                parts = getattr(node.value, "elts", [node.value])
                values = {part.value if isinstance(part, ast.Constant) else None for part in parts}
                if values and values <= KIND_NAMES:
                    names.update(map(ast.unparse, node.targets))
    return names


def names_a_kind(node, constants):
    for part in ast.walk(node):
        if isinstance(part, ast.Constant) and part.value in KIND_NAMES:
            return True
        if isinstance(part, ast.Name) and part.id in constants:
            return True
        if isinstance(part, ast.Attribute) and part.attr in constants:
            return True
    return False


def kind_branches(source, constants):
    """The lines that compare `kind` or `records` with a kind's name, or test for a task's class."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.Match):
            subject = ast.unparse(node if isinstance(node, ast.Compare) else node.subject)
            if re.search("kind|records", subject) and names_a_kind(node, constants):
                yield node.lineno
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            classes = ast.unparse(node.args[1])
            if any(name in classes for name in TASK_CLASSES):
                yield node.lineno


def test_planted_branches_on_a_kind_are_found():
    branches = [
        "'qa' == task.kind",
        "kind in ('mlm', 'x')",
        "isinstance(t, EdgeTask)",
        "records == 'edge'",
        "task.records != 'tree'",
        "records == formats.TREE",
        "task.records in LABELLED",
        "match records:\n    case 'pairs': pass",
    ]
    others = ["kind == 'svg'", "a.records == b.records", "records in FORMATS['csv'].records"]
    constants = constants_that_name_kinds(["TREE = 'tree'\nLABELLED = ('edge', 'sentence')"])
    assert [line for line in branches + others if any(kind_branches(line, constants))] == branches


def test_nothing_branches_on_a_kind():
    constants = constants_that_name_kinds(SOURCES.values())
    branches = [
        f"{path}:{line}"
        for path, source in SOURCES.items()
        for line in kind_branches(source, constants)
    ]
    assert branches == []


def test_the_tables_of_kinds_records_and_formats_agree():
    assert {kind.records for kind in KINDS.values()} == set(get_args(Records)) == set(RECORD_KINDS)
    for records, kind in RECORD_KINDS.items():
        named = {*kind.format_synonyms.values(), *kind.format_by_suffix.values()}
        for name in filter(None, [*named, kind.default_format]):
            assert records in FORMATS[name].records


def test_no_two_source_files_share_a_name():
    counts = Counter(path.rpartition("/")[2] for path in SOURCES)
    shared = {name for name, count in counts.items() if count > 1}
    assert shared <= {"__init__.py", "settings.py", "task.py"}


def test_only_the_upgrade_knows_of_earlier_releases():
    mentioning = {path for path, source in SOURCES.items() if re.search(r"0\.[12]\.0", source)}
    assert mentioning - {"version.py"} == {"files/upgrade.py"}


def test_whatever_writes_among_a_users_files_asks_whose_they_are():
    writes = re.compile(r"\b(replacing|write_text|write_bytes)\(")
    writers = {path for path, source in SOURCES.items() if writes.search(source)}
    unguarded = {path for path in writers if "files.ownership" not in SOURCES[path]}
    in_a_claimed_run = {
        *("files/archive.py", "experiment/shelves.py", "encoder/saving.py"),
        *("results/file.py", "results/statistics.py"),
    }
    in_the_cache = {"activations/inventory.py", "data/frames.py"}
    checked_by_its_command = {"shaping/averaging.py"}
    guard = {"files/atomic.py", "files/ownership.py"}
    assert unguarded == in_a_claimed_run | in_the_cache | checked_by_its_command | guard
