"""A tabular regression, with its own loop: scikit-learn's diabetes data."""

import torch
from sklearn.datasets import load_diabetes
from torch import nn


def train(run, hidden=32):
    x, y = (torch.tensor(a, dtype=torch.float32) for a in load_diabetes(return_X_y=True))
    rows = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    training, validation, test = rows.split([282, 80, 80])
    scored = test if run.final else validation
    x = ((x - x[training].mean(0)) / x[training].std(0)).to(run.device)
    y = ((y - y[training].mean()) / (spread := y[training].std().item())).to(run.device)

    model = nn.Sequential(nn.Linear(10, hidden), nn.ReLU(), nn.Linear(hidden, 1), nn.Flatten(0))
    model = run.swap(model.to(run.device), x[:2])
    optimizer = torch.optim.AdamW(run.parameter_groups(model), run.learning_rate)
    for _ in range(run.resume(model, optimizer), run.epochs):
        for batch in training[torch.randperm(len(training))].split(32):
            optimizer.zero_grad()
            (nn.functional.mse_loss(model(x[batch]), y[batch]) + run.penalty()).backward()
            optimizer.step()
        with torch.no_grad():
            error = nn.functional.mse_loss(model(x[scored]), y[scored]).sqrt()
        yield spread * error
