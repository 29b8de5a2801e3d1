"""What a new process waits for: the import, the first count and each command, beside the nearest peer.

    python -m benchmarks.startup

Times are CPU time over all threads. Modules are read from bytecode, as an installed package's are. tiktoken's cache is
filled, and so is ctxbudget's cache of prices, except in the row for a first run.
"""

import base64
import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.made_up import conversation, request
from ctxbudget.caching import cache_file
from ctxbudget.counting.vocabulary import tokens_of

ROUNDS = 3
RANK_FILE = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"  # only names tiktoken's cache entry
FIRST_COUNT = "import tiktoken; encode = tiktoken.get_encoding('{}').encode_ordinary; encode('Hi')"
RECOUNT = (
    FIRST_COUNT.format("o200k_base")
    + "; import json, sys; print(sum(len(encode(m['content'])) for m in json.load(open(sys.argv[1]))['messages']))"
)
TRIM = """
import json, sys
from langchain_core.messages import convert_to_openai_messages, trim_messages
kept = trim_messages(json.load(open(sys.argv[1]))["messages"], max_tokens=25_600, token_counter="approximate")
json.dump(convert_to_openai_messages(kept), sys.stdout)
"""


def fill_tiktokens_cache(folder):
    """tiktoken checks each file's hash, so it loads just what it would have downloaded."""
    for name in ("o200k_base", "cl100k_base"):
        lines = (b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens_of(name)))
        (folder / hashlib.sha1(RANK_FILE.format(name).encode()).hexdigest()).write_bytes(b"".join(lines))
    os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)


def seconds(*arguments):
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=False)
    assert done.returncode == 0 or (done.returncode == 1 and "check" in arguments), done.stderr
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def compare(title, ours, peer, theirs, rounds=ROUNDS, before=lambda: None):
    """The least time of each, less the interpreter's own start."""
    each_round = [before() or [seconds(*each) for each in (("-c", ""), ours, theirs)] for _ in range(rounds)]
    bare, mine, other = (min(times) * 1000 for times in zip(*each_round, strict=True))
    mine, other = max(mine - bare, 1), other - bare
    print(f"{title:36}{mine:7.0f} ms  {peer:28}{other:7.0f} ms {other / mine:6.2f}x", flush=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fill_tiktokens_cache(folder)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        os.environ["HOME"] = os.environ["XDG_CACHE_HOME"] = str(folder)
        agents = "import langchain.agents", ("-c", "import langchain.agents")
        compare("import ctxbudget", ("-c", "import ctxbudget"), *agents)
        compare("from ctxbudget import Conversation", ("-c", "from ctxbudget import Conversation"), *agents)
        compare("ctxbudget --help", ("-m", "ctxbudget", "--help"), *agents)
        for name in ("o200k_base", "cl100k_base"):
            ours = "-c", f"import ctxbudget; ctxbudget.count('Hi', '{name}')"
            compare(f"first count, {name}", ours, "tiktoken", ("-c", FIRST_COUNT.format(name)))
        for length in (10, 200, 2000):
            path = folder / "request.json"
            path.write_text(json.dumps(request(conversation(length), "openai-chat", "gpt-4o")))
            recount = "a script with tiktoken", ("-c", RECOUNT, path)
            for command, *options, peer in (
                ("count", "--tokenizer", "o200k_base", recount),
                ("audit", recount),
                ("check", recount),
                ("replay", "--window", 32_000, recount),
                ("fit", "--window", 32_000, ("a script with trim_messages", ("-c", TRIM, path))),
            ):
                if (command, length) != ("replay", 2000):
                    ours = "-m", "ctxbudget", command, path, *options
                    compare(f"ctxbudget {command}, {length} messages", ours, *peer)
            if length == 10:
                forget = cache_file("prices").unlink
                compare("ctxbudget audit, a first run", ("-m", "ctxbudget", "audit", path), *recount, before=forget)
        counting = "ctxbudget count", ("-m", "ctxbudget", "count", path, "--tokenizer", "o200k_base")
        replaying = "-m", "ctxbudget", "replay", path, "--window", 128_000
        compare("ctxbudget replay, 2000 messages", replaying, *counting, rounds=2)
        compare("the same, comparing strategies", (*replaying, "--strategy", "cost"), *counting, rounds=2)


if __name__ == "__main__":
    main()
