"""The default window. It has its own module so that `payrate --help` does not import the rest of the package."""

from exporter.domain.durations import MINUTE

DEFAULT_WINDOW_SECONDS = 5 * MINUTE
