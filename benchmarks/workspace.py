"""What the workspace trail adds to a tool call in a large repository, against one `git status`."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.corpus import print_table
from snapshotstore import Store, tool


def median_ms(function, repeats=9):
    def once(number):
        began = time.perf_counter()
        function(number)
        return time.perf_counter() - began

    return 1000 * statistics.median(map(once, range(repeats)))


def measure(root, home, files):
    def git(*arguments):
        settings = ["-c", "user.name=test", "-c", "user.email=test@example.test", "-c", "gc.auto=0"]
        subprocess.run(["git", "-C", root, *settings, *arguments], check=True, capture_output=True)

    def edit(number):
        (root / "0" / "0.py").write_text(f"value = {number}\n")

    for number in range(files):
        (folder := root / str(number // 50)).mkdir(exist_ok=True)
        (folder / f"{number}.py").write_text(f"value = {number % 100}\n" * 40)
    time.sleep(1)  # git rereads the files that are as new as its index
    for arguments in (["init"], ["add", "."], ["commit", "-m", "start"]):
        git(*arguments)
    status = median_ms(lambda _: git("status", "--porcelain", "-uall"))
    with Store(home) as store, store.run("task", workspace=root) as run:
        recorded = median_ms(lambda number: (edit(number), run.tool_call("edit")))
        wrapped = median_ms(tool(edit))
    return [f"{files:,}", f"{status:.0f}", *(f"{took:.0f} ({took / status:.1f}x)" for took in (recorded, wrapped))]


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--files", type=int, nargs="+", default=[1000, 50_000])
    rows = []
    for files in arguments.parse_args().files:
        with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as home:
            rows.append(measure(Path(root), home, files))
    print_table(["Files", "`git status`, ms", "`run.tool_call`, ms", "`@tool`, ms"], rows)


if __name__ == "__main__":
    main()
