"""The Collector, its worker processes, and the metrics of payrate's own process."""
