"""A network as one safetensors file, whose metadata says how to build it."""

import inspect
import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from textenv.errors import require
from textenv.policies import Policy
from textenv.tokenization.vocabulary import Vocabulary

_NETWORKS = {
    "lstm": "policies.lstm:LstmPolicy",
    "guided-lstm": "policies.guided:GuidedPolicy",
    "guided-rewriter": "policies.rewriter:GuidedRewriter",
    "style-rewriter": "policies.style_rewriter:StyleRewriter",
    "causal": "policies.causal:CausalPolicy",
    "gated": "policies.gated:GatedPolicy",
    "guider": "networks.guider:Guider",
    "frozen-features": "policies.features:FrozenFeatures",
    "pretrained-guider": "policies.features:PretrainedGuider",
    "pretrained-classifier": "policies.features:PretrainedClassifier",
    "seq2seq": "policies.seq2seq:Seq2SeqPolicy",
    "sentence-classifier": "networks.classifier:SentenceClassifier",
    "prefix-value": "networks.value:PrefixValue",
    "readability": "tasks.estimators:Readability",
    "regressor": "tasks.estimators:Regressor",
    "levels": "tasks.levels:Levels",
    "styles": "tasks.styles:Styles",
}
"""The only classes that a file can ask for, by the name that it stores."""
_KINDS = {f"textenv.{place}": kind for kind, place in _NETWORKS.items()}


def serialized(network: nn.Module) -> bytes:
    weights = {name: tensor.cpu().contiguous() for name, tensor in _untied(network).items()}
    return save(weights, {"network": json.dumps(network, default=_description)})


def restored(file: Path, vocabulary: Vocabulary | None) -> Any:
    def build(entry: dict[str, Any]) -> Any:
        if entry.keys() != {"kind", "config"}:
            return entry
        kind = resolve_name("textenv." + _NETWORKS[entry["kind"]])
        worded = issubclass(kind, Policy) or "vocabulary" in inspect.signature(kind).parameters
        return kind(*[vocabulary] * worded, **entry["config"])

    with safe_open(file, "pt") as saved:
        network = json.loads(saved.metadata()["network"], object_hook=build)
        for name in set(saved.keys()) - _untied(network).keys():  # Tied in a new network, but not in the saved one.
            owner, _, leaf = name.rpartition(".")
            tied = network.get_parameter(name)
            setattr(network.get_submodule(owner), leaf, nn.Parameter(tied.detach().clone(), tied.requires_grad))
        network.load_state_dict({name: saved.get_tensor(name) for name in _untied(network)}, strict=False)
    return network.eval()


def _description(network: Any) -> dict[str, Any]:
    place = f"{type(network).__module__}:{type(network).__name__}"
    require(place in _KINDS, f"A run cannot hold a {type(network).__name__}. Save its state_dict yourself.")
    return {"kind": _KINDS[place], "config": network.config}


def _untied(network: nn.Module) -> dict[str, Tensor]:
    """The state dict, with a weight that has several names under its first alone."""
    first = {tensor: name for name, tensor in reversed(network.state_dict(keep_vars=True).items())}
    return {name: tensor.detach() for tensor, name in first.items()}
