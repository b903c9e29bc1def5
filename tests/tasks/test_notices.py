"""Every warning about a task reaches the terminal once, the results file and the report."""

import html
import re

from tests.processes import ROOT

WARNS = re.compile(r"\b(logger|logging|warnings)\.(warn|error|critical|log\b)")
ABOUT_NO_TASK = {"download.py", "notices.py"}


def test_tasks_and_data_warn_through_notices_alone():
    assert WARNS.search('logger.warning("%s", name)') and WARNS.search("warnings.warn(text)")
    paths = [path for part in ("tasks", "data") for path in (ROOT / "probing" / part).rglob("*.py")]
    warning = {path.name for path in paths if WARNS.search(path.read_text(encoding="utf-8"))}
    assert warning == ABOUT_NO_TASK


def test_a_notice_is_logged_once_stored_and_shown(run, tmp_path, caplog):
    rows = [f"the {noun} {'a ' * i}\t{noun}" for noun in ("cat", "dog") for i in range(20)]
    (tmp_path / "a.tsv").write_text("\n".join(["text\tlabel", *rows]))
    task = {"kind": "sentence", "train": tmp_path / "a.tsv"}
    results = run(tasks={"t": task}, max_seq_len=8, max_epochs=1)
    notices = results.tasks["t"]["notices"]
    for wanted in "is held out", "train are cut to 8":
        assert sum(wanted in notice for notice in notices) == 1
    report = html.unescape((results.folder / "report.html").read_text(encoding="utf-8"))
    for notice in notices:
        assert caplog.messages.count(notice) == 1
        assert notice.removeprefix("t: ") in report
