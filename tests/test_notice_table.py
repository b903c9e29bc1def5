"""Every notice is worded in `probing/notice_table.py`, and none asks the user for anything."""

import ast
import re
from functools import cache
from string import Formatter

import pytest

from probing.notice_table import Notice
from tests.processes import ROOT

WARNS = re.compile(r"(logger|logging|warnings)\.(warn|warning|error|exception|critical|log)")
GIVES = re.compile(r".*\b(notify|log_notices|remark|remarks\.add|\w*notices\.(append|extend))")
HOLDS = re.compile(r".*notices?")
MAKES = re.compile(r".*notice.*|caveats|provenance_note")
PROSE = re.compile(r"[a-z] [a-z]{2,}")
ASKS = re.compile(
    r"(^|[;:.,] (or |and |so |then )?)(set|unset|use|try|give|pass|add|name|choose|remove|raise|"
    r"lower|write|make|install|run|see)\b|; read\b|\b(you should|to fix|instead)\b",
    re.IGNORECASE,
)


@cache
def modules():
    paths = sorted((ROOT / "probing").rglob("*.py"))
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_bytes()) for path in paths}


def is_from_the_table(node):
    return isinstance(node, ast.Call) and ast.unparse(node.func).startswith("Notice.")


def prose_in(node, variables):
    """The phrases that an expression has, or takes from variables and its module's functions."""
    if isinstance(node, ast.Constant) and PROSE.search(str(node.value)):
        yield node.value
    elif isinstance(node, ast.Name):
        others = {name: values for name, values in variables.items() if name != node.id}
        for value in variables.get(node.id, ()):
            yield from prose_in(value, others)
    elif isinstance(node, ast.Attribute):
        if ast.unparse(node.value) == "self":
            yield from prose_in(ast.Name(f"self.{node.attr}"), variables)
        elif not isinstance(node.value, ast.Name):
            yield from prose_in(node.value, variables)
    elif not is_from_the_table(node):
        for child in ast.iter_child_nodes(node):
            yield from prose_in(child, variables)


def expressions_of_notices(function):
    for node in ast.walk(function):
        match node:
            case ast.Call(func, args) if GIVES.fullmatch(ast.unparse(func)):
                yield from args
            case ast.Assign([target], value) | ast.AugAssign(target, _, value):
                if HOLDS.fullmatch(ast.unparse(target).rstrip("']")):
                    yield value
            case ast.keyword("notices", value):
                yield value
    if MAKES.fullmatch(function.name):
        yield from results_of(function)


def results_of(function):
    exits = (ast.Return, ast.Yield, ast.YieldFrom)
    return [node.value for node in ast.walk(function) if isinstance(node, exits) and node.value]


def strays(tree):
    """The notices that a module words, or warns of, by itself."""
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    for node in ast.walk(tree):
        is_warning = isinstance(node, ast.Call) and WARNS.fullmatch(ast.unparse(node.func))
        if is_warning and not is_from_the_table(node.args[0]):
            yield ast.unparse(node)
        if isinstance(node, ast.FunctionDef) and (expressions := [*expressions_of_notices(node)]):
            variables = {f"self.{each.name}": results_of(each) for each in functions}
            variables |= {each.name: results_of(each) for each in functions if each in tree.body}
            for inner in ast.walk(node):
                match inner:
                    case ast.Assign([ast.Name(name)], value) | ast.NamedExpr(ast.Name(name), value):
                        variables.setdefault(name, []).append(value)
            for expression in expressions:
                yield from prose_in(expression, variables)


@pytest.mark.parametrize(
    "body",
    [
        "self.notify(f'{count} texts are cut')",
        "text = 'texts are cut'; self.notify(f'in {split}, {text}')",
        "measurements.notices.append(Notice.CUT() + '; set a limit')",
        "entry['notices'] = ['texts are cut']",
        "file.remark(line, 'rows left out')",
        "replace(outcome, notices=('it has diverged',))",
        "yield 'texts are cut'",
        "yield from cuts()\ndef cuts(): return ['texts are cut']",
        "logger.warning('%s', text)",
        "warnings.warn(text)",
    ],
)
def test_a_notice_that_is_made_elsewhere_is_found(body):
    assert list(strays(ast.parse(f"def find_notices(): {body}")))


def test_no_notice_is_made_outside_the_table():
    found = {name: set(strays(tree)) for name, tree in modules().items()}
    found = {name: texts for name, texts in found.items() if texts}
    assert found == {
        "probing/data/notices.py": {"logger.warning('%s', notice)"},
        "probing/report/content.py": {"All tasks"},  # a heading over notices
    }


def test_every_notice_is_given_somewhere_and_with_its_fields():
    used = set()
    for node in (node for tree in modules().values() for node in ast.walk(tree)):
        match node:
            case ast.Attribute(ast.Name("Notice"), name):
                used.add(name)
            case ast.Call(ast.Attribute(ast.Name("Notice"), name), _, keywords):
                fields = {
                    field for _, field, _, _ in Formatter().parse(Notice[name].value) if field
                }
                given = {keyword.arg for keyword in keywords}
                assert None in given or given == fields, name
    assert used == Notice.__members__.keys()


def test_no_notice_asks_for_anything():
    assert ASKS.search("3 texts are cut; set max_seq_len") and ASKS.search("It failed. Try l2")
    assert [notice.name for notice in Notice if ASKS.search(notice.value)] == []
