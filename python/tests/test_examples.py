import re
import subprocess
import sys

from processes import ROOT, Cluster


def run(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True, timeout=60)


def test_the_check_in_game_keeps_every_record_and_rewards_the_true_ones(cluster: Cluster) -> None:
    printed = run(ROOT / "python/examples/checkin.py", cluster.address)
    assert "Sent 12 check-ins, stored 6:" in printed
    assert "blue/2 at Colosseum: impossibly fast" in printed
    assert "blue/3 at Louvre: too far away" in printed
    assert printed.endswith("Leaderboard: red 3, blue 1\n")


def test_the_manual_runs_and_prints_what_it_says(cluster: Cluster) -> None:
    manual = (ROOT / "docs/python.md").read_text()
    program = "".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    printed = run("-c", program.replace("127.0.0.1:7420", cluster.address))
    assert printed.splitlines() == re.findall(r"# -> (.*)", program) != []
