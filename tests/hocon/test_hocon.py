import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyhocon import ConfigFactory

from probing.errors import UserError
from probing.hocon.parse import dump, read

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def plain(document, *path):
    return {
        key: plain(document, *path, key) if isinstance(entry.value, dict) else entry.value
        for key, entry in document.block(*path).items()
    }


def parse(*texts):
    return plain(read([], texts))


@pytest.mark.parametrize(
    "text",
    [
        *["10d", "12h_test", "007", "1.10", "1e-3", ".00001", "true_run", "TRUE", "null", "5 days"],
        *["run#1", "a//b", "~/a/**/*.txt", "a+b@c!?&^", "part[0-9].txt", "$5"],
        *["x,y,x*y", "0,1", "a, b", "pkg.mod:Class", r"C:\new\table", "split=train/a", "größe"],
        *["include", "a,s3://bucket/b", "it's"],
    ],
)
def test_a_bare_value_is_the_text_typed(text):
    assert parse(f"a={text}, b={text} ,c = {text}") == {"a": text, "b": text, "c": text}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=1, a=2", {"a": "2"}),
        ("a=, b=1,", {"a": "", "b": "1"}),
        ("a =\nb =\n  2", {"a": "", "b": "2"}),
        ("a = # why\n  [1]", {"a": ["1"]}),
        ("a=1# note\nb=2 // note\nc=3, # note", {"a": "1", "b": "2", "c": "3"}),
        ('a="x#y, b=2"#note', {"a": "x#y, b=2"}),
        ("a=//host/share", {"a": "//host/share"}),
        ("a = # note", {"a": ""}),
        ('{"a": [1, "", 2,], "b": {"c": null}}', {"a": ["1", "", "2"], "b": {"c": "null"}}),
        ("a = [\n1 # one\n2\n]", {"a": ["1", "2"]}),
        ("a=[], b={}, c=[[]]", {"a": [], "b": {}, "c": [[]]}),
        ("t=a,b, t2 { x = 0,1 }, u.v:2", {"t": "a,b", "t2": {"x": "0,1"}, "u": {"v": "2"}}),
        ("a\n{ x = 1 } b { y = 2 }", {"a": {"x": "1"}, "b": {"y": "2"}}),
        ('"a.b".c = 1, d = ${"a.b".c}', {"a.b": {"c": "1"}, "d": "1"}),
        ('a = """x\n"y"\\n"""', {"a": 'x\n"y"\\n'}),
        (r'a = "\u00e9\t\"\\\d"', {"a": 'é\t"\\\\d'}),
        ("a=1, \\\n b=2", {"a": "1", "b": "2"}),
        ("a\u00a0=\u00a01", {"a": "1"}),
        ("", {}),
    ],
)
def test_syntax(text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=${b}, b=1, b=2", "2"),
        ("a=old, a=${b}, b=${c}/x, c=new", "new/x"),
        ('b=1, a=${b}"_"${b} ${b}', "1_1 1"),
        ("a=x, a=${a}y, a=${a}z", "xyz"),
        ("a=kept, a=${?UNSET_VARIABLE}", "kept"),
        ("a=${UNSET_VARIABLE}, a=replaced", "replaced"),
        ("a=x${?UNSET_VARIABLE}y", "xy"),
        ("a=[x, ${?UNSET_VARIABLE}]", ["x"]),
        ("a=${SET_VARIABLE}", "007"),
        ("SET_VARIABLE=own, a=${SET_VARIABLE}", "own"),
        ("a=[1], a+=2, a+=[3]", ["1", "2", "3"]),
        ("a=x,y, a+=z", ["x", "y", "z"]),
        ("a+=x", ["x"]),
        ("b=[1], a=${b} ${b} [2]", ["1", "1", "2"]),
        ("a{x=1}, a+={y=2}", {"x": "1", "y": "2"}),
        ("a{x=1}, a=${a} {y=2}", {"x": "1", "y": "2"}),
        ("a{x=1}, a=0, a{y=2}", {"y": "2"}),
        ("a={x=1} {x=2, y=3}", {"x": "2", "y": "3"}),
        ("t{x=1, y=1}, a=${t} {y=2}, a.x=3", {"x": "3", "y": "2"}),
        ("t{x=1, y=1}, u=${t} {y=2}, a=${u}, a.z=${v}, v=4, t.x=5", {"x": "5", "y": "2", "z": "4"}),
        ("t{x=[1]}, t.x+=2, a=${t}, a.x+=3", {"x": ["1", "2", "3"]}),
        ("a{x=1, y=${a.x}}, a.x=2", {"x": "2", "y": "2"}),
    ],
)
def test_substitution(text, expected, monkeypatch):
    monkeypatch.setenv("SET_VARIABLE", "007")
    assert parse(text)["a"] == expected


