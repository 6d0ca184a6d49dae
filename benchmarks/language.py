"""A GPT's step beside a plain PyTorch loop's, on one core: `python -m benchmarks.language`.

Both train nanoGPT's setting for a CPU, in float32. With `--train`, ours also trains it to the end.
Tiny Shakespeare is downloaded unless `--text` names a file.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from reca_search.activations import ReCA
from reca_search.config.reading import read_study
from reca_search.config.space import contenders
from reca_search.tasks.language.task import LanguageModelling
from reca_search.training.trainer import Trainer

LAYERS, HEADS, WIDTH, CONTEXT = 4, 4, 128, 64
SYMBOLS = 65  # a plain loop has a token only for each character that occurs


class PlainReCA(nn.Module):
    """The formula in torch operations, in its stable form. As printed, its gradients are NaN."""

    def __init__(self) -> None:
        super().__init__()
        self.alpha, self.beta, self.delta = (
            nn.Parameter(torch.full((4 * WIDTH,), value)) for value in (0.5, 0.05, 0.05)
        )

    def forward(self, x: Tensor) -> Tensor:
        return ReCA.definition(x, self.alpha, self.beta, self.delta)


class PlainBlock(nn.Module):
    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self.qkv = nn.Sequential(
            nn.LayerNorm(WIDTH, bias=False), nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        )
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH, bias=False),
            nn.Linear(WIDTH, 4 * WIDTH, bias=False),
            activation,
            nn.Linear(4 * WIDTH, WIDTH, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            each.unflatten(2, (HEADS, -1)).transpose(1, 2) for each in self.qkv(x).chunk(3, 2)
        )
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def plain_step(activation: Callable[[], nn.Module]) -> Callable[[], object]:
    tokens, positions = nn.Embedding(SYMBOLS, WIDTH), nn.Embedding(CONTEXT, WIDTH)
    blocks = (PlainBlock(activation()) for _ in range(LAYERS))
    body = nn.Sequential(*blocks, nn.LayerNorm(WIDTH, bias=False))
    parameters = [*nn.ModuleList([tokens, positions, body]).parameters()]
    matrices = [nn.init.normal_(p, std=0.02) for p in parameters if p.dim() > 1]
    others = [p for p in parameters if p.dim() == 1]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": others, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, 1e-4, (0.9, 0.99))

    def step() -> float:
        batch = torch.randint(SYMBOLS, (12, CONTEXT + 1))
        logits = body(tokens(batch[:, :-1]) + positions.weight) @ tokens.weight.T
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        return loss.item()

    return step


def our_step(trainer: Trainer) -> Callable[[], object]:
    batches = trainer.training.training(12, 0, 1, False)
    return lambda: trainer.step(*next(batches), 1e-4).item()


def milliseconds(step: Callable[[], object], steps: int) -> float:
    times = []
    for _ in range(3 + steps):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[3:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", default="tiny_shakespeare")
    parser.add_argument("--steps", type=int, default=30, help="to time")
    parser.add_argument("--train", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    plain = {"gelu": nn.GELU, "reca": PlainReCA}
    # First, as our trainer changes how the process allocates memory.
    theirs = {name: milliseconds(plain_step(plain[name]), arguments.steps) for name in plain}
    study = read_study(
        {"data": {"dataset": arguments.text}, "model": "gpt", "space": {}, "baselines": [*plain]}
    )
    task = LanguageModelling.prepare(study.data, print)
    configs = {each.label: each.draw() for each in contenders(study)}
    print("| Activation | Plain loop (ms) | Ours (ms) | Times as fast |\n| --- | --- | --- | --- |")
    for name, config in configs.items():
        ours = milliseconds(our_step(Trainer(config, task, "cpu")), arguments.steps)
        print(f"| {name} | {theirs[name]:.1f} | {ours:.1f} | {theirs[name] / ours:.2f} |")
    if arguments.train:
        trainer = Trainer(configs["gelu"], task, "cpu")
        epochs = [trainer.run_epoch() for _ in range(study.training.epochs)]
        seconds = sum(epoch.seconds for epoch in epochs)
        print(f"\nWith GELU, in {seconds:.0f} s, the validation scores are {epochs[-1].score}")


if __name__ == "__main__":
    main()
