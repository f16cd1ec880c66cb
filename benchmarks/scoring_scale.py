"""How the time and memory of `lmtools predict` and `variants` grow with ten times the input (simulated, random DNA).

    python benchmarks/scoring_scale.py RUN [--count 3000]

Each figure is the median of five fresh processes, and the two sizes take turns. The time leaves out imports, which
would hide a part that grows too fast.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MEASURE = """
import resource, sys, time
import lmtools.cli, lmtools.dna.effects, lmtools.dna.prediction
began = time.perf_counter()
lmtools.cli.main(sys.argv[1:])
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
LENGTH = 400
TURNS = 5


def write_inputs(folder, genome, count, rng):
    starts = [rng.randrange(len(genome) - LENGTH) for _ in range(count)]
    (folder / "in.fa").write_text("".join(f">{start}\n{genome[start : start + LENGTH]}\n" for start in starts))
    (folder / "in.vcf").write_text("".join(f"1\t{start + 1}\t.\t{genome[start]}\tTA\n" for start in starts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--count", type=int, default=3000)
    options, rng = parser.parse_args(), random.Random(0)
    genome = "".join(rng.choices("ACGT", k=2_000_000))
    print("| Command | Inputs | Seconds | Peak memory, MB |")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "genome.fa").write_text(f">1\n{genome}\n")
        inputs = {"predict": [folder / "in.fa"], "variants": [folder / "in.vcf", "--reference", folder / "genome.fa"]}
        for command, words in inputs.items():
            turns = []
            for count in [options.count, 10 * options.count] * TURNS:
                write_inputs(folder, genome, count, rng)
                program = [sys.executable, "-c", MEASURE, command, options.run, *words, "-o", folder / "out.tsv"]
                turns.append([float(word) for word in subprocess.check_output(program, text=True).split()])
            figures = np.median(turns[::2], 0), np.median(turns[1::2], 0)
            changes = (f"{few:.1f} to {many:.1f} ({many / few:.2f}x)" for few, many in zip(*figures, strict=True))
            print(f"| `{command}` | {options.count:,} to {10 * options.count:,} | {' | '.join(changes)} |", flush=True)


if __name__ == "__main__":
    main()
