"""The Spark that the command line starts by itself. Named to run before the shared session's JVM is there."""

import ipaddress
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from tests.spark.conftest import QUICK
from tests.support import need_program, write


def test_a_local_session_listens_on_loopback_and_leaves_nothing():
    need_program("java")
    sides = {"serving": write("from x([1, 2, 4])", "s.parquet"), "offline": write("from x([1, 2, 3])", "o.parquet")}
    spark = {"master": "local[1]", "config": QUICK | {"fs.s3a.secret.key": "hunter2"}}
    Path("rules.yaml").write_text(yaml.safe_dump({**sides, "key": "id", "spark": spark, "spill_folder": "spill"}))
    command = [sys.executable, "-m", "skewcheck", "check", "rules.yaml", "--engine", "spark", "--json"]
    listening = set()
    with open("said", "w") as said, subprocess.Popen(command, stdout=said) as process:
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                for child in psutil.Process(process.pid).children(recursive=True):
                    listening |= {c.laddr for c in child.net_connections() if c.status == psutil.CONN_LISTEN}
                process.wait(0.2)
    result = json.loads(text := Path("said").read_text())
    assert (process.returncode, result["run"]["engine"], result["features"][0]["mismatches"]) == (1, "spark", 1)
    assert "hunter2" not in text
    assert len(listening) >= 3
    assert all(ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback for address in listening)
    assert list(Path("spill").iterdir()) == []
    assert {path.name for path in Path().iterdir()} == {*sides.values(), "rules.yaml", "said", "spill", "reports"}
