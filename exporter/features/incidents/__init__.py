"""The alerts that Alertmanager reports, and the evidence that is captured for them."""
