import pytest

from exporter.config.loader import ConfigError, load_config
from tests.support.harness import load_config_text
from tests.support.paths import FIXTURES_DIRECTORY

INVALID_CONFIG_FILES = sorted((FIXTURES_DIRECTORY / "invalid_configs").glob("*.yml"))


@pytest.mark.parametrize("file", INVALID_CONFIG_FILES, ids=lambda file: file.stem)
def test_validation_error_has_line_number_and_hint(file):
    """Each file's first line is a comment with the expected prefix of the error message."""
    with pytest.raises(ConfigError) as raised:
        load_config(file)
    assert str(raised.value).startswith(f"{file}:{file.read_text().splitlines()[0][2:]}")


def test_codes_and_names_are_not_coerced(tmp_path):
    config = load_config_text("channels: {007: {statuses: {fail: [00, 05, 010, NO, ON, 1.10, null, 1_0]}}}", tmp_path)
    assert config.channels["007"].statuses == {"fail": ["00", "05", "010", "NO", "ON", "1.10", "null", "1_0"]}


def test_alternative_spellings_are_normalized(tmp_path):
    variant_text = (
        "\ufeffTimezone: asia/shanghai\r\nChannels:\r\n  a: {Threshold: 92.5%, statuses: {Success: OK}}\r\n  b:\r\n"
    )
    canonical_text = "timezone: Asia/Shanghai\nchannels: {a: {threshold: 0.925, statuses: {success: [OK]}}, b: {}}"
    assert load_config_text(variant_text, tmp_path) == load_config_text(canonical_text, tmp_path)


def test_anchors_are_merged(tmp_path):
    config = load_config_text("channels: {a: &a {threshold: 0.8}, b: {<<: *a}, c: {<<: *a, threshold: 0.7}}", tmp_path)
    assert [channel.threshold for channel in config.channels.values()] == [0.8, 0.8, 0.7]


def test_secrets_come_from_the_environment_and_from_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", "a: {b")
    (tmp_path / "token").write_text("from-a-file\n")
    config = load_config_text(
        'credentials: {send: "${file:token}"}\n'
        'owners: {o: {webhook_configs: [{url: "http://h/${HOOK}/$${X}", send_resolved: false, max_alerts: 5}]}}',
        tmp_path,
    )
    assert config.credentials.send == ["from-a-file"]
    assert config.owners["o"].receiver == {
        "webhook_configs": [{"url": "http://h/a: {b/${X}", "send_resolved": False, "max_alerts": 5}]
    }


@pytest.mark.parametrize("url", ["https://user:[hunter2]@host/", "https://user:hunter2＃@host/"])
def test_invalid_url_is_not_quoted_in_the_error(tmp_path, url):
    with pytest.raises(ConfigError, match="expected a URL") as raised:
        load_config_text(f'order_lookup: {{url: "{url}"}}', tmp_path)
    assert "hunter2" not in str(raised.value)


def test_a_syntax_error_does_not_quote_the_line(tmp_path):
    with pytest.raises(ConfigError) as raised:
        load_config_text('credentials: {send: "hunter2hunter2" x}', tmp_path)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("section", ["channels", "sources"])
def test_name_ending_in_preset_does_not_collide_with_a_preset(tmp_path, section):
    config = load_config_text(
        f"{section}: {{a: {{preset: wechat}}, a.preset: {{statuses: {{success: [OK]}}}}}}", tmp_path
    )
    outcomes = {
        name: [config.build_status_map(name, name).get_outcome(status, "") for status in ("OK", "PAYERROR")]
        for name in ("a", "a.preset")
    }
    assert outcomes == {"a": [None, "fail"], "a.preset": ["success", None]}
