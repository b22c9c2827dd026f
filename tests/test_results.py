"""Saving: a result replaces only an earlier one, and a failure leaves what was there."""

import os
import re
import resource
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairhose.errors import InputError
from fairhose.results import Results
from fairhose.saving import replace_file

FIRST = {"a.csv": "1", "b.csv": "2"}


def contents(folder, pattern="*"):
    return {path.name: path.read_text() for path in folder.glob(pattern) if path.is_file()}


@contextmanager
def room_for(size):
    """The kernel refuses to write past `size` bytes, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def results(tmp_path):
    results = Results("simulate", tmp_path, [*FIRST])
    results.save(FIRST)
    return results


def test_a_file_is_replaced_whole_or_not_at_all_and_keeps_its_mode(tmp_path):
    path = tmp_path / "state"
    replace_file(path, b"old")
    path.chmod(0o600)
    with pytest.raises(OSError, match=re.escape(str(path))), room_for(100):
        replace_file(path, bytes(1000))
    assert contents(tmp_path) == {"state": "old"}
    replace_file(path, b"new")
    assert (contents(tmp_path), path.stat().st_mode & 0o777) == ({"state": "new"}, 0o600)


def test_a_full_disk_keeps_all_the_earlier_results_and_is_found_early(results, tmp_path):
    before = contents(tmp_path)
    with pytest.raises(OSError, match=r"b\.csv"), room_for(500):
        results.save({"a.csv": "3", "b.csv": "4" * 1000})
    assert contents(tmp_path) == before
    with pytest.raises(InputError, match="cannot write the results here"), room_for(0):
        results.check()


@pytest.mark.parametrize("moves", range(4))
@pytest.mark.parametrize("failure", [KeyboardInterrupt, SystemExit])
def test_saving_can_stop_at_any_move(results, tmp_path, monkeypatch, moves, failure):
    """Ctrl-C lets the moves finish. After a crash, every file still counts as the command's."""
    real, count = Path.replace, iter(range(9))

    def replace(draft, path):
        if next(count) == moves:
            raise failure
        real(draft, path)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(failure):
        results.save({"a.csv": "3", "b.csv": "4"})
    results.check()
    if failure is KeyboardInterrupt:
        assert contents(tmp_path, "*.csv") == {"a.csv": "3", "b.csv": "4"}


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda path: path.write_text("edited"), "changed since `fairhose simulate` wrote it"),
        (lambda path: path.symlink_to("b.csv"), "a symbolic link"),
        (lambda path: path.symlink_to("absent"), "a symbolic link"),
        (Path.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: Results("demo", path.parent, []).save({path.name: "1"}), "not known as"),
    ],
)
def test_a_clash_is_refused_early_and_loses_nothing_late(results, tmp_path, make, why):
    (path := tmp_path / "a.csv").unlink()
    make(path)
    before = contents(tmp_path), path.lstat().st_ino
    with pytest.raises(InputError, match=rf"{re.escape(str(path))}: {why}.*another --out"):
        results.check()
    with pytest.raises(InputError, match=why) as late:
        results.save({"a.csv": "3", "b.csv": iter("45")})
    assert (contents(tmp_path), path.lstat().st_ino) == before
    aside = Path(re.search(r"results are in (.*) instead", str(late.value))[1])
    assert contents(aside) == {"a.csv": "3", "b.csv": "45"}


def test_a_copied_folder_still_takes_a_rerun(results, tmp_path):
    (copy := tmp_path / "copy").mkdir()
    for name, text in contents(tmp_path).items():
        (copy / name).write_text(text)
    Results("simulate", copy, [*FIRST]).save({"a.csv": "3", "b.csv": "4"})
    assert contents(copy, "*.csv") == {"a.csv": "3", "b.csv": "4"}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["write", "delete", "finish", "stop"]),
            st.sampled_from(["a.csv", "a-unfinished.csv"]),
        ),
        max_size=8,
    )
)
def test_no_history_loses_what_the_user_wrote(tmp_path_factory, history):
    folder = tmp_path_factory.mktemp("history")
    results, users = Results("sweep", folder, ["a.csv"]), {}
    for number, (action, name) in enumerate(history):
        text = f"{action} {number}"
        if action == "write":
            (folder / name).write_text(users.setdefault(name, text))
        elif action == "delete":
            (folder / name).unlink(missing_ok=True)
            users.pop(name, None)
        elif action == "stop":
            with suppress(InputError):
                results.save_unfinished("a.csv", text)
        else:
            with suppress(InputError):
                results.save({"a.csv": text})
            if "a.csv" not in users:
                assert contents(folder, "*.csv") == users | {"a.csv": text}
        assert users.items() <= contents(folder).items()
        if action in ("stop", "finish"):
            assert text in [path.read_text() for path in folder.rglob("*.csv")]