def test_changing_a_block_leaves_its_template_and_siblings():
    tree = parse("t{x=1}, a=${t}, b=${t}", "a.x=2")
    assert tree == {"t": {"x": "1"}, "a": {"x": "2"}, "b": {"x": "1"}}


def test_an_unset_variable_matters_only_where_it_is_read():
    assert read([], ["a=${UNSET_VARIABLE}, b=1"]).entry("b").value == "1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a {\n x = 1", "never closed"),
        ("a = [1,\nb = 2", "never closed"),
        ('a = "x\nb = 2', "never closed"),
        ("}", "closes nothing"),
        ("batch size 3", "expected 'key = value'"),
        ("<<<<<<< HEAD", "expected 'key = value'"),
        ("a = 1 b = 2", "put a comma before 'b = 2'"),
        ('a = "1"b = 2', "put a comma"),
        ("a = x { y = 1 }", "joined to a block"),
        ("a = “x”", "typographic quote"),
        ("a = ${", "expected '${name}'"),
        ("a = ${frist}", "did you mean 'first'"),
        ("a = ${b}, b = ${a}", "depends on itself"),
        ("a = ${first} [1]", "mixes text"),
        ("a = " + "[" * 500, "nested more than"),
        ("a" + ".a" * 500 + " = 1", "nested more than"),
        ('include "absent.conf"', "no config file"),
        ('include "absent*.conf"', "no config file"),
        ('include package("a:b.conf")', "only local files"),
        ('include "bad.conf"', "includes itself"),
    ],
)
def test_errors_give_file_and_line(text, message, tmp_path):
    path = tmp_path / "bad.conf"
    path.write_text(f"# a comment\nfirst = 1\n{text}\n", encoding="utf-8")
    with pytest.raises(UserError) as error:
        plain(read([path]))
    assert str(error.value).startswith(f"{path}:3: ")
    assert message in str(error.value)


@pytest.mark.parametrize("form", ['url("{}")', '"{}"', 'required(url("{}"))'])
def test_a_url_is_never_opened(form):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.conf"
        with pytest.raises(UserError, match="only local files"):
            parse(f"include {form.format(url)}")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_includes_start_at_the_including_file(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/1.conf").write_text('a = 1, b = 1\nblock { include "../inner.conf" }')
    (tmp_path / "parts/2.conf").write_text("b = 2 # no line end")
    (tmp_path / "inner.conf").write_text("{ c = ${a} }")
    (tmp_path / "top.conf").write_text('a = 0\ninclude required(file("parts/*.conf"))\nd = 4')
    document = read([tmp_path / "top.conf"], ["a=9"])
    assert plain(document) == {"a": "9", "b": "2", "block": {"c": "9"}, "d": "4"}
    assert document.entry("b").place == f"{tmp_path / 'parts/2.conf'}:1"


def test_a_circle_of_includes_is_an_error(tmp_path):
    (tmp_path / "a.conf").write_text('include "b.conf"')
    (tmp_path / "b.conf").write_text('include "a.conf"')
    with pytest.raises(UserError, match=r"circle: .*a\.conf -> .*b\.conf -> .*a\.conf"):
        read([tmp_path / "a.conf"])


def test_a_bundled_config_stands_in_for_a_path_only_as_jiant_names_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not read(["base.conf"]).notices
    (notice,) = read(["config/base_roberta.conf"]).notices
    assert "config/base_roberta.conf" in notice and "bundled" in notice
    for name in "config/base.conf", "typo/base_roberta.conf":
        with pytest.raises(UserError, match="for the bundled one, write just base"):
            read([name])
    with pytest.raises(UserError, match=r"did you mean 'base_roberta\.conf'"):
        read(["base_robrta.conf"])

    (tmp_path / "base.conf").write_text('include "base.conf"\ninput_module = own')
    tree = plain(read(["base.conf"]))
    assert tree["input_module"] == "own" and "target_tasks" in tree


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, line_end, tmp_path):
    text = "a = é \t\n\n# note\nb {\n\tc = [1,\n2]\n}".replace("\n", line_end)
    (tmp_path / "a.conf").write_bytes(text.encode(encoding))
    assert plain(read([tmp_path / "a.conf"])) == {"a": "é", "b": {"c": ["1", "2"]}}


def test_other_encodings_pass_in_comments_only(tmp_path):
    path = tmp_path / "a.conf"
    path.write_bytes("# é\na = 1".encode("cp1252"))
    assert plain(read([path])) == {"a": "1"}
    path.write_bytes("# é\na = é".encode("cp1252"))
    with pytest.raises(UserError, match=r":2: .*UTF-8"):
        read([path])


