"""What a library's network asks of the rest of a study: its images, its recipe and its swap."""

from reca_search.config.study import Study
from reca_search.errors import InputError
from reca_search.keys import under
from reca_search.models.libraries.network import Preprocessing
from reca_search.models.libraries.registry import find_network
from reca_search.tasks.images.data.config import DataConfig, LibraryInputs
from reca_search.user_code.reference import CodeReference


def with_library_defaults(study: Study) -> Study:
    """Pretrained networks get their own preprocessing, fine-tuning and a blend by default."""
    may_be_pretrained = {
        model.key: True in model.domains["pretrained"]
        for model in study.model
        if isinstance(model.key, CodeReference) and model.key.in_library
    }
    if not may_be_pretrained or not isinstance(study.data, DataConfig):
        return study
    pretrained = tuple(key for key, may_be in may_be_pretrained.items() if may_be)
    with under("model"):
        inputs = LibraryInputs(pretrained, _shared_preprocessing(pretrained, study.data))
    study = study.model_copy(update={"data": study.data.for_libraries(inputs)})
    if pretrained and "recipe" not in study.training.model_fields_set:
        study = study.changed("training", recipe="finetune")
    if pretrained and study.swap.blend is None:
        study = study.changed("swap", blend=True)
    return study


def _shared_preprocessing(
    pretrained: tuple[CodeReference, ...], data: DataConfig
) -> Preprocessing | None:
    shared = None
    for reference in pretrained:
        own = find_network(reference).preprocessing
        if own is None:
            raise InputError(f"{reference} has no pretrained weights; leave out `pretrained`")
        own = own._replace(side=data.image_size or own.side)
        shared = shared or own
        both = f"{pretrained[0]} and {reference} were pretrained on images"
        if (own.mean, own.std) != (shared.mean, shared.std):
            raise InputError(f"{both} with different normalisations; give each its own study")
        if own.side != shared.side:
            raise InputError(f"{both} of {shared.side} and {own.side} pixels; set data.image_size")
    return shared
