"""The changes to a stored study after which its runs would not compare with new ones."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from reca_search.config.domains import Domain, describe_domain
from reca_search.config.space import find_model, swap_options
from reca_search.config.study import Study
from reca_search.errors import InputError
from reca_search.store.folder import StudyFolder
from reca_search.store.records import Manifest, Trial
from reca_search.training.records import RunConfig
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sources import sources_of


def _changed(prefix: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield f"{prefix}{name}: {old.get(name, 'unset')} -> {new.get(name, 'unset')}"


def _outside(
    prefix: str, values: Mapping[str, Any], domains: Mapping[str, Domain]
) -> Iterator[str]:
    for name, domain in domains.items():
        if name in values and values[name] not in domain:
            yield f"{prefix}{name}: {describe_domain((values[name],))} -> {describe_domain(domain)}"


def _data_changes(old: Manifest, new: Manifest) -> Iterator[str]:
    """Data is compared by content, so that its folder can move."""
    if old.data.fingerprint == new.data.fingerprint:
        return
    yield from _changed("data.", old.data_keys, new.data_keys)
    weights = [each.data.details.get("pretrained", {}) for each in (old, new)]
    if changed := [*_changed("Pretrained weights of ", *weights)]:
        yield from changed
        return
    if old.data.sizes != new.data.sizes:
        yield f"data: {old.data.sizes} -> {new.data.sizes}"
    else:
        yield f"data: the {old.data.examples} differ"
    if old.format == 1:
        yield (
            "(Format 1 took some split folders for classes, split a class's subfolders at random, "
            "trained on val/, and kept the top 8 of 16 bits. Such data is now read otherwise.)"
        )


def _shared(manifest: Manifest) -> dict[str, Any]:
    return {
        "task": manifest.task,
        "training.recipe": manifest.recipe,
        "training.epochs": manifest.epochs,
        "training.precision": manifest.precision,
        "search.seed": manifest.seed,
        "rungs": list(manifest.rungs),
    }


def _run_changes(study: Study, config: RunConfig) -> Iterator[str]:
    """What all contenders share must still allow each stored run. So it may only be widened."""
    model = find_model(study, config.model)
    if model is None:
        yield f"model: {config.model.name} -> {', '.join(str(each.key) for each in study.model)}"
        return
    yield from _outside(f"model.{model.name}.", config.model.settings, model.domains)
    yield from _changed("swap.", asdict(config.model.swap), asdict(swap_options(study, model)))
    recipe = study.training.recipe_for(model.key)
    names = ["optimizer", "steps", "batch_size", "learning_rate", "weight_decay"]
    names += ["warmup_steps", "gradient_clip", "label_smoothing"]
    domains = {name: (getattr(recipe, name),) for name in names} | study.training.domains
    yield from _outside("training.", asdict(config.recipe), domains)


def edited_version(study: Study, code: object) -> CodeReference | None:
    """What the study now has in the place of stored code, if that was edited."""
    if not isinstance(code, CodeReference) or code in study.code:
        return None
    return next((each for each in study.code if str(each) == str(code)), None)


def _code_changes(folder: StudyFolder, study: Study, trials: Sequence[Trial]) -> Iterator[str]:
    stored = dict.fromkeys(code for trial in trials for code in trial.config.code)
    for old in stored:
        if (new := edited_version(study, old)) and new not in stored:
            names = [old.file]
            with suppress(InputError):
                before, now = folder.read_code(old).files, sources_of(new).files
                names = [name for name in {**before, **now} if before.get(name) != now.get(name)]
            yield from (f"{name}: its code differs" for name in names)


def _format_1_changes(old: Manifest, trials: Sequence[Trial]) -> Iterator[str]:
    from reca_search.models.own import same_as_format_1  # here, as it imports torch

    models = {trial.config.model.name: trial.config.model for trial in trials}
    classes, shape = len(old.data.details["classes"]), tuple(old.data.details["shape"])
    for name, model in models.items():
        if isinstance(name, CodeReference) and not same_as_format_1(model, classes, shape):
            yield f"{name}: format 1 replaced other activations in it, or on another axis"


def conflicts(
    folder: StudyFolder, old: Manifest, trials: Sequence[Trial], study: Study, new: Manifest
) -> list[str]:
    """Each such change, most as `key: old -> new`.

    Families and baselines may change freely, as each trial keeps its own code and settings.
    """
    changes = [*_data_changes(old, new), *_changed("", _shared(old), _shared(new))]
    changes += _code_changes(folder, study, trials)
    by_key = {
        change.partition(": ")[0]: change
        for trial in trials
        if not edited_version(study, trial.config.model.name)
        for change in _run_changes(study, trial.config)
    }
    changes += by_key.values()
    if old.format == 1 and not changes:
        changes += _format_1_changes(old, trials)
    return changes
