"""Sends the same random pipelines to nearby and to Valkey, and compares every reply.

Replies must be equal byte for byte, but for the differences that `Comparison.judge` names and
counts. Where two searches differ, a scan of Valkey's own members decides. Both servers are flushed.
"""

import argparse
import sys
from collections import Counter

from commands import DISTANCES, Commands
from connection import Connection, Reply
from scan import Scan, position, scan

SAME = "the same"
WRONG = "WRONG"


def is_search(words: list[str]) -> bool:
    return words[0].startswith(("geosearch", "georadius"))


def target(words: list[str]) -> str | None:
    """The key that a search stores its hits in."""
    if words[0] == "geosearchstore":
        return words[1]
    stores = [at for at, word in enumerate(words[:-1]) if word in ("STORE", "STOREDIST")]
    return words[stores[0] + 1] if stores else None


def leaves(reply: Reply) -> list[Reply]:
    return [leaf for item in reply.items for leaf in leaves(item)] if reply.items else [reply]


def scores(reply: Reply) -> dict[bytes, float]:
    flat = [leaf.text for leaf in leaves(reply)] if reply.items else []
    return {name: float(score) for name, score in zip(flat[::2], flat[1::2], strict=True)}


def rows(reply: Reply) -> dict[bytes, Reply]:
    found = {leaves(row)[0].text: row for row in reply.items}
    return found if len(found) == len(reply.items) else {}


def same_numbers(ours: Reply, theirs: Reply) -> bool:
    try:
        return all(
            a == b or (a.kind == b.kind and float(a.text) == float(b.text))
            for a, b in zip(leaves(ours), leaves(theirs), strict=True)
        )
    except ValueError:
        return False


class Comparison:
    def __init__(self, nearby: str, valkey: str) -> None:
        self.ours, self.theirs = Connection(nearby), Connection(valkey)
        # Valkey's database 1 keeps a copy of each searched key, as it was for that search.
        self.copies = Connection(valkey)
        self.copies.call("select", "1")
        self.verdicts: Counter[str] = Counter()

    def both(self, *words: str) -> tuple[Reply, Reply]:
        return self.ours.call(*words), self.theirs.call(*words)

    def run(self, pipeline: list[list[str]]) -> None:
        """Only the last command may store."""
        copying = []
        for at, words in enumerate(pipeline):
            source = [*words, "", ""][2 if words[0] == "geosearchstore" else 1]
            copy = ["copy", source, str(at), "DB", "1", "REPLACE"]
            sparing_copies = [words[0].replace("flushall", "flushdb"), *words[1:]]
            copying += [copy if is_search(words) else ["ping"], sparing_copies]
        self.copies.call("flushdb")
        replies = zip(
            self.ours.pipeline(pipeline), self.theirs.pipeline(copying)[1::2], strict=True
        )
        for at, (ours, theirs) in enumerate(replies):
            verdict = self.judge(at, pipeline[at], ours, theirs)
            if verdict is None:
                print(f"{pipeline[at]}\nnearby: {ours}\nValkey: {theirs}", flush=True)
                self.verdicts[WRONG] += 1
                self.both("flushall")
                return
            self.verdicts[verdict] += 1

    def judge(self, at: int, words: list[str], ours: Reply, theirs: Reply) -> str | None:
        key = target(words)
        if key is not None and ours.kind == theirs.kind == b":":
            return self.judge_store(at, words, key, int(ours.text))
        if ours == theirs:
            return SAME
        if ours.kind == b"-":
            by_member = "FROMMEMBER" in words or words[0].startswith("georadiusbymember")
            # Valkey looks the member up in the middle of parsing.
            if by_member and theirs.text.startswith(b"ERR member"):
                return "a malformed search from a missing member is refused as malformed"
            if by_member and not self.scan_members(at) and b"ERR member" not in ours.text:
                return "a malformed search from a missing member is refused as malformed"
        if ours.kind != theirs.kind or ours.kind == b"-":
            return None
        if is_search(words):
            return self.judge_search(at, words, rows(ours), rows(theirs))
        if words[0] == "ttl" and int(theirs.text) > 0:
            return SAME if abs(int(ours.text) - int(theirs.text)) <= 5 else None
        if words[0] == "keys" and sorted(ours.items) == sorted(theirs.items):
            return "another order, where none is promised"
        if words[0] == "zscan" and ours.items[0] == theirs.items[0]:
            equal = scores(ours.items[1]) == scores(theirs.items[1])
            return "another order, where none is promised" if equal else None
        if words[1] == DISTANCES and same_numbers(ours, theirs):
            return "the same score, in other digits"
        return None

    def judge_search(
        self, at: int, words: list[str], ours: dict[bytes, Reply], theirs: dict[bytes, Reply]
    ) -> str | None:
        if any(ours[name] != theirs[name] for name in ours.keys() & theirs):
            return None
        return self.judge_names(scan(words, self.scan_members(at)), [*ours], [*theirs], True)

    def judge_store(self, at: int, words: list[str], key: str, count: int) -> str | None:
        ours, theirs = map(scores, self.both("zrange", key, "0", "-1", "WITHSCORES"))
        if count != len(ours):
            return None
        if ours == theirs:
            return SAME
        self.both("del", key)
        if any(abs(ours[name] - theirs[name]) > 1e-6 for name in ours.keys() & theirs):
            return None
        return self.judge_names(scan(words, self.scan_members(at)), [*ours], [*theirs], False)

    @staticmethod
    def judge_names(
        truth: Scan, ours: list[bytes], theirs: list[bytes], ordered: bool
    ) -> str | None:
        if not truth.allows(ours, ordered=ordered) or not truth.matches.keys() >= set(theirs):
            return None
        if not truth.allows(theirs, ordered=False):
            return "Valkey misses a member that a scan finds"
        return "another order, where none is promised"

    def scan_members(self, at: int) -> dict[bytes, tuple[float, float]]:
        copy = scores(self.copies.call("zrange", str(at), "0", "-1", "WITHSCORES"))
        return {name: position(int(score)) for name, score in copy.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nearby", metavar="NEARBY_HOST:PORT")
    parser.add_argument("valkey", metavar="VALKEY_HOST:PORT")
    parser.add_argument("--commands", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    random, comparison = Commands(arguments.seed), Comparison(arguments.nearby, arguments.valkey)
    comparison.both("flushall")
    while comparison.verdicts.total() < arguments.commands:
        comparison.both("hello", random.choice("23"))
        pipeline = [random.command()]
        while target(pipeline[-1]) is None and random.random() < 0.97:
            pipeline.append(random.command())
        comparison.run(pipeline)
    for verdict, count in comparison.verdicts.most_common():
        print(f"{count:7} {verdict}")
    sys.exit(comparison.verdicts[WRONG] > 0)


if __name__ == "__main__":
    main()
