"""The guider GAN's recipe (Algorithm 1 of Zhang et al. 2020): likelihood, then a discriminator, then REINFORCE."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
from torch import Tensor
from torch.optim.swa_utils import AveragedModel

from textenv.agents.agent import Agent, PathArgument
from textenv.agents.phases import Phases, Progress, Stateful
from textenv.agents.pretraining import BestWeights, MleSettings, Pretrainer
from textenv.agents.reinforce import Reinforce, ReinforceSettings
from textenv.data import GRAMMAR, Corpus, Data, load_corpus
from textenv.decoding import generate
from textenv.devices import resolve_device
from textenv.envs.generate import GenerateVectorEnv, fitting_length
from textenv.episodes import Episodes
from textenv.errors import require
from textenv.evaluation import Figures
from textenv.networks import GuidedPolicy, LstmPolicy, SentenceClassifier
from textenv.precision import Precision, resolve_precision
from textenv.rewards import Discriminator
from textenv.runs import Run, check_vacant, is_run
from textenv.seeding import derive_seed, seeded
from textenv.vocabulary import WordVocabulary

_VALIDATION_SENTENCES = 2000


@dataclass(frozen=True, kw_only=True)
class GenerateSettings:
    """How a generator is trained."""

    reward: str | None = None
    """A reward expression. The default is 'guider + discriminator', or the discriminator alone with no guider."""
    guider: bool = True
    """Give the LSTM a guider, a latent and the plan-ahead gate."""
    rl_steps: int = 400
    """REINFORCE updates. With 0, the result is the pre-trained policy."""
    discriminator_steps: int = 300
    """Updates of the discriminator before RL."""
    seed: int = 0
    """The same seed gives the same run on the same CPU."""
    width: int = 256
    """Of the embeddings and the LSTM. The guider's is half that."""
    dropout: float = 0.3
    """While learning from real text."""
    max_words: int = 10_000
    """The vocabulary is the commonest words of the training set, up to this many."""
    max_length: int | None = None
    """The most tokens in a text, with its end token. The default fits all but outliers; longer lines are left out."""
    mle: MleSettings = field(default_factory=MleSettings)
    rl: ReinforceSettings = field(
        default_factory=lambda: ReinforceSettings(batch_size=128, learning_rate=1.5e-4, mle=0.1, ramp=50)
    )

    def __post_init__(self) -> None:
        for name, least in {"rl_steps": 0, "discriminator_steps": 1, "width": 1, "max_words": 1}.items():
            require(getattr(self, name) >= least, f"{name} is {least} or more, not {getattr(self, name)}.")
        require(0 <= self.dropout < 1, f"dropout is from 0 to below 1, not {self.dropout}.")

    @classmethod
    def of(cls, run: Run) -> Self:
        """The settings that `run` was trained with."""
        require(run.record.get("recipe") == "generate", f"{run.path} was not made by `textenv train generate`.")
        saved = dict(run.record["settings"])
        return cls(mle=MleSettings(**saved.pop("mle")), rl=ReinforceSettings(**saved.pop("rl")), **saved)


PRESETS = {
    "stable": GenerateSettings(),
    "paper": GenerateSettings(
        reward="guider(centred=False) * discriminator(probability=True)",
        rl=replace(GenerateSettings().rl, baseline="none", normalize=False, kl=0.0, mle=0.0),
    ),
}
"""`paper` is the objective as printed, for ablations: Q with no baseline and no anchor."""


def train_generate(
    out: PathArgument,
    data: Data = GRAMMAR,
    settings: GenerateSettings = PRESETS["stable"],
    *,
    device: str | torch.device = "auto",
    precision: Precision = "auto",
    resume: bool = False,
    overwrite: bool = False,
    report: Callable[[Progress], None] | None = None,
    notify: Callable[[str], None] = lambda message: None,
) -> Run:
    """Train a generator on `data` into the run folder `out`.

    Args:
        out: The run folder.
        data: Real sentences.
        settings: The recipe.
        device: `"auto"` is CUDA when there is one.
        precision: Of the policy's matrix products. A resumed run keeps its own.
        resume: Go on from the last checkpoint in `out`, if it has one. Only `rl_steps` may differ from before.
        overwrite: Replace a run that is in `out`.
        report: Called after every update.
        notify: Called with what the user should know about their data.
    """
    path = Path(out).expanduser()
    resume = resume and is_run(path)
    check_vacant(path, overwrite=overwrite or resume)
    corpus = load_corpus(data)
    corpus = corpus if corpus.validation else corpus.with_held_out()
    recipe = _Recipe(corpus, settings, resolve_device(device), notify)
    recipe.rehearse()
    record: dict[str, Any] = {"settings": asdict(settings), "data": {"source": corpus.source, "sha256": corpus.checksum()}}
    if resume:
        run = Run(path)
        before = replace(GenerateSettings.of(run), rl_steps=settings.rl_steps)
        require(before == settings, f"{path} was trained with other settings. Resuming can only change rl_steps.")
        require(run.record["data"]["sha256"] == corpus.checksum(), f"{path} was trained on other data.")
        run.amend(**record)
    else:
        record |= {"precision": resolve_precision(precision, recipe.policy)}
        run = Run.create(path, recipe.vocabulary, recipe.max_length, overwrite=overwrite, recipe="generate", **record)
    recipe.policy.precision = run.record.get("precision", "float32")
    phases = Phases(run, Agent(recipe.policy, recipe.max_length, settings.seed, device).generate, report)
    for name, phase in {"mle": recipe.pretrain, "discriminator": recipe.pretrain_discriminator}.items():
        if not phases.finished(name):
            phase(run, phases)
            phases.finish(name)
        recipe.policy.load_state_dict(run.policy("pretrained").state_dict())
    if settings.rl_steps:
        recipe.reinforce(run, phases)
    return run


