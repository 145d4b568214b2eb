"""What the migration reads from format 1, and how far it has progressed."""

from enum import StrEnum, auto
from typing import NamedTuple

import msgspec

SOURCE_FORMAT = "1"
# Neither release reads or writes a store that has this format.
INTERMEDIATE_FORMAT = "1-to-2"


class WindowEntry(NamedTuple):
    """A member of the ZSet of one outcome."""

    member: str
    outcome_index: int
    time: int
    is_confirmed: bool = False


class RegisteredChannel(NamedTuple):
    name: str
    subchannels: list[str]  # sorted, and as stored: the release did not mask them
    registered_at: int  # the latest registration of the channel or of a subchannel


class Stage(StrEnum):
    FENCE = auto()
    RECORDS = auto()
    SUBCHANNELS = auto()
    DONE = auto()


class Progress(msgspec.Struct, frozen=True):
    """The next step of one channel's migration. It is stored atomically with the writes of the previous step."""

    subchannels_digest: str  # of the list that `index` refers to
    stage: Stage = Stage.FENCE
    index: int = 0  # of the outcome in Stage.RECORDS, and of the subchannel in Stage.SUBCHANNELS
    offset: int = 0  # in Stage.RECORDS, the number of that outcome's newest members that have a record
    revision: str = ""  # random, so that no two stored values are equal


class ProgressConflictError(Exception):
    """The stored progress is not the expected one: another process has advanced it, or Redis has lost writes."""
