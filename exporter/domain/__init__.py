"""Events, outcomes, series and times. Nothing here does I/O."""
