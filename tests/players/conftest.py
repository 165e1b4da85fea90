"""Others' programs, which `.ci/run` installs. Without one its tests are skipped, except in CI."""

import os
import shutil
from pathlib import Path

import pytest


def _missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def program():
    return lambda name: shutil.which(name) or _missing(f"{name} on PATH")


@pytest.fixture(scope="session")
def npm_packages():
    if not Path(__file__).with_name("node_modules").is_dir():
        _missing("npm ci --prefix tests/players")


@pytest.fixture
def page(program):
    """A page of a headless Chromium that can reach no other machine."""
    playwright = pytest.importorskip("playwright.sync_api")
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-unsafe-swiftshader"]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program("chromium"), args=flags)
        page = browser.new_page()
        page.set_default_timeout(90_000)
        yield page
        browser.close()
