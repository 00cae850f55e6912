"""What test_distributed.py starts under torchrun: `in_two_processes.py RUN MODEL FOLDER CHAT_MODEL`."""

import sys
from pathlib import Path

import gymnasium as gym
import torch

from textenv import agents
from textenv.agents.recipes.mle import Pretrainer
from textenv.agents.rollouts import Rollout
from textenv.backend import distributed
from textenv.backend.optimization import optimizer_step
from textenv.backend.seeding import seeded
from textenv.data import Corpus, load_levels, load_pairs, load_styles
from textenv.episodes import Episodes
from textenv.policies import LstmPolicy
from textenv.runs import Run


def gradients(run):
    """Of one REINFORCE update and one of likelihood, each on the same episodes however many processes there are."""
    envs = gym.make_vec(
        "textenv/Generate-v0", 8, tokenizer=run, reward="guider + length(9)", prompts=["a", "the", "two"]
    )
    agent = agents.Reinforce(envs, run, seed=0, device="cpu")
    with seeded(0):
        agent.policy.output.weight.data += 0.01 * torch.randn_like(agent.policy.output.weight)
        whole, policy = agent.collector.collect(agent.policy, 8, seed=0), LstmPolicy(run.vocabulary, 8, dropout=0)
    rows = torch.arange(8).chunk(distributed.size())[distributed.rank()]
    term_rewards = {name: credit[rows] for name, credit in whole.term_rewards.items()}
    mine = Rollout(whole.episodes[rows], whole.actions[rows], whole.latent[rows], term_rewards, whole.discounts)
    optimizer_step(torch.optim.SGD([agent.policy.output.weight], 0), agent.loss(mine)[0])
    real = Episodes.from_texts(run.vocabulary, whole.episodes.texts[:7])
    Pretrainer(policy, real, agents.MleSettings(), 0).update(0)
    return agent.policy.output.weight.grad, policy.output.weight.grad


def train_everything(model, chat_model, folder):
    """The last batch of each pass has one sentence, so one process has none."""
    mle, rl = agents.MleSettings(steps=5, batch_size=4), agents.ReinforceSettings(batch_size=4)
    brief, styles = {"width": 8, "mle": mle, "rl": rl, "rl_steps": 2}, Corpus(load_styles("grammar").train[:40])
    agents.train_generate(
        folder / "generate",
        [e.text for e in styles.train[:9]],
        agents.GenerateSettings(discriminator_steps=2, guider_steps=2, **brief),
    )
    estimator = agents.train_difficulty(
        folder / "difficulty", load_levels("grammar").train[:33], agents.DifficultySettings(model=model, steps=2)
    )
    simplify = agents.SimplifySettings(model="transformer", reward="difficulty", relabel=True, **brief)
    agents.train_simplify(folder / "simplify", load_pairs("grammar").train[:9], simplify, estimator=estimator)
    grpo = agents.ReinforceSettings(batch_size=8, samples_per_prompt=4, baseline="group", micro_batch_size=3, epochs=2)
    finetune = agents.FinetuneSettings(model=chat_model, reward="chrf", max_new_tokens=3, rl_steps=2, rl=grpo)
    agents.train_finetune(folder / "finetune", [{"prompt": e.text, "answer": "the"} for e in styles.train], finetune)
    transfer = agents.TransferSettings(model="guided-lstm", reward="style", soft_argmax_steps=3, **brief)
    agents.train_transfer(folder / "transfer", styles, transfer)


def record_saved_weights():
    """Only the first process writes a run, so each one also notes the weights that it would have saved."""
    saved, save = {}, Run.save

    def record(run, name, network):
        if distributed.size() > 1:
            saved[f"{run.path.name}/{name}"] = {key: value.clone() for key, value in network.state_dict().items()}
        save(run, name, network)

    Run.save = record
    return saved


if __name__ == "__main__":
    run, model, folder = Run(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    distributed.join(torch.device("cpu"))
    torch.save(gradients(run), folder / f"gradients {distributed.rank()}")
    weights = record_saved_weights()
    train_everything(model, sys.argv[4], folder)
    torch.save(weights, folder / f"weights {distributed.rank()}")
