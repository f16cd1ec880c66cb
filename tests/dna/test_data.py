import gzip
from collections import Counter
from pathlib import Path

import datasets
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmtools import UsageError
from lmtools.data.cache import cached
from lmtools.dna.labels import read_targets, store_binary
from lmtools.dna.sequences import clean, fetch, store
from tests.support.dna import load, motif_rows, random_dna, reverse_complement, rows_of, write_arrays, write_rows

ROWS = motif_rows(24)
HEADER = ["sequence", "a", "b"]


def changed(index, column, value, rows=ROWS):
    return [[value if (i, j) == (index, column) else cell for j, cell in enumerate(row)] for i, row in enumerate(rows)]


def one_column(values):
    return write_rows("one.csv", [[random_dna(30, i), value] for i, value in enumerate(values)], ["seq", "label"])


SAVED_AS = {
    "no header": (ROWS, None),
    "lower case": ([[s.lower(), a, b] for s, a, b in ROWS], HEADER),
    "RNA": ([[s.replace("T", "U"), a, b] for s, a, b in ROWS], HEADER),
    "index column": ([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "index column, no header": ([[i, *row] for i, row in enumerate(ROWS)], None),
    "R's row names": ([[f"r{i}", *row] for i, row in enumerate(ROWS)], HEADER),
    "pandas' numbered header": (ROWS, [0, 1, 2]),
    "coordinates": ([["chr1", 9 * i, *row, "+"] for i, row in enumerate(ROWS)], ["chrom", "start", *HEADER, "strand"]),
    "labels first": ([[a, b, s] for s, a, b in ROWS], ["a", "b", "Probe"]),
    "1.0 and TRUE": ([[s, f" {a}.0 ", str(bool(b)).upper()] for s, a, b in ROWS], HEADER),
    "title, no header": ([["My data"], [], *ROWS], None),
    "closing delimiter": ([[*row, ""] for row in ROWS], None),
    "k-mers": ([[" ".join(s[i : i + 6] for i in range(len(s) - 5)), a, b] for s, a, b in ROWS], HEADER),
}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it(form, delimiter):
    assert rows_of(load(train=write_rows("t.csv", *SAVED_AS[form], delimiter)).first) == ROWS


@pytest.mark.parametrize("layout", ["v5", "v7.3", "rebuilt"])
def test_deepseas_arrays(layout):
    rows = changed(3, 0, "N" * 10 + ROWS[3][0][10:])
    assert rows_of(load(train=write_arrays("train.mat", rows, layout)).first) == rows


def test_arrays_that_are_not_one_hot_or_in_another_order():
    with h5py.File(write_arrays("t.h5", ROWS, "rebuilt"), "r+") as file:
        swapped = rows_of(load(train=write_arrays("u.h5", ROWS, "rebuilt"), channel_order="ACGT").first)
        file["trainxdata"][2, 5] = [1, 1, 0, 0]
    assert swapped[0][0] == ROWS[0][0].translate(str.maketrans("CG", "GC"))
    with pytest.raises(UsageError, match=r"t.h5, trainxdata, row 3, position 6: \[1, 1, 0, 0\]"):
        load(train="t.h5")


def test_parquet_and_datasets_folders_with_lists_of_labels():
    frame = pd.DataFrame({"seq": [row[0] for row in ROWS], "labels": [row[1:] for row in ROWS]}, index=range(0, 48, 2))
    frame.to_parquet("t.parquet", index=True)
    dataset = datasets.Dataset.from_pandas(frame)
    datasets.DatasetDict(train=dataset, validation=dataset.select([3, 1])).save_to_disk("saved")
    assert rows_of(load(train="t.parquet").first) == ROWS
    assert [rows_of(split) for split in load(data="saved").splits.values()] == [ROWS, [ROWS[3], ROWS[1]]]


def test_sequences_as_long_as_enformers():
    rows = [[random_dna(200_000, seed), seed, 1] for seed in (0, 1)]
    assert rows_of(load(train=write_rows("t.tsv", rows, delimiter="\t")).first) == rows


def test_empty_labels_are_missing():
    rows = changed(0, 1, "", changed(5, 2, "NA"))
    assert rows_of(load(train=write_rows("t.csv", rows)).first) == changed(0, 1, None, changed(5, 2, None))


def test_label_columns_are_matched_by_name():
    train, valid = write_rows("t.csv", ROWS, HEADER), write_rows("v.csv", [row[::-1] for row in ROWS], HEADER[::-1])
    assert rows_of(load(train=train, valid=valid).splits["valid"]) == ROWS
    with pytest.raises(UsageError, match=r"w\.csv has no column b, a label of the training split"):
        load(train=train, valid=write_rows("w.csv", ROWS, ["sequence", "a", "c"]))


def test_names_for_unnamed_labels_may_repeat():
    Path("names").write_text("K562|CTCF\nK562|CTCF\n")
    assert load(train=write_rows("t.csv", ROWS), label_names=Path("names")).labels.columns == [
        "K562|CTCF",
        "K562|CTCF.1",
    ]


@pytest.mark.parametrize("header", [HEADER, None])
@pytest.mark.parametrize(
    ("row", "column", "value", "message"),
    [
        (0, 0, "MKVLAAGIVALLLAAGCSSS", "column 1.*'L' at position 4.*protein"),
        (0, 0, "", "column 1.*is empty"),
        (7, 0, "NNNNNNNN", "column 1.*no known base"),
        (7, 0, "ACGT-ACGT", "column 1.*'-' at position 5"),
        (7, 2, -1, "column 3.*'-1' may mean a negative or a missing label"),
        (7, 1, 2, "column 2.*'2' is not 0 or 1"),
        (7, 1, 0.5, "column 2.*'0.5' is not 0 or 1"),
        (7, 1, "yes", "column 2.*'yes' is not a plain number"),
    ],
)
def test_a_wrong_cell_is_named(header, row, column, value, message):
    with pytest.raises(UsageError, match=f"t.csv, line {row + 1 + bool(header)}, {message}"):
        load(train=write_rows("t.csv", changed(row, column, value), header))


def test_broken_and_absent_files():
    whole = gzip.compress(write_rows("train.csv", motif_rows(3000)).read_bytes())
    Path("cut.csv.gz").write_bytes(whole[:-1000])
    with pytest.raises(UsageError, match=r"cut.csv.gz, after line \d+: .*truncated"):
        load(train="cut.csv.gz")
    with pytest.raises(UsageError, match=r"trian.csv does not exist. Did you mean train.csv?"):
        load(data="trian.csv")
    write_rows("train.old.csv", ROWS)
    with pytest.raises(UsageError, match="several train splits"):
        load(data=".")


@pytest.mark.parametrize(
    ("values", "kind", "classes", "read"),
    [
        ([1, 0, "", "1.0"], "class", ["0", "1"], [1, 0, None, 1]),
        ([3, 1, 2, 1], "class", ["1", "2", "3"], [2, 0, 1, 0]),
        (["promoter", "enhancer", "NA", "none"], "class", ["enhancer", "none", "promoter"], [2, 0, None, 1]),
        (["0,5", "1", "-2,25", ""], "regression", [], [0.5, 1, -2.25, None]),
    ],
)
def test_what_one_column_holds(values, kind, classes, read):
    data = load(train=one_column(values))
    assert (data.labels.kind, data.labels.classes, [row[1] for row in rows_of(data.first)]) == (kind, classes, read)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, -1, 1], "line 3, column 2 .*'-1' may mean"),
        ([0, 17, 250], "line 4, column 2 .*classes or counts"),
        ([0, 1] * 20 + [0.5], "line 42, column 2 .*stands among classes"),
        (["Yes", "no", "yes"], "line 4, column 2 .*in case only"),
        ([1, 1], "nothing to learn"),
    ],
)
def test_an_ambiguous_column_is_refused(values, message):
    with pytest.raises(UsageError, match=message):
        load(train=one_column(values))


