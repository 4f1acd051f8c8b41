"""Takes two files from outcomes.py, Docker's and then a guest's, and prints the tests that pass only under Docker."""

import json
import pathlib
import sys

NOT_RUN = {"outcome": "not run", "detail": ""}


def read(path):
    with open(path) as file:
        return {entry["test"]: entry for entry in map(json.loads, file)}


docker, guest = read(sys.argv[1]), read(sys.argv[2])
passed = [test for test, entry in docker.items() if entry["outcome"] == "passed"]
lost = [test for test in passed if guest.get(test, NOT_RUN)["outcome"] != "passed"]
print(f"{pathlib.Path(sys.argv[1]).stem}: {len(passed)} pass under Docker, and {len(passed) - len(lost)} of those in a guest")
for test in lost:
    entry = guest.get(test, NOT_RUN)
    reason = entry["detail"].strip().rpartition("\n")[2]
    print(f"  {test} {entry['outcome']}: {reason}")
