"""Step 3, the decision: what a person can do with a failover. A new weight is stored with a pending push."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from exporter.config.schema import Config
from exporter.domain.errors import PayrateError
from exporter.features.failover.guard import (
    evaluate_backup,
    format_guard_results,
    get_next_restore_step,
    select_best_backup,
)
from exporter.features.failover.guard_models import GuardContext, GuardResult
from exporter.features.failover.guard_reader import GuardReader
from exporter.features.failover.guard_traffic import estimate_traffic_to_move
from exporter.features.failover.models import DRAINED_PERCENT, FULL_WEIGHT_PERCENT, NEVER, Failover, Phase, WeightChange
from exporter.features.failover.proposals import ProposalService
from exporter.features.failover.recovery import RecoveryService
from exporter.features.failover.repository import FailoverRepository
from exporter.features.failover.transaction import FailoverTransaction

type Action = Literal["approve", "reject", "restore", "drain", "propose"]

MAX_TEXT_LENGTH = 500


class Decision(NamedTuple):
    action: Action
    id_or_channel: str  # a channel selects its latest failover
    actor: str  # for the audit log
    backup: str | None = None  # for `approve` and `drain`; None for the proposed backup
    # For `restore`; None for the next step. With a value, a repeated request cannot restore a second step.
    target_percent: int | None = None
    reason: str = ""  # for the audit log
    expected_state_token: str | None = None  # the `Failover.state_token` of the page that the actor saw

    @property
    def is_override(self) -> bool:
        return bool(self.reason) and self.action != "reject"


class FailoverDecisionError(PayrateError):
    """The guard or the failover's state does not allow the decision. No weight has changed."""


class UnknownFailoverError(FailoverDecisionError):
    """No failover has the decision's id or channel."""