def test_a_class_that_training_lacks_is_refused():
    train = one_column(["a", "b"]).rename("train.csv")
    with pytest.raises(UsageError, match=r"one.csv, line 3, .*'c' is not among the classes"):
        load(train=train, valid=one_column(["b", "c"]))


def test_a_table_of_several_tasks_needs_a_choice():
    path = write_rows("t.csv", [[s, a, "xy"[b]] for s, a, b in ROWS], ["sequence", "label", "task"])
    with pytest.raises(UsageError, match="--subset"):
        load(train=path)
    assert rows_of(load(train=path, subset="y").first) == [[s, a] for s, a, b in ROWS if b]


def test_one_file_is_split_by_its_split_column_or_by_chromosome():
    words = ["train", "Dev", "test"]
    data = load(data=str(write_rows("t.csv", [[*row, words[i % 3]] for i, row in enumerate(ROWS)], [*HEADER, "split"])))
    assert [rows_of(split) for split in data.splits.values()] == [ROWS[0::3], ROWS[1::3], ROWS[2::3]]
    path = write_rows("c.csv", [[*row, f"chr{i % 4}"] for i, row in enumerate(ROWS)], [*HEADER, "chrom"])
    data = load(data=str(path), valid_chroms=["2"], test_chroms=["chr3"])
    assert [rows_of(data.splits[name]) for name in ("valid", "test")] == [ROWS[2::4], ROWS[3::4]]


def test_one_file_is_split_with_overlaps_and_reverse_complements_kept_together():
    locus_of = {}
    for locus in range(60):
        region = random_dna(200, locus)
        windows = [region[:100], reverse_complement(region[50:150]), region[100:], reverse_complement(region[100:])]
        locus_of |= dict.fromkeys(windows, locus)
    data = load(data=str(write_rows("t.csv", [[bases, len(bases) % 2, i % 2] for i, bases in enumerate(locus_of)])))
    loci = [{locus_of[row[0]] for row in rows_of(split)} for split in data.splits.values()]
    assert [len(held) for held in loci] == [48, 6, 6]


@given(st.text("ACGTNacgtnUuRYry", min_size=1))
def test_cleaning_keeps_the_length_and_counts_its_changes(text):
    changes = Counter()
    expected = "".join(base if base in "ACGT" else "T" if base == "U" else "N" for base in text.upper())
    assert clean(text, changes).decode() == expected
    assert changes["lower"] == sum(map(str.islower, text))
    assert changes["ambiguous"] == sum(base in "RY" for base in text.upper())


@given(
    st.lists(st.text("ACGTN", min_size=1, max_size=40) | st.text("ACGT", min_size=1), min_size=2, max_size=8),
    st.sampled_from([1, 127, 128, 919]),  # a label's code outgrows a byte at 128
    st.integers(0, 1000),
)
def test_packed_bases_and_labels_come_back_as_they_were(texts, width, seed):
    sequences, rng = [text.encode() for text in texts], np.random.default_rng(seed)
    targets = rng.choice([0, 1, np.nan], (len(texts), width)) * rng.integers(2, size=(len(texts), 1))

    def build(writer):
        for block in (slice(1), slice(1, None)):
            store(writer, sequences[block])
            store_binary(writer, targets[block] == 1, np.isnan(targets[block]))
        return {}

    entry, rows = cached("packed", [texts, width, seed], build), rng.integers(len(texts), size=5)
    assert fetch(entry, rows) == [sequences[row] for row in rows]
    np.testing.assert_array_equal(read_targets(entry, rows, ["label"] * width), targets[rows])
