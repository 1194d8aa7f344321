"""What we ship switches Ultralytics' analytics off before importing it."""

import builtins
import os
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.helpers import run_script

ROOT = Path(__file__).parents[2]


def example():
    run_script(ROOT / "examples/train_ultralytics.py", "data")


def insertion():
    run_script(ROOT / "examples/insert_ultralytics.py", "data")


def guide():
    page = (ROOT / "docs/integrations/ultralytics.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})


def benchmark():
    runpy.run_path(ROOT / "benchmarks/model_contests.py")["ultralytics_models"]()


@pytest.mark.parametrize("run", [example, insertion, guide, benchmark])
def test_the_switch_is_set_before_the_import(run, monkeypatch):
    """Up to 8.4.0 the host takes no other value than "true"."""
    real_import = builtins.__import__

    def stop_at_the_host(name, *args, **kwargs):
        if name.partition(".")[0] == "ultralytics":
            sys.exit(os.environ.get("YOLO_OFFLINE"))
        return real_import(name, *args, **kwargs)

    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(builtins, "__import__", stop_at_the_host)
    with mock.patch.dict(os.environ, YOLO_OFFLINE=""), pytest.raises(SystemExit, match=r"^true$"):
        run()
