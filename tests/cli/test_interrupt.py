import os
import subprocess
import sys

INTERRUPTED = """
import threading
from eventsift.cli import demo
from eventsift.pipeline.pieces import ScratchFolder
from eventsift.progress import steps

def run(options):
    global folder
    folder = ScratchFolder()
    print(folder.path, flush=True)
    threading.Thread(target=threading.Event().wait).start()  # A worker that never finishes.
    for _ in steps([1, 2], "Working"):
        raise KeyboardInterrupt

demo.run_demo = run
from eventsift.cli.main import main
main(["demo"])
"""


def test_ctrl_c_removes_working_files_without_waiting_for_threads(tmp_path):
    stopped = subprocess.run(
        [sys.executable, "-c", INTERRUPTED],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert stopped.returncode == 130
    assert stopped.stdout.startswith(str(tmp_path))
    assert list(tmp_path.iterdir()) == []
    assert stopped.stderr.endswith("Stopped.\n")  # No warning of a leaked resource follows.
