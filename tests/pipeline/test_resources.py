import os
import subprocess
import sys

import pytest
from logs import payments, quick_fit

import eventsift


def test_work_that_cannot_fit_is_refused_with_an_estimate(monkeypatch, tmp_path):
    monkeypatch.setattr("eventsift.memory.capacity", lambda: 2**26)
    rows = payments(2_000_000)
    with pytest.raises(eventsift.InputError, match=r"at least 0\.\d GiB.*--spark"):
        quick_fit(rows)
    rows.sample(7_000_000, with_replacement=True).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(eventsift.InputError, match=r"Reading .*rows\.parquet needs at least"):
        quick_fit(tmp_path / "rows.parquet")


def test_kernels_compile_once_and_say_so(tmp_path):
    code = "import numpy as np; from eventsift.featurize.engine.digests import salted; "
    code += "salted(np.ones(1, np.uint64), 1)"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", code],
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        for _ in range(2)
    )
    assert first.stderr.count("Compiling kernels") == 1
    assert not second.stderr
