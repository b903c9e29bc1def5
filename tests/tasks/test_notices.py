"""Every warning about a task reaches the terminal once, the results file and the report."""

import html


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
