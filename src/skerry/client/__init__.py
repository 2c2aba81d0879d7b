"""Starting, finding and changing named apps, from any process."""

from typing import TYPE_CHECKING

from skerry.model import lazy

if TYPE_CHECKING:
    from skerry.client.app import App as App
    from skerry.client.finding import apps as apps
    from skerry.client.finding import connect as connect
    from skerry.client.planning import plan as plan
    from skerry.client.starting import start as start
    from skerry.client.starting import submit as submit

lazy.export(
    __name__,
    {"app": "App", "finding": "apps connect", "planning": "plan", "starting": "start submit"},
)
