"""The plan-and-commit loop, over a population of partial texts."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from textenv.agents.control import selection
from textenv.agents.control.particles import Children, Frontier, Particles
from textenv.agents.control.proposals import Proposer, Tokens
from textenv.agents.control.scoring import Scorer
from textenv.agents.control.settings import MpcSettings
from textenv.backend.devices import rows_to_compute
from textenv.episodes import Episodes
from textenv.errors import RewardError
from textenv.plugins import Chunk
from textenv.plugins.stepping import DenseStates
from textenv.policies import Policy
from textenv.policies.decoding import STEPS_BETWEEN_SYNCS, replayed_step
from textenv.policies.sampling import draw
from textenv.states import take_rows

_HASH_MULTIPLIER = 0x5851F42D4C957F2D


class Search:
    """Keeps N particles for each output. Each round tries K continuations of each, and N of those go on.

    A particle that has ended keeps its place for as long as it earns it. An output is done when all of its have ended.

    Attributes:
        particles: N.
        stride: Tokens committed to in a round.
        lookahead: Tokens in a continuation, or None if each is rolled to its end.
    """

    def __init__(self, policy: Policy, scorer: Scorer, settings: MpcSettings) -> None:
        self._policy, self._scorer, self._settings = policy, scorer, settings
        terminal, rollouts = None if scorer.value else scorer.terminal, settings.rollouts
        if terminal and rollouts is None:
            rollouts = not all(plugin.dense or plugin.scores_prefixes for plugin in terminal.plugins)
        rolls_out = bool(terminal and rollouts)
        in_strides = rolls_out or bool(policy.goal)
        horizon = settings.horizon or max(4 if in_strides else 1, settings.stride or 1)
        self.particles = settings.particles or (2 if policy.goal else 8)
        self.stride = settings.stride or (horizon if in_strides else 1)
        self.lookahead = None if rolls_out else horizon

    @property
    def rows_per_output(self) -> int:
        """The most rows that the policy is run on for each output."""
        return self.particles * (1 if self.lookahead == 1 else self._settings.candidates)

    @torch.no_grad()
    def __call__(
        self, start: Episodes, temperature: float, top_p: float, generator: torch.Generator | None
    ) -> Episodes:
        """Finish a batch. On a GPU, only terminal terms and stop strings synchronise the host at each round."""
        scorer, softness = self._scorer, (self._settings.softness or 0.0) if temperature else 0.0
        proposer = Proposer(self._policy, scorer.next_value_weights, softness, temperature, top_p, generator)
        particles, frontier = self._begin(start, proposer)
        firsts = self.particles * torch.arange(len(start), device=start.device)
        best = replace(particles[firsts], scores=torch.full_like(firsts, -torch.inf, dtype=torch.float32))
        sums = torch.zeros(len(scorer.plugins), device=start.device)
        for written in range(0, start.seq_len, self.stride):
            children = self._extend(particles, frontier, proposer, written, sums)
            pool, table = self._pool(particles, children)
            if softness:
                particles, chosen = self._resampled(pool, table, generator)
            else:
                best = self._best(best, pool, table)
                particles, chosen = self._fittest(pool, table, best)
            last = written + self.stride >= start.seq_len
            if last or start.ids.is_cpu or (written + self.stride) % STEPS_BETWEEN_SYNCS < self.stride:
                for plugin, total in zip(scorer.plugins, sums.tolist(), strict=True):
                    plugin.check_finite(total)
                if not particles.live.any():
                    break
            frontier = self._commit(frontier, children, chosen - len(chosen), particles.live)
        if softness:
            log_weights = particles.log_weights.view(len(start), -1).log_softmax(1)
            best = particles[firsts + draw(log_weights, 1.0, generator)[:, 0]]
        if (best.scores == -torch.inf).any():
            names = " and ".join(repr(plugin.name) for plugin in scorer.plugins if plugin.is_constraint)
            raise RewardError(
                f"Every token is forbidden by {names} somewhere in each text that the controller tried. "
                "Loosen the constraint, or raise particles."
            )
        return best.plans

    def _begin(self, start: Episodes, proposer: Proposer) -> tuple[Particles, Frontier]:
        """N particles for each episode, each with its own latent. A rewrite's first plan is the greedy one."""
        policy, slots = self._policy, torch.arange(len(start) * self.particles, device=start.device)
        dense = DenseStates.read(self._scorer.plugins, start)[slots // self.particles]
        latent = policy.prior(len(slots), proposer.generator) * (proposer.temperature > 0)
        frontier, plans = Frontier(slots, *policy.prefill(dense.episodes, latent), dense), dense.episodes
        if start.sources is not None and self._follows_plans(proposer) and self.lookahead != 1:
            plans = self._greedy(frontier, replace(proposer, temperature=0.0))
        zeros = torch.zeros(len(slots), device=start.device)
        keys = slots * latent.any(1) * _HASH_MULTIPLIER
        return Particles(plans, dense.episodes.ended, keys, zeros, zeros, zeros, zeros, zeros, zeros.double()), frontier

    def _greedy(self, frontier: Frontier, proposer: Proposer) -> Episodes:
        """The frontier's episodes, with the greedy continuation in each output's first."""
        rows, episodes = frontier.slots[:: self.particles], frontier.dense.episodes
        free = rows.new_full((len(rows), self.lookahead or episodes.seq_len), episodes.vocabulary.pad_id)
        dense, seeking = frontier.dense[rows], torch.zeros_like(free[:, :1], dtype=torch.bool)
        first = proposer(frontier.hidden[rows], dense, seeking, free[:, :1])
        tokens = proposer.follow(first, take_rows(frontier.state, rows), dense, seeking, free)
        others = frontier.slots % self.particles > 0
        places = torch.where(others, frontier.slots + len(rows), frontier.slots // self.particles)
        return Episodes.join([dense.episodes.extended(tokens.ids), episodes])[places]

    def _extend(
        self, particles: Particles, frontier: Frontier, proposer: Proposer, written: int, sums: Tensor
    ) -> Children:
        """Propose and score K continuations of each live particle. Each plug-in's values are added to `sums`."""
        parents, places, tokens, valid = self._propose(particles, frontier, proposer, written)
        before, dense, stride = particles[frontier.slots[parents]], frontier.dense[parents], self.stride
        plans = dense.episodes.extended(tokens.ids)
        counts = plans.lengths - dense.episodes.lengths
        width = self.lookahead or max(stride, int(counts.max()))
        positions = dense.episodes.ahead(width)
        chunk = Chunk(plans, plans.ids.gather(1, positions), positions)
        values, dense = dense.after(chunk)
        for index, each in enumerate(values.values()):
            sums[index] += each.sum()
        within = torch.arange(width, device=counts.device) < counts[:, None]
        paid, log_probs, log_ratios = (
            each[:, :width].where(within, 0.0)
            for each in (self._scorer.paid(values, chunk), tokens.log_probs, tokens.log_ratios)
        )
        committed = before.log_probs + log_probs[:, :stride].sum(1)
        likelihoods = (before.log_probs + log_probs.sum(1)) / (written + counts) ** self._settings.length_penalty
        whole = valid & (likelihoods > -torch.inf)
        scores = before.returns + paid.sum(1) + self._scorer.remainder(values, plans, whole)
        scores = scores.where(whole, selection.UNSCORED).where(valid & (committed > -torch.inf), -torch.inf)
        log_weights = before.log_weights
        if proposer.softness:  # The last plan's score is taken back, so a finished text has only its true return.
            gain = (scores.double() - before.scores.double()) / proposer.softness
            log_weights = log_weights + gain + log_ratios[:, :stride].sum(1) - math.log(self._settings.candidates)
        done, keys = plans.ended & (counts <= stride), _hashed(before.keys, chunk.ids[:, :stride])
        returns = before.returns + paid[:, :stride].sum(1)
        sought = (values[plugin] for plugin, weight in proposer.weights.items() if weight)
        levels = sum(((each * within)[:, :stride].sum(1) for each in sought), before.levels)
        grown = Particles(plans, done, keys, returns, levels, committed, scores, likelihoods, log_weights)
        if written and not self.lookahead and self._follows_plans(proposer):
            worse = (places % self._settings.candidates == 0) & (scores <= before.scores)
            kept = replace(grown, plans=before.plans, scores=before.scores, likelihoods=before.likelihoods)
            grown = grown.where(~(worse & valid), kept)
        return Children(grown, parents, places, chunk.ids[:, :stride], dense)

    def _propose(
        self, particles: Particles, frontier: Frontier, proposer: Proposer, written: int
    ) -> tuple[Tensor, Tensor, Tokens, Tensor]:
        """The continuations' `parents`, `places` and tokens, and whether each is worth scoring."""
        count, slots, episodes = self._settings.candidates, frontier.slots, frontier.dense.episodes
        pad_id, columns = episodes.vocabulary.pad_id, torch.arange(count, device=slots.device)
        steps = self.lookahead or max(self.stride, episodes.seq_len)
        planned = particles.plans.ids[slots].gather(1, episodes.ahead(steps))
        if written and not self.lookahead:  # A whole plan's score is known, so its follower may try another ending.
            planned[:, self.stride :] = pad_id
        follows = (columns == 0) & self._follows_plans(proposer)
        seeking = (columns % 2 == 1).expand(len(slots), -1)
        first = proposer(frontier.hidden, frontier.dense, seeking, planned[:, :1].where(follows, pad_id))
        places, valid = (count * slots[:, None] + columns).flatten(), particles.live[slots].repeat_interleave(count)
        if not proposer.softness and (self.lookahead == 1 or not proposer.temperature):
            may_diverge = seeking * bool(proposer.weights and self.lookahead != 1)
            keys = (_hashed(particles.keys[slots, None], first.ids[..., None]) + may_diverge).flatten()
            valid = valid & ~self._repeats(keys, valid, places, len(particles.keys) * count)
        rows = rows_to_compute(valid)
        parents, tokens = rows // count, Tokens(*(each.flatten()[rows, None] for each in first))
        if self.lookahead != 1:
            forced = planned[parents].where(follows[rows % count, None], pad_id)
            state, dense = take_rows(frontier.state, parents), frontier.dense.only(proposer.weights)[parents]
            tokens = proposer.follow(tokens, state, dense, seeking.flatten()[rows, None], forced)
        return parents, places[rows], tokens, valid[rows]

    def _follows_plans(self, proposer: Proposer) -> bool:
        """Whether each particle's first continuation follows its plan, so that the plan stays in the running."""
        return self._settings.candidates > 1 and not proposer.softness

    def _repeats(self, keys: Tensor, valid: Tensor, places: Tensor, size: int) -> Tensor:
        """True at each of the continuations in `places` that an earlier one of the same output has made already."""
        shape = -1, self.particles * self._settings.candidates
        table = (each.new_zeros(size).index_copy(0, places, each).view(shape) for each in (keys, valid.float()))
        return selection.ranks(*table).flatten()[places] > 0

    def _pool(self, particles: Particles, children: Children) -> tuple[Particles, Tensor]:
        """The particles and then their children; and (G, N × K) the rows of those that compete, or −1."""
        size, count = len(particles.keys), self._settings.candidates
        slots = torch.arange(size, device=particles.keys.device)
        ended = slots.where(particles.done & (particles.scores > -torch.inf), -1)
        table = torch.constant_pad_nd(ended[:, None], (0, count - 1), -1).flatten()
        rows = size + torch.arange(len(children.places), device=table.device)
        table[children.places] = rows.where(children.particles.scores > -torch.inf, table[children.places])
        return Particles.join(particles, children.particles), table.view(-1, self.particles * count)

    def _fittest(self, pool: Particles, table: Tensor, best: Particles) -> tuple[Particles, Tensor]:
        """Each output's N best different texts, and their rows in `pool`."""
        scores, likelihoods = pool.scores[table].where(table >= 0, -torch.inf), pool.likelihoods[table]
        merit = selection.merits(scores, likelihoods, self._settings.likelihood_weight)
        merit = merit.masked_fill(selection.ranks(pool.keys[table], merit) > 0, -torch.inf)
        outdone = (scores <= best.scores[:, None]) & (likelihoods < best.likelihoods[:, None])
        columns = selection.fittest(merit, pool.levels[table], outdone, self.particles)
        chosen, empty = (
            table.gather(1, columns).clamp(min=0).flatten(),
            merit.gather(1, columns).flatten() == -torch.inf,
        )
        return replace(pool[chosen], scores=pool.scores[chosen].masked_fill(empty, -torch.inf)), chosen

    def _resampled(self, pool: Particles, table: Tensor, generator: torch.Generator | None) -> tuple[Particles, Tensor]:
        """N weighted particles for each output, and their rows in `pool`."""
        log_weights = pool.log_weights[table].where(table >= 0, -torch.inf)
        columns, log_weights = selection.resample(log_weights.view(len(table), self.particles, -1), generator)
        chosen, log_weights = table.gather(1, columns).clamp(min=0).flatten(), log_weights.flatten()
        scores = pool.scores[chosen].where(log_weights > -torch.inf, -torch.inf)
        return replace(pool[chosen], scores=scores, log_weights=log_weights), chosen

    def _best(self, best: Particles, pool: Particles, table: Tensor) -> Particles:
        """Each output's best finished text so far, even if it was only a plan."""
        finished = pool.scores.where(pool.plans.ended & (pool.likelihoods > -torch.inf), -torch.inf)
        returns = torch.cat([best.scores[:, None], finished[table].where(table >= 0, -torch.inf)], dim=1)
        likelihoods = torch.cat([best.likelihoods[:, None], pool.likelihoods[table]], dim=1)
        columns = selection.best_text(returns, likelihoods.masked_fill(returns == -torch.inf, -torch.inf))
        rivals = table.clamp(min=0).gather(1, (columns - 1).clamp(min=0))[:, 0]
        return best.where(columns[:, 0] == 0, pool[rivals])

    def _commit(self, frontier: Frontier, children: Children, chosen: Tensor, live: Tensor) -> Frontier:
        """Move on to the children that were `chosen` for the `live` slots."""
        slots = rows_to_compute(live)
        rows = chosen[slots].clamp(min=0)
        parents, tokens = children.parents[rows], children.tokens[rows]
        dense = children.dense[rows] if self.lookahead == self.stride else frontier.dense[parents].extended(tokens)
        state = take_rows(frontier.state, parents)
        if self.stride == 1:
            return Frontier(slots, *replayed_step(self._policy, tokens[:, 0], state), dense)
        hidden, state = self._policy(tokens, state)
        return Frontier(slots, hidden[:, -1], state, dense)


def _hashed(keys: Tensor, tokens: Tensor) -> Tensor:
    """`keys` after each of the (..., L) `tokens`. The arithmetic wraps around."""
    for column in tokens.unbind(-1):
        keys = (keys + column + 1) * _HASH_MULTIPLIER
    return keys
