"""Makes a library's network a model factory, which is then built and swapped as a user's is."""

from torch import nn

from reca_search.models.libraries.registry import find_network
from reca_search.models.libraries.weights import pretrained_weights
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sources import live_objects, read_code


def register_factory(given: CodeReference) -> CodeReference:
    """The reference as its library spells it, which can be loaded from now on."""
    network = find_network(given)
    reference = read_code(f"{given.file}:{network.name}")

    def build(classes: int, input_shape: tuple[int, ...], pretrained: bool = False) -> nn.Module:
        weights = pretrained_weights(reference) if pretrained else None
        return network.build(classes, input_shape, weights)

    live_objects[reference.digest] = build
    return reference