@dataclass(frozen=True, kw_only=True)
class DecisionService:
    failover_repository: FailoverRepository
    guard_reader: GuardReader
    proposal_service: ProposalService
    recovery_service: RecoveryService
    config: Config

    async def apply_decision(self, decision: Decision) -> Failover:
        """Stores `decision` and returns the updated failover. `DeliveryService` pushes its weight.

        Raises FailoverDecisionError. A refusal by the guard or for the failover's state is added to the audit log.
        """
        await self._validate_state_token(decision)
        _validate_texts(decision)
        target = await self._get_target_failover(decision.id_or_channel)
        if decision.action == "restore" and decision.target_percent is None:
            # Resolved outside the transaction, so that a retry after a conflict cannot restore a second step.
            decision = decision._replace(target_percent=get_next_restore_step(target.decided_percent))

        try:
            failover = await self.failover_repository.run_transaction(partial(self._apply_action, target, decision))
        except FailoverDecisionError as error:
            await self.failover_repository.run_transaction(partial(_record_refusal, target, decision, str(error)))
            raise
        self.recovery_service.cache_decision(failover)
        return failover

    async def _validate_state_token(self, decision: Decision) -> None:
        if decision.expected_state_token is None:
            return
        failover = await self.failover_repository.find_failover(decision.id_or_channel)
        if failover and failover.state_token != decision.expected_state_token:
            raise FailoverDecisionError("the failover has changed since you saw it, perhaps by your own first click")

    async def _get_target_failover(self, id_or_channel: str) -> Failover:
        failover = await self.failover_repository.find_failover(id_or_channel)
        if not failover:
            raise UnknownFailoverError(f"no failover has the id or channel {id_or_channel!r}")
        if failover.channel not in self.config.channels:
            raise FailoverDecisionError(
                f"{failover.channel} is not under `channels`; use the config that `payrate serve` runs with"
            )
        return failover

    async def _apply_action(self, target: Failover, decision: Decision, transaction: FailoverTransaction) -> Failover:
        failover = transaction.find_if_latest(target)
        if not failover:
            raise FailoverDecisionError(f"failover {target.id} is over, and {target.channel} has a newer one")
        if failover.is_waiting:
            await self.proposal_service.lapse_if_obsolete(transaction, failover)

        match decision.action:
            case "approve":
                await self._approve_proposal(transaction, failover, decision)
            case "reject":
                _reject_proposal(transaction, failover, decision)
            case "propose":
                await self._reopen_proposal(transaction, failover, decision)
            case "restore":
                await self._restore_next_step(transaction, failover, decision)
            case "drain":
                await self._cancel_restore(transaction, failover, decision)
        return failover

    async def _approve_proposal(self, transaction: FailoverTransaction, failover: Failover, decision: Decision) -> None:
        if not failover.is_waiting:
            raise _make_state_error(failover, "there is nothing to approve")
        failover.original_weight = self.config.get_channel_config(failover.channel).weight
        await self._drain_channel(transaction, failover, decision, audit_action="approved")

    async def _reopen_proposal(self, transaction: FailoverTransaction, failover: Failover, decision: Decision) -> None:
        if failover.phase not in ("rejected", "lapsed"):
            raise _make_state_error(failover, "only a rejected or lapsed one can be reopened")
        failover.phase = "blocked"
        failover.backup = ""
        # The expiry is extended rather than cleared, so that the next proposal creates no second ticket.
        if failover.expires_at != NEVER:
            failover.expires_at = transaction.now + self.config.failover.lifetime
        transaction.record_audit_entry(failover, "reopened", actor=decision.actor)
        await self.proposal_service.lapse_if_obsolete(transaction, failover)
        if not failover.is_waiting:
            raise _make_state_error(failover, "its page has ended")
        await self.proposal_service.update_proposals(transaction, [failover])

    async def _restore_next_step(
        self, transaction: FailoverTransaction, failover: Failover, decision: Decision
    ) -> None:
        if not failover.has_reduced_weight:
            raise _make_state_error(failover, "there is nothing to restore")
        next_percent = get_next_restore_step(failover.decided_percent)
        if decision.target_percent != next_percent:
            raise FailoverDecisionError(
                f"{failover.channel} is at {failover.decided_percent}%, "
                f"so its next step is {next_percent}%, not {decision.target_percent}%"
            )
        # The override lets a channel be restored even if the push of its drain never succeeds.
        if failover.has_pending_push and not decision.is_override:
            raise _make_state_error(failover, "wait for its last step, or override")
        result = (await self.guard_reader.read_restore_step(failover, transaction.now)).guard_result
        if result.status != "ok" and not decision.is_override:
            raise FailoverDecisionError(f"{result}. Wait for better evidence, or override with a reason")

        self._set_weight(failover, next_percent, decision.actor, transaction.now)
        transaction.record_audit_entry(
            failover, f"restored to {next_percent}%", str(result), actor=decision.actor, override_reason=decision.reason
        )

    async def _cancel_restore(self, transaction: FailoverTransaction, failover: Failover, decision: Decision) -> None:
        if not failover.is_diverting or failover.is_drained:
            raise _make_state_error(failover, "only one on its way back can drain again")
        await self._drain_channel(transaction, failover, decision, audit_action="drained again")

    async def _drain_channel(
        self, transaction: FailoverTransaction, failover: Failover, decision: Decision, *, audit_action: str
    ) -> None:
        context = await self.guard_reader.read_guard_context(
            [failover.channel], transaction.latest_by_channel, transaction.now
        )
        result = self._select_permitted_backup(context, failover, decision)
        failover.orders_per_second = estimate_traffic_to_move(context, failover.channel)
        failover.backup = result.channel
        failover.blocking_causes = {}
        self._set_weight(failover, DRAINED_PERCENT, decision.actor, transaction.now)
        transaction.record_audit_entry(
            failover, audit_action, f"weight 0, onto {result}", actor=decision.actor, override_reason=decision.reason
        )

    def _select_permitted_backup(self, context: GuardContext, failover: Failover, decision: Decision) -> GuardResult:
        """Evaluates the requested backup, or all if there is none. Raises unless the guard permits the best."""
        channel = failover.channel
        configured_backups = self.config.get_channel_config(channel).backups
        requested_backup = decision.backup or failover.backup
        results = [
            evaluate_backup(context, channel, backup)
            for backup in configured_backups
            if not requested_backup or backup == requested_backup
        ]
        best_result = select_best_backup(results)
        if not best_result:
            backup_names = ", ".join(configured_backups) or "it has none"
            raise FailoverDecisionError(
                f"{requested_backup or 'it'} is not among the backups of {channel}: {backup_names}"
            )
        if best_result.status == "refused":
            raise FailoverDecisionError(f"the guard refuses {format_guard_results(results)}")
        if best_result.status == "unverified" and not decision.is_override:
            raise FailoverDecisionError(
                f"the guard cannot verify {best_result}. To use it all the same, override with a reason"
            )
        return best_result

    def _set_weight(self, failover: Failover, percent: int, approver: str, now: int) -> None:
        failover.phase = _get_phase(percent)
        failover.decided_percent = percent
        failover.approver = approver
        # Derived from the time, so that it keeps increasing even if Redis is flushed.
        failover.sequence = max(failover.sequence + 1, now)

        push = failover.push
        push.error = ""
        push.failure_count = 0
        if self.config.failover.push:
            push.state = "pending"
            push.due_at = now
        else:
            # The routing system polls /api/v1/weights, so the weight counts as in effect immediately.
            push.state = "none"
            push.due_at = NEVER
            failover.weight_changes.append(WeightChange(now, percent))


def _validate_texts(decision: Decision) -> None:
    if not decision.actor.strip() or decision.reason.isspace():
        raise FailoverDecisionError("a name or a reason cannot be blank")
    if max(len(decision.actor), len(decision.reason)) > MAX_TEXT_LENGTH:
        raise FailoverDecisionError(f"a name or a reason takes at most {MAX_TEXT_LENGTH} characters")


def _reject_proposal(transaction: FailoverTransaction, failover: Failover, decision: Decision) -> None:
    if not failover.is_waiting:
        raise _make_state_error(failover, "there is nothing to reject")
    failover.phase = "rejected"
    failover.blocking_causes = {}
    transaction.record_audit_entry(failover, "rejected", decision.reason, actor=decision.actor)


async def _record_refusal(target: Failover, decision: Decision, message: str, transaction: FailoverTransaction) -> None:
    if failover := transaction.find_if_latest(target):
        transaction.record_audit_entry(
            failover, "refused", message, actor=decision.actor, override_reason=decision.reason
        )


def _make_state_error(failover: Failover, explanation: str) -> FailoverDecisionError:
    return FailoverDecisionError(f"the failover of {failover.channel} is in the state {failover.state}: {explanation}")


def _get_phase(percent: int) -> Phase:
    if percent == DRAINED_PERCENT:
        return "drained"
    if percent == FULL_WEIGHT_PERCENT:
        return "restored"
    return "restoring"
