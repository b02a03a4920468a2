"""The paper notebooks, end to end."""

import json
import re
from importlib.resources import files
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest
from nbformat import v4

from xaipaper.studies.records import read_run, record_run
from xaipaper.studies.reproduce import PAPERS, settings_class
from xaipaper.studies.run import Run, Source

OUTPUTS = {
    "masonry": ("1 2 3 4 5 6 7", "1 2 3 4"),
    "cracktip": ("1a 1b 1c 2 _lambda", "1 2 3 4 5 6 7 8 9"),
    "crackmorph": ("2 3 4 5 6 7 8 9 10", "2 6"),
}


def notebook(paper):
    return str(files("xaipaper.notebooks") / f"{paper}.ipynb")


@pytest.mark.parametrize("paper", PAPERS)
def test_a_notebook_declares_exactly_its_parameters(paper):
    assert set(papermill.inspect_notebook(notebook(paper))) == set(settings_class(paper).model_fields)


@pytest.mark.parametrize("paper", PAPERS)
def test_smoke_gives_every_table_and_figure(cli, paper):
    status, printed = cli("reproduce", paper, "--profile", "smoke")
    assert status == 0, printed
    (folder,) = Path("figures/runs").glob(f"{paper}-smoke-generated-*")
    tables, figures = (names.split() for names in OUTPUTS[paper])
    expected = [f"table{n}.{kind}" for n in tables for kind in ("csv", "tex")] + [
        f"figure{n}.{kind}" for n in figures for kind in ("png", "pdf")
    ]
    assert {*expected, "scores.csv", "notebook.ipynb"} <= {path.name for path in folder.iterdir()}
    assert all("generated" in path.read_text() for path in [*folder.glob("*.csv"), *folder.glob("*.tex")])
    claims = pd.read_csv(folder / "claims.csv")
    assert list(claims) == ["claim", "published", "ours", "scope", "verdict"] and set(claims.scope) == {"analogue"}
    assert "too little data" in set(claims.verdict)
    assert (
        claims.claim.tolist() == pd.read_csv(files("xaipaper.assets") / f"published/{paper}_claims.csv").claim.tolist()
    )
    report = (folder / "report.html").read_text()
    assert report.count("<img") >= len(figures) and not re.search(r'(src|href)="http', report)
    assert cli("record", folder)[0] == 0
    assert read_run(Path(f"figures/{paper}/smoke-generated"))["finished"]


def test_papermill_alone_searches_and_a_rerun_trains_nothing(tmp_path):
    def run(name):
        parameters = {
            "profile": "smoke",
            "out": name,
            "tuning": "search",
            "trials": "2",
            "segment_sweep": "[8]",
            "pretrained": "false",
        }
        papermill.execute_notebook(
            notebook("masonry"), tmp_path / "out.ipynb", parameters, kernel_name="python3", cwd=tmp_path
        )
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("figures/runs/cache/*/*.pt")}

    entries = run("first")
    assert sum(path.parent.name == "run_trial" for path in entries) == 6
    # A damaged entry is computed again, to the same values; the others are not touched.
    damaged = next(path for path in entries if path.parent.name == "train_segmenter")
    damaged.write_bytes(damaged.read_bytes()[:1000])
    again = run("second")
    assert [path for path in again if again[path] != entries.get(path)] == [damaged]
    for table in (tmp_path / "first").glob("*.csv"):
        assert table.read_text() == (tmp_path / "second" / table.name).read_text()
    assert json.loads((tmp_path / "first/run.json").read_text())["parameters"]["segment_sweep"] == [8]
    assert (tmp_path / "first/report.html").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["mason"], "Did you mean 'masonry'"),
        (["masonry", "--profile", "fast"], "Unknown profile 'fast'"),
        (["masonry", "--profile", "paper"], "--data"),
        (["masonry", "--data", "absent"], "absent does not exist"),
        (["masonry", "-p", "epoch", "3"], "Did you mean 'epochs'"),
        (["masonry", "-p", "size", "100"], "size cannot be '100'"),
        (["masonry", "-p", "size"], "-p NAME VALUE"),
        (["cracktip", "-p", "sweep", "[1,x]"], "sweep cannot be 'x'"),
        (["all", "--data", "."], "masonry does not exist"),
        (["masonry", "--data", "."], "holds no photos"),
    ],
)
def test_bad_input_stops_before_any_work(cli, words, message):
    status, printed = cli("reproduce", *words)
    assert status == 2 and message in printed and "Traceback" not in printed
    assert not Path("figures").exists()


