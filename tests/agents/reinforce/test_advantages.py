import pytest
import torch
from torch.testing import assert_close

from textenv.agents.reinforce.advantages import discounted, held, leave_one_out, returns_of
from textenv.agents.reinforce.scale import ReturnScale
from textenv.episodes import Episodes
from textenv.rewards import Discriminator, GuiderMatching


@pytest.mark.parametrize("discount", [0, 0.25, 0.9, 1])
def test_discounting_equals_the_sum(discount):
    term_rewards = torch.randn(3, 7)
    slow = [[sum(discount ** (i - t) * row[i] for i in range(t, 7)) for t in range(7)] for row in term_rewards]
    assert_close(discounted(term_rewards, discount), torch.tensor(slow))


def test_q_is_the_discounted_matching_reward_times_the_discriminator(run, corpus):
    real = Episodes.from_texts(run.vocabulary, corpus.test[:4])
    guider, discriminator = GuiderMatching(run, centred=False, discount=0.25), Discriminator(run, probability=True)
    r_g, r_f = guider.score(real).token_rewards, discriminator.score(real).total
    matching = torch.tensor(
        [[sum(0.25 ** (i - t) * r[i] for i in range(t, len(r))) for t in range(len(r))] for r in r_g]
    )
    product, total = (guider * discriminator).score(real), (guider + discriminator).score(real)
    assert_close(returns_of(product.term_rewards, product.discounts), matching * r_f[:, None])
    assert_close(returns_of(total.term_rewards, total.discounts), matching + r_f[:, None] * real.written)


def test_an_episodes_last_return_is_held_past_its_end():
    assert held(torch.tensor([[1, 2, 0], [3, 4, 5]]), torch.tensor([2, 3]), 4).tolist() == [[1, 2, 2, 2], [3, 4, 5, 5]]


def test_leave_one_out_within_groups_and_for_a_row_alone():
    returns = torch.tensor([[1.0], [2.0], [6.0], [9.0]])
    assert leave_one_out(returns, torch.tensor([0, 0, 0, 1])).tolist() == [[4], [3.5], [1.5], [3]]
    assert leave_one_out(returns[:1], torch.tensor([0])).tolist() == [[0]]


def test_the_scale_is_the_deviation_of_all_returns_and_does_not_fall_as_they_settle():
    scale = ReturnScale()
    assert scale.update(torch.full((5,), 0.3)) == 1
    highest = scale.update(torch.tensor([0.0, 4.0]))
    assert highest == pytest.approx(torch.tensor([0.3] * 5 + [0, 4]).std(correction=0).item())
    assert scale.update(torch.full((1000,), 0.8)) == highest


@pytest.mark.parametrize("share", [0.0, 0.02, 0.1, 0.5])
@pytest.mark.parametrize("when", [0, 1, 40])
def test_one_outlier_does_not_set_the_scale(share, when):
    """With a share of 0, nothing else is rewarded until after the outlier."""
    batches, scale = (torch.rand(300, 64) < (share or 0.1)).float(), ReturnScale()
    batches[: when + 1] *= share > 0
    batches[when, 0] = -100
    *_, last = map(scale.update, batches)
    assert 0.8 < last / batches.clamp(min=0).std() < 2
