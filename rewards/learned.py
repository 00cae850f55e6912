"""What the plug-ins that hold a trained network share."""

import torch
from torch import nn

from textenv.errors import InputError
from textenv.tokenization.vocabulary import Vocabulary


class OnDevice:
    """Keeps a plug-in's network on the episodes' device."""

    network: nn.Module

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        if next(self.network.parameters()).device != device:
            self.network.to(device)


class Learned(OnDevice):
    """Like `OnDevice`, and refuses an env whose vocabulary is not the one that the network was trained with."""

    name: str
    vocabulary: Vocabulary

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        if vocabulary != self.vocabulary:
            raise InputError(f"The {self.name} was trained with another vocabulary. Pass its run as tokenizer=RUN.")
        super().prepare(vocabulary, device)
