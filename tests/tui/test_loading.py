"""Partial loads, and the polling of `--watch` with simulated inputs and no real delay."""

from unittest.mock import Mock

import pytest

from perfdive import loaders
from perfdive.model import InputError
from perfdive.tui.loading import DatasetLoader
from tests.support.binaries import compile_binary


@pytest.fixture
def sleep_durations(monkeypatch):
    durations = []
    monkeypatch.setattr("perfdive.tui.loading.time.sleep", durations.append)
    return durations


def create_loader(stamps, *, is_remote):
    loader = DatasetLoader(Mock(is_remote=is_remote, get_stamp=Mock(side_effect=stamps)), is_watched=True)
    loader.load_dataset()
    return loader


def test_remote_host_is_polled_every_five_seconds(sleep_durations):
    create_loader(["a", "a", "a", "b"], is_remote=True).wait_for_change()
    assert sleep_durations == [5, 5, 5]


def test_local_change_is_reported_once_stable(sleep_durations):
    create_loader(["a", "b", "c", "c"], is_remote=False).wait_for_change()
    assert len(sleep_durations) == 3


def test_unreachable_host_raises_and_reloads_on_recovery(sleep_durations):
    loader = create_loader(["a", InputError("board", "connection refused"), "a"], is_remote=True)
    with pytest.raises(InputError, match="connection refused"):
        loader.wait_for_change()
    loader.wait_for_change()
    assert sleep_durations == [5, 5]


@pytest.mark.parametrize("has_profiles", [False, True])
def test_first_load_waits_for_hashes_only_if_profiles_are_compared(tmp_path, has_profiles):
    paths = tmp_path / "old", tmp_path / "new"
    for path in paths:
        compile_binary(
            path / "app", f'char *name = "{tmp_path}"; int main() {{ __asm__(".fill 100000, 1, 0xb8"); }}'
        )
        if has_profiles:
            (path / "app.folded").write_text("main;parse 90\nmain 10\n")
    inputs = Mock(load=Mock(side_effect=lambda _: loaders.load(*paths)))
    loader = DatasetLoader(inputs)
    dataset = loader.load_partial_dataset()
    assert (dataset.symbols["md5"].count() > 0) is has_profiles
    assert loader.complete_dataset(dataset).symbols["md5"].count() > 0
    assert inputs.load.call_count == 1 and loader.partial_dataset is None
