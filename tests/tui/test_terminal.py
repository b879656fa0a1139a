import shutil
import subprocess
import sys
import tempfile
from contextlib import closing

from tests.support import require, wait_until
from tests.tui.ledgers import Ledger


def test_an_incident_is_recovered_in_a_real_terminal(sqlite_url):
    require(shutil.which("tmux"), "tmux")
    with closing(Ledger(sqlite_url)) as ledger, tempfile.TemporaryDirectory() as folder:

        def tmux(*words):
            command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/socket", *words]
            return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout

        def sees(text):
            wait_until(lambda: text in tmux("capture-pane", "-p"))

        ledger.suspended("A1", "A2")
        console = ["env", "-u", "COLUMNS", "-u", "LINES", sys.executable, "-m", "sagaops", "tui", "--db", sqlite_url]
        tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", '"$@"; echo "ended: $?"; read _', "sh", *console)
        try:
            sees("2 failed")
            tmux("send-keys", "Enter")
            sees("Traceback (most recent call last)")
            tmux("send-keys", "r")
            sees("It applies to 2")
            tmux("send-keys", "C-y")
            sees("All are queued")
            tmux("send-keys", "Enter")
            wait_until(lambda: "All are queued" not in tmux("capture-pane", "-p"))
            tmux("resize-window", "-x", "200", "-y", "60")
            tmux("send-keys", "1")
            sees("Latest in the ledger")
            tmux("send-keys", "q")
            sees("ended: 0")
        finally:
            tmux("kill-server")
        ledger.app.drain()
        assert ledger.ids("state:awaiting_shipment") == ["A1", "A2"]
