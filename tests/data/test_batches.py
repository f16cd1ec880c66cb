import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmtools import Epoch, Examples, Filler


def plans(count, world_size, **epoch):
    examples = Examples(count, lambda indices, epoch: {})
    return [examples.plan(Epoch(seed=3, rank=rank, world_size=world_size, **epoch)) for rank in range(world_size)]


@given(st.integers(1, 70), st.integers(1, 9), st.integers(1, 5), st.booleans())
def test_processes_share_the_batches_of_one_process_and_stay_in_step(count, batch_size, world_size, training):
    epoch = {"number": 2, "batch_size": batch_size, "training": training}
    (alone,), shared = plans(count, 1, **epoch), plans(count, world_size, **epoch)
    in_turn = [key.tolist() for turn in zip(*shared, strict=True) for key in turn if not isinstance(key, Filler)]
    assert in_turn == [key.tolist() for key in alone]
    assert sorted(np.concatenate(alone)) == list(range(count))


def test_each_epoch_has_its_own_order():
    orders = {tuple(plans(20, 1, number=number, batch_size=20, training=True)[0][0]) for number in range(5)}
    assert len(orders) == 5


def test_an_examples_draw_depends_on_the_epoch_and_not_on_its_batch():
    first, second = (Epoch(number=number, seed=0, training=True, batch_size=1) for number in (0, 1))
    draws = first.uniform(np.arange(20_000))
    assert first.uniform(np.array([7, 3])).tolist() == draws[[7, 3]].tolist()
    assert np.abs(np.histogram(draws, 10, (0, 1))[0] - 2000).max() < 170
    assert abs(np.corrcoef(draws, second.uniform(np.arange(20_000)))[0, 1]) < 0.03


def test_an_examples_row_of_draws_depends_on_neither_its_batch_nor_the_count():
    first, second = (Epoch(number=number, seed=0, training=True, batch_size=1) for number in (0, 1))
    draws = first.uniform_rows(np.arange(2000), 10)
    assert first.uniform_rows(np.array([7, 3, 7]), 4).tolist() == draws[[7, 3, 7], :4].tolist()
    assert len(np.unique(draws)) == draws.size and np.abs(np.histogram(draws, 10, (0, 1))[0] - 2000).max() < 170
    for other in (np.roll(draws, 1, 0), second.uniform_rows(np.arange(2000), 10)):
        assert abs(np.corrcoef(draws.ravel(), other.ravel())[0, 1]) < 0.03


@given(st.integers(1, 200), st.sampled_from([(6, 1, 1), (2, 3, 1), (1, 2, 3)]))
def test_updates_grouped_by_length_are_the_same_however_they_are_divided(count, division):
    lengths = np.random.default_rng(0).integers(100, size=count)

    def order(batch_size, passes, world_size):
        epoch = {"number": 0, "seed": 0, "training": True, "batch_size": batch_size, "passes": passes}
        examples = Examples(count, lambda indices, epoch: {}, lengths)
        shares = [examples.plan(Epoch(**epoch, rank=rank, world_size=world_size)) for rank in range(world_size)]
        return np.concatenate(
            [key for turn in zip(*shares, strict=True) for key in turn if not isinstance(key, Filler)]
        )

    assert order(*division).tolist() == order(6, 1, 1).tolist() and sorted(order(*division)) == list(range(count))
    assert count < 48 or np.median(np.ptp(lengths[order(*division)[:48]].reshape(8, 6), 1)) < 40
