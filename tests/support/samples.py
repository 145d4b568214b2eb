"""Queries on the samples of one scrape."""


class Samples(list):
    """A list of (name, labels, value)."""

    @classmethod
    def from_families(cls, families):
        return cls((sample.name, sample.labels, sample.value) for family in families for sample in family.samples)

    def find_all(self, name, **labels):
        """Returns (labels, value) for each sample that has this `name` and at least these `labels`."""
        return [
            (sample_labels, value)
            for sample_name, sample_labels, value in self
            if sample_name == name and labels.items() <= sample_labels.items()
        ]

    def get_value(self, name, **labels):
        """Returns the value of the only matching sample, or None if none matches."""
        matches = self.find_all(name, **labels)
        if not matches:
            return None
        assert len(matches) == 1, matches
        [(_, value)] = matches
        return value

    def get_order_counts(self, channel, window="5m", subchannel=""):
        """Returns the non-zero counts by outcome."""
        matches = self.find_all("payrate_orders", channel=channel, window=window, subchannel=subchannel)
        return {labels["outcome"]: int(value) for labels, value in matches if value}
