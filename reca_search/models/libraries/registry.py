"""Finds the network that `torchvision:NAME` or `timm:NAME` stands for."""

import importlib.util
import pkgutil
from functools import cache

from reca_search.errors import InputError
from reca_search.models.libraries.network import LibraryNetwork
from reca_search.user_code.reference import CodeReference

_NETWORKS = {
    "timm": "reca_search.models.libraries.timm_network:TimmNetwork",
    "torchvision": "reca_search.models.libraries.torchvision_network:TorchvisionNetwork",
}


@cache
def find_network(reference: CodeReference) -> LibraryNetwork:
    library = reference.file
    if not importlib.util.find_spec(library):
        raise InputError(f"{reference} needs {library}; install it with `pip install {library}`")
    network: LibraryNetwork = pkgutil.resolve_name(_NETWORKS[library])(reference.name)
    return network
