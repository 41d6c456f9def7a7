"""Judge the shortcuts on every Stan program in a folder, beside Stan's own sampler. Run it again to resume."""

import argparse
import os
import sys
from pathlib import Path

import pandas as pd

from experiments.atlas import figure, jobs, ours, stan, table


def options(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds each program as NAME.stan, with its data as NAME.json")
    add("--work", type=Path, required=True, help="the folder that keeps each posterior's results as they come")
    add("--out", type=Path, help="where to write atlas.csv and atlas.png (default: the work folder)")
    add("--draws", type=Path, help="a folder of reference draws: NAME.json is a list of chains, each a dict of columns")
    add("--only", default="*", help="a pattern for the names to take, such as 'radon*'")
    add("--methods", default=",".join(ours.METHODS), help="their names, with commas; or `default`")
    add("--seconds", type=float, default=60, help="our CPU time for each posterior (default: %(default)s)")
    add("--stan-seconds", type=float, default=60, help="Stan's, or 0 to use only its runs so far (default: 60)")
    add("--total", type=float, default=float("inf"), help="CPU seconds after which no posterior is begun; 0 to report")
    add("--apart", metavar="PATTERN", help="summarise the names that begin so apart from the rest, such as '[a-k]'")
    return parser.parse_args(arguments)


def main(arguments=None):
    given = options(arguments)
    programs, methods = jobs.programs(given.folder, given.only), given.methods.split(",")
    if given.total:
        _run(programs, methods, given)
    out = given.out or given.work
    out.mkdir(parents=True, exist_ok=True)
    rows = table.collected(programs, given.work, given.draws, methods)
    rows.to_csv(out / "atlas.csv", index=False, float_format="%.4g")
    rows = pd.read_csv(out / "atlas.csv", dtype={"posterior": str})
    if not (rows.status == "done").any():
        raise SystemExit(f"No posterior has an answer yet. The column `note` of {out / 'atlas.csv'} says why.")
    figure.draw(rows, out)
    parts = {"All": rows}
    if given.apart:
        chosen = rows.posterior.str.match(given.apart, case=False)
        parts |= {f"Names that begin with {given.apart}": rows[chosen], "The rest": rows[~chosen]}
    for title, part in parts.items():
        if (part.status == "done").any():
            print(f"\n{title}\n{table.summary(part)}")
    print(f"\nWrote atlas.csv and atlas.png to {out}")


def _run(programs, methods, given):
    """Those that Stan is known to sample quickly come first."""
    ours.load_libraries()
    start = _cpu_seconds()
    known = {program: jobs.recorded(given.work / "stan" / f"{program.stem}.json") for program in programs}
    for program in sorted(programs, key=lambda program: known[program].get("seconds", float("inf"))):
        if _cpu_seconds() - start > given.total:
            break
        if given.stan_seconds:
            stan.sampled(program, given.work, given.stan_seconds)
        record = ours.judged(program, given.work, given.seconds, None if methods == ["default"] else methods)
        verdicts = " ".join(row["verdict"] for row in record.get("rows", []))
        said = f"{verdicts}, in {record['seconds']:.1f} s" if verdicts else record["message"]
        print(f"{program.stem}: {said}", file=sys.stderr, flush=True)


def _cpu_seconds():
    return sum(os.times()[:4])


if __name__ == "__main__":
    main()
