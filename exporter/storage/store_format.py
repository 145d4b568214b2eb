"""The version of the stored data. Increment it with any change to the keys that an older release would misread."""

from exporter.storage.errors import IncompatibleRedisError, StorageUnavailableError

STORE_FORMAT = "2"
# During a migration, the stored format is the old version, this separator and the new version.
_MIGRATION_SEPARATOR = "-to-"


class StoreFormatError(IncompatibleRedisError):
    """A later release of payrate wrote this store."""


class MigrationPendingError(StorageUnavailableError):
    """The store has an earlier format, which `payrate serve` migrates."""


def create_format_error(stored_format: str) -> StoreFormatError | MigrationPendingError:
    """`stored_format` is not STORE_FORMAT."""
    if stored_format.endswith(_MIGRATION_SEPARATOR + STORE_FORMAT):
        return MigrationPendingError(
            f"the store's migration to format {STORE_FORMAT} has not finished; "
            "retry later, and start `payrate serve` if it is not running"
        )
    message = f"this Redis holds store format {stored_format}, and this payrate reads {STORE_FORMAT}"
    if stored_format.isdecimal() and int(stored_format) < int(STORE_FORMAT):
        return MigrationPendingError(f"{message}; start `payrate serve`, which migrates it")
    return StoreFormatError(f"{message}; upgrade payrate")
