"""Base classes with tests that run on both Prometheus and VictoriaMetrics. A test module subclasses them."""
