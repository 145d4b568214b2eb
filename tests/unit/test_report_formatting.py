"""The labels of dimension values in reports."""

from exporter.features.reports.formatting import format_value


def test_a_real_value_never_has_the_label_of_an_absent_one():
    assert [format_value(value) for value in (None, "(none)", "hdfc")] == ["(none)", "'(none)'", "hdfc"]