texts = st.text() | st.text(' \t\n"\\${}[],#/=:.u0é') | st.sampled_from(["007", "null", "${a}"])
values = texts | st.lists(texts, max_size=3)
blocks = st.dictionaries(texts, values, max_size=3)


@seeded
@given(st.dictionaries(texts, values | blocks, max_size=4))
def test_dump_reads_back(tree):
    assert parse(dump(tree)) == tree


@pytest.mark.parametrize("text", ["Q:\nIs {text} so?", ".\t0", "C:\\new\nline", '..\\"\rx'])
def test_dump_reads_back_a_text_that_starts_as_a_path_does(text):
    assert parse(dump({text: [text]})) == {text: [text]}


def test_dump_is_plain_hocon():
    tree = {"a": 1e-06, "b": [0, -1], "c": True, "d": {"e": "007", "f": 'é\\"${x}'}, "g": None}
    assert ConfigFactory.parse_string(dump(tree)) == tree


fragments = [*'ab1 \n"\\{}[],#=:.$', "${a}", "${?b}", "a=", "b=", "+=", "//", '"""']


@settings(seeded, max_examples=400)
@given(st.lists(st.sampled_from(fragments), max_size=12).map("".join))
def test_any_text_is_read_or_refused_cleanly(text):
    try:
        read([], [f"a={text}"]).block("a")
    except UserError as error:
        assert str(error).startswith("--overrides: ")


def test_an_included_substitution_looks_in_its_block_and_then_at_the_root(tmp_path):
    (tmp_path / "part.conf").write_text("own = 1, near = ${own}, far = ${outer}, b { c = ${own} }")
    (tmp_path / "top.conf").write_text('own = 2, outer = 3, t.u { include "part.conf" }')
    block = plain(read([tmp_path / "top.conf"], ["t.u.own = 4"]), "t", "u")
    assert block == {"own": "4", "near": "4", "far": "3", "b": {"c": "4"}}


def test_a_look_back_into_a_block_keeps_its_keys():
    assert parse("t { u { v = 1 } }, t = ${t.u}, t { u = 2 }") == {"t": {"u": "2", "v": "1"}}


def test_a_quoted_windows_path_gains_no_tab_in_silence():
    with pytest.raises(UserError, match=r"\\t is a control character; write a path with /"):
        parse(r'a = "D:\sets\test.tsv"')
    with pytest.raises(UserError, match="control character"):
        parse(r'a = "D:\test"')
    sound = read([], [r'a = "D:\sets\dev", b = "D:\\sets\\test", c = "one\ntwo"'])
    assert plain(sound) == {"a": r"D:\sets\dev", "b": r"D:\sets\test", "c": "one\ntwo"}
    assert not sound.notices


def linked(first, link, count):
    return ", ".join([f"a0 = {first}", *(f"a{i + 1} = {link % {'i': i}}" for i in range(count))])


@pytest.mark.parametrize(
    ("first", "link", "count"),
    [
        ("x", "${a%(i)d}", 101),
        ("x", "[[[[[[[[[[${a%(i)d}]]]]]]]]]]", 90),
        ('""', "${a%(i)d}${a%(i)d}", 40),
        ("x" * 5000, "${a%(i)d}${a%(i)d}", 10),
    ],
    ids=["chain", "nested chain", "doubling", "size"],
)
def test_substitutions_over_a_limit_are_refused(first, link, count):
    with pytest.raises(UserError, match="over the limit of 100 in a chain"):
        read([], [linked(first, link, count)]).entry(f"a{count}")


def test_long_configs_within_the_limits_are_read():
    assert read([], [linked("x", "${a%(i)d}", 100)]).entry("a100").value == "x"
    assert parse("a += x\n" * 1100)["a"] == ["x"] * 1100


@pytest.mark.parametrize(("count", "copies"), [(101, 1), (40, 2)])
def test_includes_over_a_limit_are_refused(count, copies, tmp_path):
    for i in range(count + 1):
        (tmp_path / f"{i}.conf").write_text(f'include "{i + 1}.conf"\n' * copies * (i < count))
    with pytest.raises(UserError, match="over the limit of 100 levels or 1,000 in all"):
        read([tmp_path / "0.conf"])


def test_a_huge_file_is_no_config(tmp_path):
    (tmp_path / "a.conf").write_text("#" * (4 * 2**20 + 1))
    with pytest.raises(UserError, match="over the limit of 4,194,304 bytes"):
        read([tmp_path / "a.conf"])
