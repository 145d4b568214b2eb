"""Chromium, for the tests of web pages."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.polling import wait_until

EXPECT_TIMEOUT_MILLISECONDS = 20_000
REFRESH_INTERVAL_MILLISECONDS = 5000
PHONE_VIEWPORT = {"width": 360, "height": 640}
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=EXPECT_TIMEOUT_MILLISECONDS)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium")
    assert executable, "chromium is not installed"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    """A phone-sized page with a fake clock. A script error, a dialog or a CSP violation fails the test."""
    errors = []

    def record_policy_violation(message):
        if "Content Security" in message.text:
            errors.append(message.text)

    with browser.new_context(viewport=PHONE_VIEWPORT) as context:
        page = context.new_page()
        page.clock.install()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog.message))
        page.on("console", record_policy_violation)
        yield page
        assert errors == []


def refresh_until(page, condition):
    """Advances the page's clock by one refresh interval at a time, until `condition()` is true."""

    def refresh_and_check():
        page.clock.fast_forward(REFRESH_INTERVAL_MILLISECONDS)
        return condition()

    wait_until(refresh_and_check, interval_seconds=0.2)
