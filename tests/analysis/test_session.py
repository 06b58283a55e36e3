"""The session's cache of results."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import pytest

from perfdive.analysis.session import Session
from perfdive.model import Dataset


def test_threads_compute_a_result_once():
    session, barrier, calls = Session(Dataset()), Barrier(4), []

    def get_result(_):
        barrier.wait()
        return session.get_or_compute("function", "key", lambda: calls.append(sum(range(500_000))))

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(get_result, range(4))) == [None] * 4
    assert len(calls) == 1


def test_failed_computation_is_repeated():
    session = Session(Dataset())
    with pytest.raises(ZeroDivisionError):
        session.get_or_compute("function", "key", lambda: 1 / 0)
    assert session.get_or_compute("function", "key", lambda: 7) == 7


def request_results(session, keys):
    """Return those of `keys` that had to be computed."""
    computed = []
    for key in keys:
        session.get_or_compute("function", key, partial(computed.append, key))
    return "".join(computed)


def test_least_recently_used_result_is_evicted():
    assert request_results(Session(Dataset()), "abcdaeab") == "abcdeb"


def test_speculative_results_evict_no_others():
    session = Session(Dataset())
    request_results(session, "abcd")
    with session.speculate():
        assert request_results(session, "auvwxyzu") == "uvwxyz"
    assert request_results(session, "abcdu") == ""


def test_speculation_drops_the_previous_results_that_were_not_requested():
    session = Session(Dataset())
    with session.speculate():
        request_results(session, "xyz")
    request_results(session, "x")
    with session.speculate():
        assert request_results(session, "y") == ""
    assert request_results(session, "xyz") == "z"


def test_speculation_does_not_take_the_result_of_another_session():
    """A time range has its own session, whose keys equal those of the whole trace."""
    session, other_session = Session(Dataset()), Session(Dataset())
    with session.speculate():
        other_session.get_or_compute("function", "key", lambda: "range")
    assert session.get_or_compute("function", "key", lambda: "whole") == "whole"
