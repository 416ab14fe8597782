"""Reads the manual's code blocks, and runs them as a user would."""

import re
import shlex
from pathlib import Path

from eventsift.cli.main import main

ROOT = Path(__file__).parents[2]


def blocks(page, section=None):
    text = (ROOT / page).read_text(encoding="utf-8")
    if section:
        (text,) = [part for part in text.split("\n## ") if part.startswith(section)]
    return re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)


def run(found, fit_options=()):
    """Returns how many commands and scripts ran."""
    ran = 0
    for language, code in found:
        if language == "json":
            Path("specs.json").write_text(code)
        elif language == "python":
            exec(code, {})
            ran += 1
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True) or [""]
            if program == "eventsift":
                assert main([*arguments, *fit_options * (arguments[0] == "fit")]) == 0, line
                ran += 1
    return ran
