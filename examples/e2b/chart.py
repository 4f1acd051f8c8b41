"""Turns sales.csv into chart.png, in a sandbox."""

import base64
from pathlib import Path

from e2b_code_interpreter import Sandbox

CODE = """
import pandas as pd

sales = pd.read_csv("sales.csv")
sales.groupby("month", sort=False).sales.sum().plot.bar(rot=0, title="Sales")
print("Total sales:", sales.sales.sum())
"""

with Sandbox.create() as sandbox:
    sandbox.files.write("sales.csv", Path("sales.csv").read_text())
    execution = sandbox.run_code(CODE)

if execution.error:
    raise SystemExit(execution.error.traceback)
print(*execution.logs.stdout, sep="", end="")
png = next(result.png for result in execution.results if result.png)
Path("chart.png").write_bytes(base64.b64decode(png))
print("Wrote chart.png")
