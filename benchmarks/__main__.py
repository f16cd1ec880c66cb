"""Run all the benchmarks of docs/performance.md, one after another.

    python -m benchmarks DATA

DATA is the folder that docs/contributing.md describes. A peer that is not installed is named and left out.
"""

import importlib.util
import shutil
import subprocess
import sys
import tempfile

BERT = "google/bert_uncased_L-2_H-128_A-2"


def run(command):
    print(f"\n$ python -m {command}", flush=True)
    return subprocess.run([sys.executable, "-m", *command.split()]).returncode


def main(data):
    with tempfile.TemporaryDirectory() as runs:
        commands = [
            f"benchmarks.training_speed {data}/dna",
            f"benchmarks.training_speed {data}/dna --layers 12 --width 768 --batch_size 8 --precisions bf16 --steps 3",
            f"benchmarks.dna_scale {data}/dna/tokenizer_t2t",
            f"lmtools.recipes.deepsea --max_steps 1 --no_baseline --output_dir {runs}/dna",
            f"benchmarks.scoring_scale {runs}/dna",
            f"benchmarks.protein_speed {data}/proteins/ecoli_k12.fasta.gz",
            "benchmarks.genotype_scale",
            f"lmtools.recipes.unilm --data {data}/text/e2e --model {BERT} --output_dir {runs}/e2e",
            f"benchmarks.text_speed {data}/text/e2e {runs}/e2e",
            f"benchmarks.molecule_speed {data}/molecules/bbbp.csv",
            "benchmarks.image_speed",
            "benchmarks.loop_overhead",
        ]
        if importlib.util.find_spec("schnetpack"):
            commands += [
                f"benchmarks.catalyst_speed {data}/atoms/{words}"
                for words in ("ethanol_train.xyz.xz 32", "si_train.extxyz.xz 4")
            ]
        else:
            print("SchNetPack is not installed, so catalyst_speed is left out.")
        if shutil.which("chemprop"):
            commands += [f"benchmarks.molecule_peer chemprop {data}/molecules/{name}.csv" for name in ("esol", "bbbp")]
        else:
            print("chemprop is not on the PATH, so molecule_peer is left out.")
        failed = [command for command in commands if run(command)]
    sys.exit(f"Failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