def start(out, seed, third_party=False):
    settings = settings_class("masonry").resolve({"profile": "smoke", "out": out, "cache": out / "cache", "seed": seed})
    return Run(settings, Source("photos", "two photos", "0", third_party), [])


def test_no_run_replaces_another_or_a_users_file(tmp_path):
    start(tmp_path, 1).table("1", pd.DataFrame({"seed": [1]}), "First.")
    start(tmp_path, 2).table("2", pd.DataFrame({"seed": [2]}), "Second.")
    (earlier,) = (tmp_path / "previous").iterdir()
    assert (earlier / "table1.csv").exists() and not (tmp_path / "table1.csv").exists()
    (tmp_path / "run.json").unlink()
    with pytest.raises(ValueError, match="could be overwritten"):
        start(tmp_path, 3)


def test_pictures_of_other_peoples_data_are_not_recorded(cli, tmp_path):
    from xaipaper.reporting.pictures import panels

    run = start(tmp_path / "run", 1, third_party=True)
    run.figure("1", panels(1, 1)[0], "Photos.", shows_data=True)
    run.figure("2", panels(1, 1)[0], "A chart.")
    assert cli("record", "run")[0] == 2  # not finished
    run.finish()
    cli("record", "run")
    assert sorted(path.name for path in Path("figures/masonry/smoke-photos").iterdir()) == ["figure2.png", "run.json"]


def test_a_large_table_is_recorded_gzipped_and_leaves_no_stale_copy(tmp_path):
    run = start(tmp_path / "run", 1)
    for rows, name in [(10, "scores.csv"), (40_000, "scores.csv.gz"), (10, "scores.csv")]:
        run.scores(pd.DataFrame({"value": range(rows)}))
        run.finish()
        record = record_run(run.folder, tmp_path / "figures")
        assert {path.name for path in record.iterdir()} == {name, "run.json"}
        assert pd.read_csv(record / name).value.tolist() == list(range(rows))


def test_a_long_run_on_generated_data_becomes_the_notebooks_outputs(tmp_path):
    run, source = tmp_path / "run", tmp_path / "nbs/papers/masonry.ipynb"
    run.mkdir(), source.parent.mkdir(parents=True)
    record = {"format": 1, "finished": True, "paper": "masonry", "files": {}}
    (run / "run.json").write_text(
        json.dumps(record | {"parameters": {"profile": "long"}, "data": {"name": "generated"}})
    )
    shown = v4.new_output("execute_result", {"text/plain": "2"}, execution_count=7)
    injected, computed = v4.new_code_cell("out = '/private'"), v4.new_code_cell("1 + 1", outputs=[shown])
    nbformat.write(v4.new_notebook(cells=[injected, computed]), run / "notebook.ipynb")
    nbformat.write(v4.new_notebook(cells=[v4.new_code_cell("1 + 1")]), source)
    record_run(run, tmp_path / "figures")
    (cell,) = nbformat.read(source, 4).cells
    assert cell.outputs[0].data == {"text/plain": "2"}
    nbformat.write(v4.new_notebook(cells=[v4.new_code_cell("1 + 2")]), source)
    with pytest.raises(ValueError, match="has changed"):
        record_run(run, tmp_path / "figures")
