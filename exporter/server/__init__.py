"""The composition root of `payrate serve`."""
