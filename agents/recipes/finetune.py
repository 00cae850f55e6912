"""Fine-tuning a Hugging Face model on prompts and a reward."""

from dataclasses import dataclass, field
from typing import Any

from textenv.agents.recipes.base import Training, with_validation
from textenv.agents.recipes.recipe import PolicySettings, Recipe
from textenv.agents.reinforce import ReinforceSettings
from textenv.backend.seeding import seeded
from textenv.data import Data
from textenv.data.corpus import spread
from textenv.data.files import PathArgument
from textenv.data.prompts import is_conversation, load_prompts, load_rows
from textenv.errors import require
from textenv.runs import Run
from textenv.runs.loading import load_policy
from textenv.tasks import FinetuningTask

_VALIDATION_PROMPTS = 200


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(PolicySettings):
    """How a Hugging Face model is fine-tuned. It needs a `model` and a `reward`."""

    recipe = "finetune"

    model: str | None = None
    """A Hugging Face causal or encoder-decoder model, by name or folder."""
    lora: int = 8
    """The rank of the LoRA adapter. With 0 the model itself is trained, apart from its embeddings."""
    max_new_tokens: int = 64
    """The most tokens in a completion."""
    stop: tuple[str, ...] = ()
    """Strings that end a completion."""
    chat: bool = False
    """Put each prompt that is a string to the model as a user's message."""
    validation: str | None = None
    """A file of validation prompts. The default is a folder's own, or else a twentieth of the prompts."""
    rl_steps: int = 200
    """REINFORCE updates."""
    rl: ReinforceSettings = field(default_factory=lambda: ReinforceSettings(batch_size=32, baseline="group"))

    def __post_init__(self) -> None:
        self.at_least(rl_steps=1, lora=0, max_new_tokens=1)
        object.__setattr__(self, "stop", tuple(self.stop))  # A run's record has a list.


def train_finetune(out: PathArgument, prompts: Data, settings: FinetuneSettings, **keywords: Any) -> Run:
    """Fine-tune into the run folder `out`, keeping the weights that earn the most on validation prompts.

    `prompts` is a file, a folder, or a list or table of rows. The keywords are those of `Training`.
    """
    require(settings.model and settings.reward, "Fine-tuning needs a --model and a --reward.")
    with Training(out, **keywords) as training:
        corpus = load_prompts(prompts)
        held_out = load_rows(settings.validation, "prompt") if settings.validation else None
        corpus = corpus if held_out else with_validation(corpus)
        if not (held_out := held_out or corpus.validation):
            training.note_no_validation()
        with seeded(settings.seed, "weights"):
            policy = load_policy(settings.model, lora=settings.lora or None)
        require(policy.pretrained and not policy.goal, f"{settings.model} is not a Hugging Face model or a run of one.")
        chat = settings.chat or is_conversation(corpus.train[0]["prompt"])
        if not chat and getattr(policy.vocabulary, "chat_template", None):
            training.notify(
                "This is a chat model, and the prompts are read as plain text. To make them messages: --chat"
            )
        env: dict[str, Any] = {"max_new_tokens": settings.max_new_tokens, "stop": settings.stop, "chat": chat}
        env |= {"encoder_decoder": policy.reads_sources, "prompts": corpus.train}
        task = FinetuningTask(tokenizer=policy.vocabulary, **env)
        validation = task.pose(spread(held_out or corpus.train, _VALIDATION_PROMPTS), fit=True)
        for starts in (task.prompts, validation):
            policy.check_episodes(starts)
        recipe = Recipe(training, settings, corpus, policy, task.max_length)
        recipe.set_task(FinetuningTask, reward=settings.reward, **env)
        recipe.dry_run(task.ended_at_once(task.prompts[:2]))
        recipe.open(validation, env=task.saved_keywords())
        recipe.before_rl(lambda: None, "start")
        recipe.reinforce(validation)
        recipe.run.save("policy", policy)
        return recipe.run
