"""A few days of benchmarks/month.py, with every planted fault."""

import json
import subprocess
import sys

from support import ROOT

MONTH = ROOT / "benchmarks" / "month.py"


def test_shop_survives_faults_under_traffic(datasets):
    orders = datasets / "online-retail" / "online_retail.csv.gz"
    command = [sys.executable, MONTH, orders, "--days", "3", "--customers", "300", "--neighbors", "30", "--json"]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    checks = json.loads(result.stdout)
    assert [check for check in checks if check["result"] != "ok"] == []
    assert checks and result.returncode == 0
