"""Reads the manual's code blocks, and runs them as a user would."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2

from eventsift.cli.main import main

ROOT = Path(__file__).parents[2]


def blocks(page, section=None):
    text = (ROOT / page).read_text(encoding="utf-8")
    if section:
        (text,) = [part for part in text.split("\n## ") if part.startswith(section)]
    return re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)


def run(found, fit_options=(), **names):
    """Returns how many commands and scripts ran. Scripts may use these `names`."""
    ran = 0
    for language, code in found:
        if language == "json":
            Path("specs.json").write_text(code)
        elif language == "python":
            exec(code, dict(names))
            ran += 1
        elif language == "sh":
            ran += _run_commands(code, fit_options)
    return ran


def _run_commands(code, fit_options):
    """A service runs on a free port until the end of its block. Other programs are passed over."""
    ran, address = 0, None
    with ExitStack() as services:
        for line in code.replace("\\\n", " ").replace("&&", "\n").splitlines():
            match shlex.split(line, comments=True):
                case ["eventsift", "serve", *arguments] if "--export" not in arguments:
                    address = services.enter_context(_serving(arguments))
                case ["eventsift", verb, *arguments]:
                    assert main([verb, *arguments, *fit_options * (verb == "fit")]) == 0, line
                case ["curl", "-s", url, "-d", body]:
                    route = url.partition("/")[2]
                    answer = httpx2.post(f"{address}/{route}", content=body, trust_env=False)
                    assert answer.status_code == 200, answer.text
                case ["cd", folder]:
                    os.chdir(folder)
                case ["mkdir" | "cp", *_] as command:
                    subprocess.run(command, check=True)
                case _:
                    continue
            ran += 1
    return ran


@contextmanager
def _serving(arguments):
    script = "import sys; from eventsift.cli.main import main; sys.exit(main())"
    if "--port" in arguments:  # A second value would be refused.
        place = arguments.index("--port")
        arguments = arguments[:place] + arguments[place + 2 :]
    command = [sys.executable, "-c", script, "serve", *arguments, "--port", "0"]
    quiet = os.environ | {"EVENTSIFT_TOKEN": ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=quiet) as process:
        try:
            said = ""
            while not (found := re.search(r"Serving on (\S+),", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            yield found[1]
        finally:
            process.kill()
