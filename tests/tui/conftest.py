"""Removes Textual's frame-rate limit, fixed sleeps and unread frames from tests of the headless app."""

import asyncio

import pytest
from textual import pilot, screen
from textual._compositor import Compositor
from textual.css import stylesheet

FRAME_SECONDS = 0.001

_parsed_stylesheets = {}


async def wait_one_frame(*_):
    await asyncio.sleep(FRAME_SECONDS)


@pytest.fixture(autouse=True)
def fast_textual(monkeypatch):
    """`AppDriver` waits for the message queues and the workers, so no fixed delay is needed."""
    parse = stylesheet.parse

    def parse_once(scope, css, read_from, variable_tokens, **options):
        variables = tuple(
            (name, *(token.value for token in tokens)) for name, tokens in variable_tokens.items()
        )
        key = (scope, css, variables, *options.items())
        if key not in _parsed_stylesheets:
            _parsed_stylesheets[key] = list(
                parse(scope, css, read_from, variable_tokens=variable_tokens, **options)
            )
        return _parsed_stylesheets[key]

    monkeypatch.setattr(stylesheet, "parse", parse_once)
    monkeypatch.setattr(screen, "UPDATE_PERIOD", FRAME_SECONDS)
    monkeypatch.setattr(pilot, "wait_for_idle", wait_one_frame)


@pytest.fixture(autouse=True)
def frame_skipping(monkeypatch):
    """Skip the frames that a headless app renders and discards. `AppDriver` renders each idle screen.

    A module that needs every frame overrides this fixture.
    """

    def discard_update(compositor, *_, **__):
        compositor._dirty_regions.clear()

    monkeypatch.setattr(Compositor, "render_update", discard_update)
