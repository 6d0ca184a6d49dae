"""The loss and the accuracies of a network."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from reca_search.tasks.images.batches import Batch
from reca_search.training.records import Score


def score(predict: Callable[[Tensor], Tensor], batches: Iterable[Batch]) -> Score:
    """The score of `predict`'s logits over all the batches."""
    sums, count = [], 0
    for images, labels in batches:
        logits = predict(images)
        loss = nn.functional.cross_entropy(logits, labels, reduction="sum")
        top5 = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]
        sums.append(torch.stack([loss, (logits.argmax(1) == labels).sum(), top5.sum()]))
        count += len(labels)
    return Score(*(torch.stack(sums).double().sum(0) / count).tolist())
