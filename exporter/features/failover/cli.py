"""`payrate failover` and its subcommands."""

import getpass
import os
from typing import Annotated

from cyclopts import App, Parameter

from exporter.config.value_types import make_choice_parser
from exporter.console.converters import make_converter
from exporter.console.options import DEFAULT_OPTIONS, CommonOptions, Count, OptionalText, OutputFormat, RequiredText
from exporter.console.output import print_json
from exporter.console.storage import run_with_storage
from exporter.domain.errors import PayrateError
lazy from exporter.features.failover.cli_output import print_decision, print_details, print_failovers
lazy from exporter.features.failover.decisions import Action, Decision
lazy from exporter.features.failover.factory import FailoverServices, build_failover_services
lazy from exporter.features.failover.json_documents import (
    build_details_document,
    build_failover_document,
    build_list_document,
)
lazy from exporter.features.failover.recovery import RecoveryCache
lazy from exporter.storage.context import StorageContext

_DEFAULT_LIMIT = 50
# Repeats guard.RESTORE_STEP_PERCENTS, as importing that module would slow down --help.
_RESTORE_STEPS = ("5", "25", "100")


def _parse_restore_step(text: str) -> int:
    return int(make_choice_parser(*_RESTORE_STEPS)(text.rstrip("%")))


type _IdOrChannel = Annotated[
    RequiredText, Parameter(name="id|channel", help="A failover's id, or a channel for its latest.")
]
type _Limit = Annotated[Count, Parameter(help="The maximum number of failovers to list.")]
type _Actor = Annotated[OptionalText, Parameter(name="--by", metavar="NAME", help="Who decides. Default: the OS user.")]
type _Backup = Annotated[OptionalText, Parameter(metavar="NAME", help="The backup to use instead of the proposed one.")]
type _Reason = Annotated[OptionalText, Parameter(metavar="TEXT", help="For the audit log. An override requires it.")]
type _Override = Annotated[
    bool, Parameter(show_default=False, help="Accept an unverified backup, or a step without evidence.")
]
type _RestoreStep = Annotated[
    int | None,
    Parameter(
        name="--to",
        converter=make_converter(_parse_restore_step),
        metavar="|".join(_RESTORE_STEPS),
        help="The percentage to restore to. Default: the next step.",
    ),
]

app = App(name="failover")


@app.default
def run_default(
    *, limit: _Limit = _DEFAULT_LIMIT, output_format: OutputFormat = "table", options: CommonOptions = DEFAULT_OPTIONS
) -> None:
    run_list(limit=limit, output_format=output_format, options=options)


@app.command(name="list", help="List failovers. This is the default.")
def run_list(
    id_or_channel: Annotated[
        OptionalText, Parameter(name="id|channel", help="List only this failover, or this channel's.")
    ] = None,
    /,
    *,
    limit: _Limit = _DEFAULT_LIMIT,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    async def list_and_print(storage: StorageContext) -> None:
        failovers = await _build_services(storage).queries.search_failovers(id_or_channel, limit)
        if output_format == "json":
            print_json(build_list_document(failovers))
        elif failovers:
            print_failovers(failovers, storage.config.timezone)
        else:
            print("No failovers.")

    run_with_storage(options, list_and_print)


@app.command(name="show", help="Compare a channel's backups, and show the audit log.")
def run_show(
    id_or_channel: _IdOrChannel, /, *, output_format: OutputFormat = "table", options: CommonOptions = DEFAULT_OPTIONS
) -> None:
    async def read_and_print(storage: StorageContext) -> None:
        details = await _build_services(storage).queries.read_details(id_or_channel)
        if not details:
            raise PayrateError(f"{id_or_channel!r} is neither a failover's id nor a configured channel")
        if output_format == "json":
            print_json(build_details_document(details))
        else:
            print_details(details, storage.config.timezone)

    run_with_storage(options, read_and_print)


@app.command(name="approve", help="Approve a proposed failover.")
def run_approve(
    id_or_channel: _IdOrChannel,
    /,
    *,
    actor: _Actor = None,
    backup: _Backup = None,
    override: _Override = False,
    reason: _Reason = None,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    _validate_override(reason, override=override)
    _run_decision(
        _build_decision("approve", id_or_channel, actor, backup=backup, reason=reason), output_format, options
    )


@app.command(name="reject", help="Reject a proposed failover.")
def run_reject(
    id_or_channel: _IdOrChannel,
    /,
    *,
    actor: _Actor = None,
    reason: _Reason = None,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    _run_decision(_build_decision("reject", id_or_channel, actor, reason=reason), output_format, options)


@app.command(name="restore", help="Restore a drained channel by one step.")
def run_restore(
    id_or_channel: _IdOrChannel,
    /,
    *,
    actor: _Actor = None,
    target_percent: _RestoreStep = None,
    override: _Override = False,
    reason: _Reason = None,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    _validate_override(reason, override=override)
    if override and not target_percent:
        raise PayrateError("--override requires --to, so that repeating the command does not restore a second step")
    decision = _build_decision("restore", id_or_channel, actor, target_percent=target_percent, reason=reason)
    _run_decision(decision, output_format, options)


@app.command(name="drain", help="Drain a channel again during its restore.")
def run_drain(
    id_or_channel: _IdOrChannel,
    /,
    *,
    actor: _Actor = None,
    backup: _Backup = None,
    override: _Override = False,
    reason: _Reason = None,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    _validate_override(reason, override=override)
    _run_decision(_build_decision("drain", id_or_channel, actor, backup=backup, reason=reason), output_format, options)


@app.command(name="propose", help="Reopen a rejected or lapsed proposal.")
def run_propose(
    id_or_channel: _IdOrChannel,
    /,
    *,
    actor: _Actor = None,
    output_format: OutputFormat = "table",
    options: CommonOptions = DEFAULT_OPTIONS,
) -> None:
    _run_decision(_build_decision("propose", id_or_channel, actor), output_format, options)


def _validate_override(reason: str | None, *, override: bool) -> None:
    if override != bool(reason):
        raise PayrateError("--override and --reason must be used together")


def get_os_user() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container may run under a user id that has no name
        return str(os.getuid())


def _build_decision(
    action: Action,
    id_or_channel: str,
    actor: str | None,
    *,
    backup: str | None = None,
    target_percent: int | None = None,
    reason: str | None = None,
) -> Decision:
    # Anyone with access to Redis can pass any --by, so the audit log also records the OS user.
    os_user = f"OS user {get_os_user()}"
    audited_actor = f"{actor} (command line, {os_user})" if actor else f"{os_user} (command line)"
    return Decision(action, id_or_channel, audited_actor, backup, target_percent, reason or "")


def _build_services(storage: StorageContext) -> FailoverServices:
    """A command is a separate process, so it starts with an empty recovery cache."""
    return build_failover_services(storage, RecoveryCache())


def _run_decision(decision: Decision, output_format: str, options: CommonOptions) -> None:
    async def apply_and_print(storage: StorageContext) -> None:
        services = _build_services(storage)
        failover = await services.decisions.apply_decision(decision)
        audit_entry = await services.queries.read_latest_audit_entry(failover.id, decision.actor)
        failover = await services.delivery.push_weight_and_wait(failover)
        if output_format == "json":
            print_json(build_failover_document(failover))
        else:
            print_decision(failover, audit_entry, storage.config.timezone)
        if failover.has_pending_push:
            raise PayrateError("the decision is stored, but its weight is not pushed yet; `payrate serve` retries")

    run_with_storage(options, apply_and_print)
