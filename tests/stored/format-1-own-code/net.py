from torch import nn


def build(classes, hidden=12):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, hidden), nn.GELU(), nn.Linear(hidden, classes))
