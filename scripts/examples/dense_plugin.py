"""Write a dense plug-in that carries a state, and steer with it without training: `python dense_plugin.py RUN`."""

import sys

import torch
from torch import Tensor

from textenv.agents import GuiderMPC
from textenv.rewards import Chunk, DenseReward, Episodes, State


class Alliteration(DenseReward):
    """1 for each word that starts with the same letter as the word before it."""

    def start(self, episodes: Episodes) -> State:
        return (torch.full_like(episodes.lengths, -1),)

    def advance(self, chunk: Chunk, state: State) -> tuple[Tensor, State]:
        decode = chunk.episodes.vocabulary.decode
        letters = chunk.ids.new_tensor([[ord(decode([i])[:1] or " ") for i in row] for row in chunk.ids.tolist()])
        before = torch.cat([state[0][:, None], letters[:, :-1]], dim=1)
        return (letters == before).float(), (letters[:, -1],)


print(*GuiderMPC(sys.argv[1], reward=Alliteration(), candidates=32, seed=0).generate(5), sep="\n")
