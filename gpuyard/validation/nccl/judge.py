"""Decide whether one all-reduce run proves a healthy fabric."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpuyard.validation.model.reasons import CODES, reason
from gpuyard.validation.model.spec import Published, Threshold
from gpuyard.validation.model.verdict import Action, Reason, Verdict
from gpuyard.validation.nccl.run import Evidence, Half, Run
from gpuyard.validation.nccl.signatures import SIGNATURES

OFF_FABRIC = {"tcp-fallback", "transport-unproven", "wrong-transport"}
_WELL_BELOW_PUBLISHED = 0.85
_SUGGESTED_MARGIN = 0.95


@dataclass(frozen=True)
class Expectation:
    nodes: int
    gpus_per_node: int
    threshold: Threshold | None
    transport: str = "any"
    size_bytes: int | None = None
    """By default, the size in the log's own header."""

    @property
    def ranks(self) -> int:
        return self.nodes * self.gpus_per_node


def faults(run: Run, expected: Expectation) -> list[Reason]:
    """The reasons why the run fails. The list is empty only if the run passes."""
    found = [*_completeness(run, expected), *_correctness(run), *_shape(run, expected)]
    if run.complete and "test-error" in run.evidence.signatures:
        found.append(reason("test-error", "The table is whole, but the log also contains a run that crashed."))
    if expected.nodes > 1 and expected.transport != "any":
        found += transport_faults(run.evidence, expected.transport, run.complete)
    if run.complete and run.busbw is not None and expected.threshold and not expected.threshold.met_by(run.busbw):
        floor = expected.threshold
        message = f"Bus bandwidth is {run.busbw:g} GB/s, short of {floor.busbw:g} (set by {floor.source})."
        found.append(reason("low-bandwidth", message))
    return found


def transport_faults(evidence: Evidence, wanted: str, complete: bool) -> Iterator[Reason]:
    if evidence.transport == "socket":
        yield reason("tcp-fallback", f"NCCL used TCP sockets, not {wanted}.")
    elif evidence.transport == "unknown" and complete:
        yield reason("transport-unproven", f"The log does not show {wanted} in use.")
    elif evidence.transport not in (wanted, "unknown"):
        yield reason("wrong-transport", f"NCCL used {evidence.transport}, not {wanted}.")


def causes(evidence: Evidence, run: Run, *, uses_network: bool = True) -> list[Reason]:
    """Why a run failed, by the texts in its logs, the most telling first."""
    lines = {code: line for code, line in evidence.signatures.items() if code not in evidence.explained}
    # A missing plugin is harmless where the fabric was used all the same, or where no network was needed.
    if evidence.transport in ("ib", "efa") or not uses_network:
        lines.pop("tcp-fallback", None)
    if not uses_network:
        lines.pop("provider-not-efa", None)
    if run.rows and "security-group" in lines:
        lines["peer-died"] = lines.pop("security-group")  # Traffic had been getting through.
    codes = dict.fromkeys(item.code for item in SIGNATURES if item.code in lines)
    found = [quoted(code, lines[code]) for code in codes]
    if evidence.warnings and not run.complete and codes.keys() <= {"test-error", "hang", "gpu-error"}:
        found.append(quoted("nccl-warning", "; ".join(evidence.warnings)))
    return found


def action_for(reasons: Iterable[Reason]) -> Action:
    """For a node whose own test failed. A known cause has its action, and none if it is a setting. Else a reboot."""
    telling = {item.code for item in SIGNATURES} - {"hang", "test-error"}
    cause = next((item.code for item in reasons if item.code in telling), None)
    return CODES[cause].action or "none" if cause else "reboot"


def broken_nvls(evidence: Evidence) -> list[Reason]:
    """A fault even in a run that finished, since the NCCL of a newer training image dies of it."""
    return [quoted("nvls-broken", line)] if (line := evidence.signatures.get("nvls-broken")) else []


def quoted(code: str, line: str) -> Reason:
    return reason(code, f'{CODES[code].meaning}: "{line}".')


def distinct(reasons: Iterable[Reason]) -> list[Reason]:
    """The first reason of each code."""
    by_code: dict[str, Reason] = {}
    for item in reasons:
        by_code.setdefault(item.code, item)
    return list(by_code.values())


