"""Each recipe's built-in example at its smallest, and a list of all that users can depend on.

`python -m tests.support.contract` rewrites tests/stored/public.txt, and stores runs of the present formats if none are.
"""

import contextlib
import importlib
import inspect
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

from tests.support import runs

STORED = runs.ROOT / "tests/stored"
PACKAGES = ("", ".dna", ".protein", ".genotype", ".text", ".molecule", ".catalyst", ".image", ".models", ".cli")
CONFIGS = {
    "cnn.json": {"model_type": "lmtools_motif_cnn", "motifs_per_width": 4, "patterns": 4},
    "bert.json": {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8},
}
SMALLEST = {
    "deepsea": "--model cnn.json",
    "dna_pretrain": "--layers 1 --heads 1 --kmer 2 --window 64 --eval_batch_size 512",
    "genotype_hyena": "--width 4 --context_size 4 --view_size 2",
    "grover": "--hidden_size 2 --num_attn_head 1 --depth 2",
    "open_catalyst": "--hidden_channels 4 --num_layers 1 --num_rbf 4 --cutoff 3",
    "protein_lm": "--layers 1 --width 4 --embedding_size 4",
    "unilm": "--model bert.json --max_tgt_length 2",
    "vdvae": "--width 2 --zdim 1 --num_mixtures 1 --image_size 4",
}


def write_configs():
    for name, fields in CONFIGS.items():
        Path(name).write_text(json.dumps(fields))


def train(recipe, flags=""):
    write_configs()
    runs.recipe(recipe)(f"{SMALLEST[recipe]} --output_dir {recipe} --max_steps 2 --no_baseline {flags}")


def _flags(program, words):
    """With those that --help hides, such as the originals'."""
    parsers = []
    with (
        mock.patch("argparse.ArgumentParser.print_help", lambda self, file=None: parsers.append(self)),
        contextlib.suppress(SystemExit),
    ):
        program(f"{words} --help")
    return [name for name in parsers[0]._option_string_actions if name not in ("-h", "--help")]


def public_surface():
    """A line for each name, command and recipe, and on it all arguments or flags. A `*` precedes keyword-only ones."""
    from lmtools.cli.commands import COMMANDS

    for package in (importlib.import_module(f"lmtools{name}") for name in PACKAGES):
        for name in package.__all__:
            value = getattr(package, name)
            has_arguments = inspect.isfunction(value) or inspect.isfunction(getattr(value, "__init__", None))
            arguments = inspect.signature(value).parameters.values() if has_arguments else ()
            words = ["*" * (one.kind == one.KEYWORD_ONLY) + one.name for one in arguments]
            yield f"{package.__name__}.{name}", words
            for method, function in vars(value).items() if inspect.isclass(value) else ():
                if inspect.isfunction(function) and not method.startswith("_"):
                    yield f"{package.__name__}.{name}.{method}", list(inspect.signature(function).parameters)[1:]
    for command in COMMANDS:
        yield f"lmtools:{command}", _flags(runs.lmtools, command)
    for recipe in SMALLEST:
        yield f"recipe:{recipe}", _flags(runs.recipe(recipe), "")


def _store_runs(archive):
    from lmtools import genotype, protein

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for recipe in SMALLEST:
            train(recipe)
        protein.prepare(["MKV", "MAGICW"], "proteins.h5")
        Path("in.vcf").write_text(VCF)
        genotype.prepare("in.vcf", "genotypes.h5")
        for page in Path().glob("*/report.html"):
            page.unlink()
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar", owner="root", group="root")


VCF = (
    '##fileformat=VCFv4.2\n##contig=<ID=1>\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
    "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\tb\n"
    "1\t5\t.\tA\tG\t.\t.\t.\tGT\t0/1\t1/1\n1\t9\t.\tT\tC\t.\t.\t.\tGT\t0/0\t./.\n"
)

if __name__ == "__main__":
    (STORED / "public.txt").write_text("".join(f"{' '.join([name, *words])}\n" for name, words in public_surface()))
    if not (STORED / "formats-1.tar.xz").exists():
        _store_runs(STORED / "formats-1.tar.xz")
