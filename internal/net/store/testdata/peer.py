"""PyTorch's side of TestPyTorch. Arguments: our open store's port, our guarded one's."""

import hashlib
import sys
import threading
from collections.abc import Callable
from datetime import timedelta

from torch.distributed import DistError, TCPStore

MINUTE = timedelta(minutes=1)


def fails(call: Callable[[], object]) -> bool:
    try:
        call()
    except DistError:
        return True
    return False


def exercise(port: int) -> list[object]:
    """Makes every call of the client, and returns the answers."""
    store = TCPStore("127.0.0.1", port, timeout=MINUTE)
    other = store.clone()
    store.set("text", "abc")
    store.set("empty", "")
    store.set("big", "x" * (8 << 20))
    store.append("text", "def")
    store.append("tail", "t")
    store.multi_set(["a", "b"], ["1", "2"])
    store.queue_push("queue", "first")
    store.queue_push("queue", "second")
    answers: list[object] = [
        store.multi_get(["text", "empty", "tail", "a", "b"]),
        len(store.get("big")),
        [store.add("count", 5), store.add("count", -7), store.get("count"), store.add("a", 1)],
        [store.compare_set(*c) for c in [("c", "x", "y"), ("c", "", "y"), ("c", "x", "z"), ("c", "y", "z")]],
        [store.check(["a", "c"]), store.check(["a", "absent"]), store.check(["queue"])],
        [store.delete_key("b"), store.delete_key("b")],
        [store.queue_len("queue"), store.queue_pop("queue"), store.queue_pop("queue"), store.queue_len("queue")],
        fails(lambda: store.queue_pop("queue", block=False)),
        fails(lambda: store.wait(["a", "absent"], timedelta(milliseconds=50))),
        sorted(key for key in store.list_keys() if "init" not in key and not key.startswith("go/")),
    ]
    keys = store.num_keys()
    threading.Timer(0.05, other.set, ["late", "here"]).start()
    answers += [store.get("late"), store.num_keys() - keys]
    if hasattr(store, "barrier"):
        threading.Thread(target=other.barrier, args=["barrier", 2]).start()
        store.barrier("barrier", 2)
        answers.append(fails(lambda: store.barrier("alone", 2, timedelta(milliseconds=50))))
    return answers


def main() -> None:
    ours, guarded = int(sys.argv[1]), int(sys.argv[2])
    theirs = TCPStore("127.0.0.1", 29500, world_size=2, is_master=True, timeout=MINUTE)
    got, want = exercise(ours), exercise(theirs.port)
    assert got == want, f"ours answered\n{got}\nand PyTorch's\n{want}"

    stranger = TCPStore("127.0.0.1", guarded, wait_for_workers=False, timeout=MINUTE)
    assert fails(lambda: stranger.add("count", 1))
    friend = TCPStore("127.0.0.1", guarded, wait_for_workers=False, timeout=MINUTE)
    assert friend.check(["lockstep/token/" + hashlib.sha256(b"secret").hexdigest()])
    assert friend.add("count", 1) == 1

    theirs.set("go/answer", theirs.get("go/question") + b"?")
    sys.stdin.read()


main()
