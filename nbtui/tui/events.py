"""Typed events of a session, and the synchronous bus that delivers them.

Textual's messages arrive a frame late and in no fixed order, so they cannot keep several views consistent.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from textual.dom import DOMNode

from nbtui.workbench.document_query import DocumentQuery
from nbtui.workbench.history import Change


@dataclass(frozen=True)
class Event:
    """The base class of session events."""


@dataclass(frozen=True)
class ChangeApplied(Event):
    """An edit, an undo or a settings change was applied. Published before any repaint."""

    change: Change


class WeightsRefitted(Event):
    """A background fit replaced the model's stale weights. Published before any repaint."""


class ViewInvalidated(Event):
    """Anything on the screen may be out of date."""


class ValidationUpdated(Event):
    """`Workbench.validation` changed, and nothing else did."""


@dataclass(frozen=True)
class TabRequested(Event):
    """Asks the main screen to show the tab whose lower-case title is `name`."""

    name: str


@dataclass(frozen=True)
class DocumentsRequested(Event):
    """Asks for the documents that match `query` in the Data tab, where escape returns to the current tab."""

    query: DocumentQuery


@dataclass(frozen=True)
class ClassificationRequested(Event):
    """Asks for the prediction of `text` in the Explore tab."""

    text: str


@dataclass(frozen=True)
class ExplanationRequested(Event):
    """Asks Explore to explain a document or else `text` in full. Escape returns to the current tab."""

    text: str = ""
    document_index: int | None = None
    label: str = ""  # for a multi-label model, the one to explain; by default the most probable


@dataclass(frozen=True)
class StatusMessagePosted(Event):
    """Asks the status bar to show `text` briefly."""

    text: str


@dataclass(eq=False)
class _Subscription:
    handler: Callable[[Any], object]
    owner: DOMNode | None
    was_attached: bool


class EventBus:
    """Calls the handlers of an event's type in subscription order, before `publish` returns."""

    def __init__(self) -> None:
        self._subscriptions: defaultdict[type[Event], list[_Subscription]] = defaultdict(list)

    def subscribe[E: Event](
        self,
        event_type: type[E],
        handler: Callable[[E], object],
        *,
        owner: DOMNode | None = None,
        is_first: bool = False,
    ) -> None:
        """Call `handler` with each event of `event_type`.

        With an `owner`, it is called only while that widget is mounted. `is_first` puts it before the
        existing handlers, for state that they read.
        """
        subscriptions = self._subscriptions[event_type]
        subscription = _Subscription(handler, owner, was_attached=owner is not None and owner.is_attached)
        subscriptions.insert(0 if is_first else len(subscriptions), subscription)

    def watch(
        self,
        callback: Callable[[], object],
        *event_types: type[Event],
        owner: DOMNode | None = None,
        is_first: bool = False,
    ) -> None:
        """Subscribe `callback`, which takes no arguments, to each of `event_types`."""
        for event_type in event_types:
            self.subscribe(event_type, lambda _: callback(), owner=owner, is_first=is_first)

    def publish(self, event: Event) -> None:
        subscriptions = self._subscriptions[type(event)]
        for subscription in subscriptions.copy():
            if subscription.owner is None or subscription.owner.is_attached:
                subscription.was_attached = True
                subscription.handler(event)
            elif subscription.was_attached and subscription in subscriptions:
                subscriptions.remove(subscription)
