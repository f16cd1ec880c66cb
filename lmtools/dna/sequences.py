"""DNA as bytes of A, C, G, T and N."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise, product

import numpy as np
import xxhash

from lmtools.data.cache import Entry, Writer
from lmtools.errors import shown

BASES = "ACGT"
_AMBIGUOUS = b"RYSWKMBDHV"
_LETTERS = b"ACGTUN" + _AMBIGUOUS
_CANONICAL = bytes.maketrans(_LETTERS + _LETTERS.lower(), (b"ACGTTN" + b"N" * len(_AMBIGUOUS)) * 2)
_COMPLEMENT = bytes.maketrans(b"ACGT", b"TGCA")
_NOT_DNA = re.compile(f"[^{_LETTERS.decode()}{_LETTERS.decode().lower()}]")
_CHANGES = {
    "lower": "{:,} lower-case letters read as upper case",
    "uracil": "{:,} U read as T",
    "ambiguous": "{:,} ambiguity codes read as N",
    "kmers": "{:,} sequences joined from overlapping k-mers",
}

# The cache holds four bases in a byte. A sequence that has any N is followed by a bit for each base, set at those.
_DIGITS = bytes.maketrans(b"ACGTN", bytes([0, 1, 2, 3, 0]))
_QUADS = np.frombuffer(b"".join(map(bytes, product(BASES.encode(), repeat=4))), np.uint32)

# A, C, G, T as 0 to 3, so that 3 minus a code is its complement; N is 4.
CODES = np.full(256, 4, np.uint8)
CODES[list(BASES.encode())] = range(4)


def reverse_complement(sequence: bytes) -> bytes:
    return sequence.translate(_COMPLEMENT)[::-1]


def looks_like_dna(text: str, least: int = 10) -> bool:
    head = text[:300].upper().replace(" ", "")
    return len(head) >= least and sum(map(head.count, "ACGTUN")) >= 0.9 * len(head)


def clean(text: str, changes: Counter[str]) -> bytes:
    """The sequence in our five letters, counting what was changed. Raises ValueError with the reason otherwise."""
    sequence = text.encode(errors="replace")
    if not sequence.translate(None, b"ACGTN"):
        return sequence
    words = text.split()
    if " " in text and _overlap(words):  # as DNABERT writes them
        words = [words[0], *(word[-1] for word in words[1:])]
        changes["kmers"] += 1
    sequence = "".join(words).encode(errors="replace")
    unusual = sequence.translate(None, b"ACGTN")
    if unusual.translate(None, _LETTERS + _LETTERS.lower()) and (wrong := _NOT_DNA.search("".join(words))):
        hint = "Is it a protein? " if wrong[0].upper() in "EFILPQ" else ""
        raise ValueError(
            f"{shown(wrong.string, 30)} has {wrong[0]!r} at position {wrong.start() + 1}, which is no base. "
            f"{hint}Use A, C, G and T, and N for a base that is unknown"
        )
    changes["lower"] += len(unusual) - len(unusual.translate(None, _LETTERS.lower()))
    rare = unusual.upper().translate(None, b"ACGTN")
    changes["uracil"] += rare.count(b"U")
    changes["ambiguous"] += len(rare) - rare.count(b"U")
    return sequence.translate(_CANONICAL)


def _overlap(words: Sequence[str]) -> bool:
    return len(words) > 1 and 1 < len(words[0]) <= 8 and all(a[1:] == b[:-1] for a, b in pairwise(words))


def describe_changes(changes: Counter[str]) -> list[str]:
    return [sentence.format(changes[name]) for name, sentence in _CHANGES.items() if changes[name]]


def store(writer: Writer, sequences: Sequence[bytes]) -> None:
    """Add sequences to a cache entry, each with a hash that its reverse complement shares, and its count of N."""
    lengths = np.array(list(map(len, sequences)), np.int32)
    unknown = np.array([sequence.count(b"N") for sequence in sequences], np.int32)
    padded = b"".join(sequence + b"A" * (-len(sequence) % 4) for sequence in sequences)
    digits = np.frombuffer(padded.translate(_DIGITS), np.uint8)
    packed, sizes = digits[::4] * 64 + digits[1::4] * 16 + digits[2::4] * 4 + digits[3::4], (lengths + 3) // 4
    if rows := np.flatnonzero(unknown).tolist():
        bits = [np.packbits(np.frombuffer(sequences[row], np.uint8) == ord("N")) for row in rows]
        more = np.array(list(map(len, bits)), np.int32)
        packed = np.insert(packed, np.repeat(sizes.cumsum()[rows], more), np.concatenate(bits))
        sizes[rows] += more
    writer.append_ragged("bases", packed, sizes)
    writer.append("lengths", lengths)
    hashes = [xxhash.xxh3_64_intdigest(min(sequence, reverse_complement(sequence))) for sequence in sequences]
    writer.append("hashes", np.array(hashes, np.uint64))
    writer.append("unknown", unknown)


def fetch(entry: Entry, rows: np.ndarray) -> list[bytes]:
    packed, lengths = entry.ragged("bases", rows), entry["lengths"][rows].tolist()
    letters, starts = _QUADS.take(np.concatenate(packed)).tobytes(), accumulate(map(len, packed), initial=0)
    found = [letters[4 * start : 4 * start + length] for start, length in zip(starts, lengths, strict=False)]
    for at in np.flatnonzero(entry["unknown"][rows]).tolist():
        is_unknown = np.unpackbits(packed[at][(lengths[at] + 3) // 4 :], count=lengths[at])
        found[at] = np.where(is_unknown, np.uint8(ord("N")), np.frombuffer(found[at], np.uint8)).tobytes()
    return found


def rows_in(entry: Entry, bases: int) -> int:
    """How many rows hold about so many bases."""
    return max(1, bases * len(entry["lengths"]) // (4 * len(entry["bases"])))


def kmer_codes(codes: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The number of the k-mer (k up to 32) that starts at each position, and whether it is free of N."""
    count = max(len(codes) - k + 1, 0)
    numbers: np.ndarray = np.zeros(count, np.uint64 if k > 7 else np.uint16)
    two_bits = codes & 3
    for offset in range(k):
        numbers <<= 2
        numbers |= two_bits[offset : offset + count]
    unknown_before = np.concatenate([[0], np.cumsum(codes == 4)])
    return numbers, unknown_before[k : k + count] == unknown_before[:count]


def kmers_of(sequences: Sequence[bytes], k: int, *, either_strand: bool) -> tuple[np.ndarray, np.ndarray]:
    """Every k-mer free of N, in order: the index of its sequence, and its number."""
    joined = b"N".join(sequences)
    numbers, known = kmer_codes(CODES[np.frombuffer(joined, np.uint8)], k)
    if either_strand:
        numbers = np.minimum(
            numbers, kmer_codes(CODES[np.frombuffer(reverse_complement(joined), np.uint8)], k)[0][::-1]
        )
    owners = np.repeat(np.arange(len(sequences)), [len(sequence) + 1 for sequence in sequences])[: len(numbers)]
    return owners[known], numbers[known]
