"""The views, in the order of their number keys."""

from typing import Final

from sagaops.tui.views.audit import AuditView
from sagaops.tui.views.base import View
from sagaops.tui.views.failures import FailuresView
from sagaops.tui.views.graph import GraphView
from sagaops.tui.views.instances import InstancesView
from sagaops.tui.views.overview import OverviewView
from sagaops.tui.views.report import ReportView
from sagaops.tui.views.rows import EventsView, OutboxView, ReactionsView, StalledView

_IN_ORDER: Final[tuple[type[View], ...]] = (
    *(OverviewView, InstancesView, EventsView, StalledView, FailuresView, GraphView, AuditView),
    *(ReactionsView, OutboxView, ReportView),
)
VIEWS: Final = {view.NAME: view for view in _IN_ORDER}
VIEW_KEYS: Final = dict(zip(VIEWS, "1234567890", strict=True))
