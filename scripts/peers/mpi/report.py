"""Turns lines of "round program test bytes microseconds" into compare-mpi's table."""

import sys
from collections import defaultdict
from statistics import median

Times = dict[str, dict[int, float]]  # by program, then by round


def row(test: str, size: int, times: Times) -> str:
    c, go, python = times["c"], times["go"], times["python"]
    text = f"{test:<10}{size:>9}{median(c.values()):>11.3f}{median(go.values()):>11.3f}"
    text += f"{median(go[r] - c[r] for r in c):>+10.3f}{median(go[r] / c[r] for r in c):>8.3f}"
    if python:
        text += f"{median(python.values()):>11.3f}{median(python[r] / go[r] for r in c):>11.2f}"
    return text


def main() -> None:
    results: dict[tuple[str, int], Times] = defaultdict(lambda: defaultdict(dict))
    for line in sys.stdin:
        round_, program, test, size, microseconds = line.split()
        results[test, int(size)][program][int(round_)] = float(microseconds)
    print(f"{'test':<10}{'bytes':>9}{'C µs':>11}{'Go µs':>11}{'Go-C µs':>10}{'Go/C':>8}{'mpi4py µs':>11}{'mpi4py/Go':>11}")
    for (test, size), times in sorted(results.items()):
        print(row(test, size, times))


main()