class _Recipe:
    def __init__(
        self, corpus: Corpus, settings: GenerateSettings, device: torch.device, notify: Callable[[str], None]
    ) -> None:
        self.corpus, self.settings, self.device = corpus, settings, device
        self.vocabulary = WordVocabulary.build(corpus.train, settings.max_words)
        self.max_length = fitting_length(corpus.train) if settings.max_length is None else settings.max_length
        self.train = Episodes.from_texts(self.vocabulary, corpus.train, self.max_length)
        require(len(self.train), f"No training sentence fits in max_length={self.max_length} tokens.")
        if dropped := len(corpus.train) - len(self.train):
            notify(f"Left out {dropped:,} of {len(corpus.train):,} sentences: over {self.max_length - 1} tokens long.")
        self.validation = Episodes.from_texts(
            self.vocabulary, corpus.validation[:_VALIDATION_SENTENCES], self.max_length
        )
        if not len(self.validation):
            notify("There are too few sentences to hold any out, so the validation figures are on training text.")
            self.validation = self.train
        with seeded(settings.seed, "weights"):
            guided = partial(GuidedPolicy, feature_width=(settings.width + 1) // 2)
            network = guided if settings.guider else LstmPolicy
            self.policy: LstmPolicy = network(self.vocabulary, settings.width, settings.dropout).to(device).eval()

    def rehearse(self) -> None:
        """Try the reward on untrained networks, so that a mistake in it shows now and not after pre-training."""
        policy, real = deepcopy(self.policy).to(self.device), self.train[:2].trimmed().to(self.device)
        policy.calibrate(real, real)
        with TemporaryDirectory() as folder, seeded(0):
            classifier = SentenceClassifier(self.vocabulary, width=1)
            classifier.updates += 1
            run = Run.create(folder, self.vocabulary, self.max_length, overwrite=False)
            run.save("policy", policy)
            run.save("discriminator", classifier)
            self._envs(run, Corpus(self.corpus.train[:1000])).task.reward.score(real)

    def pretrain(self, run: Run, phases: Phases) -> None:
        trainer, best = Pretrainer(self.policy, self.train, self.settings.mle, self.settings.seed), BestWeights()

        def validate() -> Figures:
            figures = self._validate()
            best.offer(self.policy, figures["validation_nll"])
            return figures

        parts: dict[str, Stateful] = {"policy": self.policy, "optimizer": trainer.optimizer, "best": best}
        phases.run("mle", trainer.steps, trainer.update, parts, validate)
        self.policy.load_state_dict(best.weights)
        self.policy.calibrate(self.train, self.validation)
        run.save("pretrained", self.policy)
        run.save("policy", self.policy)

    def pretrain_discriminator(self, run: Run, phases: Phases) -> None:
        """It starts from the policy's embeddings, and sees new samples at every update."""
        seed, embeddings = self.settings.seed, self.policy.embedding.weight.detach()
        with seeded(seed, "discriminator"):
            classifier = SentenceClassifier(self.vocabulary, self.settings.width).to(self.device)
        classifier.embedding.load_state_dict({"weight": embeddings / (2 * embeddings.std())})
        discriminator = Discriminator(classifier, data=self.corpus)

        def update(step: int) -> Figures:
            with seeded(seed, "discriminator", step):
                return discriminator.update(generate(self.policy, [""] * 128, self.max_length))

        phases.run("discriminator", self.settings.discriminator_steps, update, {"discriminator": discriminator})
        run.save("discriminator", classifier)

    def reinforce(self, run: Run, phases: Phases) -> None:
        envs, seed = self._envs(run, self.corpus), derive_seed(self.settings.seed, "rl")
        agent = Reinforce(envs, self.policy, settings=self.settings.rl, seed=seed, device=self.device)
        adversaries = [plugin for plugin in envs.task.reward.plugins if isinstance(plugin, Discriminator)]
        average = AveragedModel(self.policy, self.device, avg_fn=_recent_average)
        parts: dict[str, Stateful] = {"policy": self.policy, "agent": agent, "average": average}
        parts |= {f"discriminator {number}": adversary for number, adversary in enumerate(adversaries)}

        def update(step: int) -> Figures:
            figures = agent.update().figures
            average.update_parameters(self.policy)
            return figures

        phases.run("rl", self.settings.rl_steps, update, parts, self._validate)
        self.policy.load_state_dict(average.module.state_dict())
        run.save("policy", self.policy)
        if adversaries:
            run.save("discriminator", adversaries[0].network)

    def _envs(self, run: Run, corpus: Corpus) -> GenerateVectorEnv:
        reward = self.settings.reward or ("guider + discriminator" if self.settings.guider else "discriminator")
        return GenerateVectorEnv(tokenizer=run, data=corpus, reward=reward, device=self.device)

    def _validate(self) -> Figures:
        return {"validation_nll": self.policy.held_out_nll(self.validation)}


def _recent_average(average: Tensor, weights: Tensor, count: Tensor | int) -> Tensor:
    """A mean over roughly the last third of the updates. It evens out the swings of adversarial training."""
    return average.lerp(weights, 4 / (count + 4))
