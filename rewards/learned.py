"""What the plug-ins that hold a trained network share."""

import torch
from torch import nn

from textenv.errors import InputError
from textenv.vocabulary import Vocabulary


class Learned:
    """Keeps a plug-in's network on the episodes' device, and away from ids that it was not trained on."""

    name: str
    network: nn.Module
    vocabulary: Vocabulary

    def prepare(self, vocabulary: Vocabulary, device: torch.device) -> None:
        if vocabulary != self.vocabulary:
            raise InputError(f"The {self.name} was trained with another vocabulary. Pass its run as tokenizer=RUN.")
        if next(self.network.parameters()).device != device:
            self.network.to(device)
