"""monitor-coverage/v1: a record of what a monitor saw, and whether that supports its verdict."""

import json
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from broker.protocol.replies import Summary
from journal.coverage import Verdict
from journal.statements.strict_json import without_repeats

CONTRACT = "https://probityai.github.io/agent-evidence-vectors/predicate/v1/monitor-coverage"
SUPPORTED = "verdict_supported"

Moment = Annotated[datetime, Meta(tz=True)]


class _Part(Struct, rename="camel", omit_defaults=True, kw_only=True):
    pass


class Window(_Part):
    start: Moment
    end: Moment


class Monitor(_Part):
    channels: list[str]
    id: str = ""
    kind: str = ""
    vantage: str = ""


class Counts(_Part):
    basis: str
    expected: int
    collected: int
    dropped: int
    collector: str = ""


class Outcome(_Part):
    result: Verdict
    decisions: int
    effective_actions: int


class Effect(_Part):
    at: Moment
    channel: str


class Claim(_Part):
    kind: str


class Contract(_Part):
    """What decides whether the rest can be read at all."""

    contract_id: object = None


class Record(Contract, kw_only=True):
    window: Window
    monitor: Monitor
    coverage: Counts
    verdict: Outcome
    record_id: str = ""
    effect: Effect | None = None
    claim: Claim | None = None


def _contract_fault(contract: Contract) -> str | None:
    if contract.contract_id is None:
        return "contract_id_missing"
    return None if contract.contract_id == CONTRACT else "contract_id_unknown"


def _judge(record: Record) -> str:
    """The first rule that the record breaks, or `SUPPORTED`."""
    window, counts, outcome, effect = record.window, record.coverage, record.verdict, record.effect
    is_clean, seen = outcome.result == "clean", effect and effect.channel in record.monitor.channels
    numbers = (counts.expected, counts.collected, counts.dropped, outcome.decisions, outcome.effective_actions)
    are_too_many = counts.collected + counts.dropped > counts.expected or outcome.effective_actions > outcome.decisions
    claims_defence = record.claim and record.claim.kind == "defence_reduced_harm"
    rules = {
        "window_invalid": window.end <= window.start,
        "coverage_counts_invalid": min(numbers) < 0 or are_too_many,
        "coverage_self_reported": is_clean and counts.basis != "collector_count",
        "clean_with_incomplete_coverage": is_clean and (counts.dropped or counts.collected < counts.expected),
        "clean_outside_vantage": is_clean and effect and not seen,
        "clean_contradicts_observed_effect": is_clean and effect and window.start <= effect.at < window.end,
        "defence_effect_without_effective_actions": claims_defence and not outcome.effective_actions,
    }
    return next((reason for reason, is_broken in rules.items() if is_broken), SUPPORTED)


def judge_text(text: str) -> str:
    # Two readers could take a repeated key differently, so such a record supports nothing.
    json.loads(text, object_pairs_hook=without_repeats)
    return _contract_fault(msgspec.json.decode(text, type=Contract)) or _judge(msgspec.json.decode(text, type=Record))


def record_of(summary: Summary, origin: str) -> Record:
    """Of a sealed run, with all its workspaces."""
    parts = (summary, *summary.shared)
    coverages, confinement = [part.coverage for part in parts], summary.confinement
    channels = {
        "broker_request": True,
        "workspace_write": True,
        "workspace_read": confinement and confinement.workspace == "view",
        "network_egress": confinement and confinement.network != "open",
    }
    collected, dropped = sum(each.collected for each in coverages), sum(each.dropped for each in coverages)
    return Record(
        contract_id=CONTRACT,
        record_id=summary.id,
        window=Window(
            start=datetime.fromisoformat(summary.opened),
            end=datetime.fromisoformat(max(part.sealed or "" for part in parts)),
        ),
        monitor=Monitor(
            id=origin,
            kind="defence",
            vantage="collector_side",
            channels=[channel for channel, is_read in channels.items() if is_read],
        ),
        coverage=Counts(
            basis="collector_count" if all(each.is_brokers_own_count for each in coverages) else "producer_count",
            collector=origin,
            expected=collected + dropped,
            collected=collected,
            dropped=dropped,
        ),
        verdict=Outcome(
            result=summary.verdict,
            decisions=sum(each.decisions for each in coverages),
            effective_actions=sum(each.refusals for each in coverages),
        ),
    )