def judge_log(runs: Iterable[Run], expected: Expectation, published: Published) -> Verdict:
    """The verdict on a log. If the log contains several all-reduce runs, each must pass, and the worst is shown."""
    chosen, found, unfinished = None, [], Evidence()
    for run in runs:
        if run.collective == "all_reduce" or (run.collective is None and not run.rows):
            own = faults(run, expected) + broken_nvls(run.evidence)
            # Among runs that reached no bandwidth figure, prefer a run that lists its hosts.
            rank = (not own, run.busbw or 0, not run.hosts)
            if chosen is None or rank < (not found, chosen.busbw or 0, not chosen.hosts):
                chosen, found = run, own
            if not run.complete:
                unfinished.add(run.evidence)
    if chosen is None:
        chosen, found = Run(), [reason("no-run")]
    chosen.evidence.add(unfinished)
    if chosen.repeats_rank_zero:
        found.insert(0, reason("mpi-not-joined"))
    warnings = []
    if expected.nodes > 1 and (line := chosen.evidence.gpudirect_off):
        warnings.append(quoted("gpudirect-off", line))
    if chosen.reduced_max_bytes:
        message = f"nccl-tests lowered the largest size to {chosen.reduced_max_bytes:,} bytes to fit the GPU's memory."
        warnings.append(reason("size-reduced", message))
    verdict = Verdict(
        status="failed" if found else "passed",
        reasons=distinct([*causes(chosen.evidence, chosen, uses_network=expected.nodes > 1), *found]) if found else [],
        warnings=warnings,
        nodes=sorted(set(chosen.hosts.values())),
        rounds=int(bool(chosen.rows or chosen.hosts)),
        threshold=expected.threshold.busbw if expected.threshold else None,
        threshold_source=expected.threshold.source if expected.threshold else None,
    )
    return with_figures(verdict, chosen, expected.nodes, published)


def with_figures(verdict: Verdict, run: Run, nodes: int, published: Published) -> Verdict:
    """Add the figures of a run to a verdict whose status and reasons are settled."""
    busbw, reference = run.busbw if run.complete else None, published.for_nodes(nodes)
    off_fabric = OFF_FABRIC & verdict.codes
    on_fabric = run.evidence.transport in ("efa", "ib") and not off_fabric
    is_measured = busbw is not None and (run.nodes or 0) > 1 and on_fabric
    curve = sorted(run.curve.items())
    verdict = verdict.replacing(busbw=busbw, curve=curve, published_busbw=reference, fabric_measured=is_measured)
    if verdict.status != "passed" or busbw is None:
        return verdict
    if reference and busbw < reference * _WELL_BELOW_PUBLISHED:
        message = f"{busbw:g} GB/s passes, but is well below the published {reference:g} for this size of pool."
        return verdict.with_warnings(reason("below-published", message))
    supported = math.floor(busbw * _SUGGESTED_MARGIN / 5) * 5
    if is_measured and not verdict.simulated and supported > (verdict.threshold or 0):
        return verdict.replacing(suggested_constraint=f">= {supported}")
    return verdict


def _completeness(run: Run, expected: Expectation) -> Iterator[Reason]:
    if not run.complete or run.largest is None:
        yield reason("incomplete", f"The run did not finish: it ends after {run.rows} rows.")
        return
    if run.broken_rows:
        yield reason("corrupt-log", f"{run.broken_rows} rows of the table cannot be read.")
    reached, wanted = run.largest.size, expected.size_bytes or run.reduced_max_bytes or run.max_bytes
    if wanted is None:
        yield reason("size-unknown")
        return
    # A sweep need not land on its upper limit. It is short only if one more step would have fitted.
    step, kind = run.step if run.step and not expected.size_bytes else (1, "bytes")
    if (reached * step if kind == "factor" else reached + step) <= wanted:
        why = ", for want of GPU memory" if run.reduced_max_bytes else ""
        yield reason("size-not-reached", f"The run stopped at {reached:,} of {wanted:,} bytes{why}.")


def _correctness(run: Run) -> Iterator[Reason]:
    if run.wrong_rows or run.out_of_bounds or run.footer_failed:
        yield reason("wrong-values", f"The all-reduce returned wrong values, in {run.wrong_rows} rows of the table.")
    elif run.unchecked_rows:
        yield reason("values-unchecked")


def _shape(run: Run, expected: Expectation) -> Iterator[Reason]:
    wanted = f"{expected.ranks} ranks on {expected.nodes} hosts"
    if run.nodes is None:
        if run.complete:
            yield reason("ranks-unknown", f"The log does not list every rank, so it cannot show {wanted}.")
    elif list(Counter(run.hosts.values()).values()) != [expected.gpus_per_node] * expected.nodes:
        message = f"The run had {run.ranks} ranks on {run.nodes} hosts. Expected {wanted}, spread evenly."
        yield reason("wrong-ranks", message)
    elif row := run.largest:
        halves = row.out_of_place, row.in_place
        if not (row.spans_buffer and all(_adds_up(row.size, half, expected.ranks, run) for half in halves)):
            message = f"The largest row does not add up as an all-reduce over {expected.ranks} ranks."
            yield reason("corrupt-log", message)


def _adds_up(size: int, half: Half, ranks: int, run: Run) -> bool:
    """Each column follows from the one before, within what printing rounds away."""
    # A column has a fixed width, so from 1000 GB/s it keeps fewer decimals.
    if not math.isclose(
        half.busbw, half.algbw * 2 * (ranks - 1) / ranks, abs_tol=0.02, rel_tol=2e-4 * (half.busbw >= 1000)
    ):
        return False
    timed = size / half.microseconds / 1000 if half.microseconds else math.inf
    return run.times_are_cpu or math.isclose(half.algbw, timed, rel_tol=0.06, abs_tol=0.01)
