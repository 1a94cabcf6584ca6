"""The arithmetic behind published figures and verdicts."""

import statistics
import time

import pytest

from benchmarks.cases import CASES, WITH_PARTS
from benchmarks.table import table_row
from benchmarks.timing import US, Result, geometric_mean, rest


def cells(result):
    return [cell.strip() for cell in table_row(1, result).split("|")[3:-1]]


def test_the_target_is_against_the_fastest_peer_that_is_not_set_aside():
    rounds = {US: [0.002, 0.003, 0.009], "slow": [0.008] * 3, "fast": [0.004] * 3, "fastest": [0.001] * 3}
    row = cells(Result("c", rounds, 0.8, aside={"fastest": None}))
    assert row == ["3.0 ms", "fast: 4.0 ms", "0.75 (0.50–2.25)", "≤ 0.8, met", "slow: 8.0 ms; fastest: 1.0 ms"]
    assert not Result("c", rounds, 0.8).is_met


@pytest.mark.parametrize(("peer", "copy", "is_met"), [(6, 1, True), (5, 2, True), (5, 1.9, False)])
def test_either_of_two_limits_is_enough(peer, copy, is_met):
    assert Result("c", {US: [3], "peer": [peer], "copy": [copy]}, 0.5, aside={"copy": 1.5}).is_met == is_met


def test_rows_hold_bytes_and_shares():
    assert cells(Result("c", {US: [3e8], "peer": [2e8]}, 1, "MB"))[:2] == ["300.0 MB", "peer: 200.0 MB"]
    share = Result("c", {US: [10, 20, 40], "peak": [9] * 3}, 1 / 0.9, is_share=True)
    assert cells(share)[2:4] == ["45% (22%–90%)", "≥ 90%, MISSED"]


def test_the_geometric_mean_is_of_each_cases_median_ratio_to_its_own_best_peer():
    first = Result("a", {US: [1, 9, 2], "x": [4, 4, 4], "y": [5, 5, 5]})
    second = Result("b", {US: [8, 1, 16], "x": [2, 2, 2], "y": [1, 1, 1]})
    assert statistics.median(geometric_mean("c", [first, second], 1).ratios) == pytest.approx((2 / 4 * 8 / 1) ** 0.5)


def test_a_turn_waits_for_a_thread_that_still_spins(monkeypatch):
    spent = iter([0, 0.02, 0.02, 0.03, 0.03, 0.03, "not reached"])
    monkeypatch.setattr(time, "process_time", lambda: next(spent))
    rest()
    assert next(spent) == "not reached"


def test_cases_are_found_and_their_helpers_are_not():
    assert {"sdot": "operators", "real_models": "models"}.items() <= CASES.items()
    assert "memory_bound" in WITH_PARTS and "sdot" not in WITH_PARTS and "against_blas" not in CASES
