"""Begins a study in its folder, or takes up the trials that are stored there."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from reca_search.config.space import Contender, contenders, on_its_axis, parameters, searched
from reca_search.config.study import Study
from reca_search.config.writing import to_yaml
from reca_search.errors import InputError
from reca_search.store.conflicts import conflicts, edited_version
from reca_search.store.contest import Finalist
from reca_search.store.folder import StudyFolder
from reca_search.store.format_1 import Format1Folder
from reca_search.store.optuna_view import remove_study
from reca_search.store.records import Manifest, Trial
from reca_search.training.records import History
from reca_search.user_code.reference import CodeReference

_WAY_FORWARD = "Give another --out or name to keep both, or --overwrite to delete the stored study"


def _mended(study: Study, trial: Trial) -> Trial:
    """A trial that has not trained takes today's version of its code, which may be mended."""
    activation, model = trial.config.activation, trial.config.model
    family, name = edited_version(study, activation.family), edited_version(study, model.name)
    trained = trial.state != "FAIL" and (trial.history or trial.diverged)
    if trained or not (family or name):
        return trial
    activation = replace(activation, family=family or activation.family)
    config = replace(
        trial.config, activation=activation, model=replace(model, name=name or model.name)
    )
    return replace(trial, config=config, history=History())


def _refuse_another_study(
    folder: StudyFolder, old: Manifest, trials: Sequence[Trial], study: Study, new: Manifest
) -> None:
    """Two files with one name, as a/study.yaml and b/study.yaml, have one default folder."""
    if new.source is not None and new.source in (old.source, str(folder.study_file.resolve())):
        return
    stored = [trial for trial in trials if trial.contender in (old.families or old.baselines)]
    listed = [entry.key for entry in (study.space if old.families else study.baselines)]
    if stored and not any(trial.config.activation.family in listed for trial in stored):
        raise InputError(
            f"{folder.path} holds another study, of {', '.join(old.families or old.baselines)}"
            f"{f', from {old.source}' if old.source else ''}\n{_WAY_FORWARD}. To add to it "
            f"instead, keep one of its families in this study, or edit and run {folder.study_file}"
        )


def _owner(trial: Trial, current: Sequence[Contender]) -> Contender | None:
    """The contender to which a stored trial belongs now, if any has room for it."""
    return max(
        (each for each in current if each.allows(trial.config)),
        key=lambda each: (each.role == trial.role == "baseline", each.label == trial.contender),
        default=None,
    )


def carried_over(study: Study, stored: Sequence[Trial]) -> list[Trial]:
    """Stored trials as `study`, which may have changed, names them.

    Those within its space get another go if they failed. Those outside it train no further.
    """
    domains = searched(study)
    shown = set(domains)
    current, trials = contenders(study), []
    names = {each.entry.key: each.entry.name for each in current}
    for trial in stored:
        key, before = trial.config.activation.family, str(trial.params["activation"])
        name = names.get(key, before)
        if key not in names and name in names.values():
            # Other code has taken its name.
            name = (
                f"{key} @{key.digest[:6]}" if isinstance(key, CodeReference) else f"built-in {key}"
            )
            name = name.replace(".py:", ":")
        kept = {n.replace(f"{before}.", f"{name}.", 1) for n in trial.params}
        shown |= kept
        trial = replace(
            trial,
            params=parameters(study, trial.config, name),
            contender=trial.contender.replace(before, name, 1),
        )
        if owner := _owner(trial, current):
            state = "RUNNING" if trial.state == "FAIL" else trial.state
            trial = replace(trial, contender=owner.label, role=owner.role, state=state)
        elif trial.state == "RUNNING":
            trial = replace(trial, state="FAIL", reason="it left the space before it ended")
        trials.append(trial)

    def showing(trial: Trial) -> Trial:
        params = {k: v for k, v in trial.params.items() if on_its_axis(v, domains.get(k, ()))}
        return replace(trial, params={k: v for k, v in params.items() if k in shown})

    return [*map(showing, trials)]


def stored_trials(folder: StudyFolder, study: Study, manifest: Manifest) -> list[Trial]:
    """The trials on which `study` builds. Refuses a folder whose trials belong to another study."""
    trials = [_mended(study, trial) for trial in folder.read_trials()]
    if not trials:
        if folder.read_contest().everyone:
            raise InputError(f"{folder.path} holds finals, but its trials are gone\n{_WAY_FORWARD}")
        return []
    old = folder.read_manifest()
    if changes := conflicts(folder, old, trials, study, manifest):
        listed = "".join(f"\n  {change}" for change in changes)
        raise InputError(f"{folder.path} holds a study that differs in{listed}\n{_WAY_FORWARD}")
    _refuse_another_study(folder, old, trials, study, manifest)
    return carried_over(study, trials)


def begin(
    folder: StudyFolder, study: Study, manifest: Manifest, trials: Sequence[Trial], overwrite: bool
) -> StudyFolder:
    """Write down what the study is, with the `trials` that it keeps, before any run needs that."""
    old = None
    with suppress(InputError):
        old = folder.read_manifest()
    if overwrite:
        folder.ledger.delete_all()
    elif isinstance(folder, Format1Folder):
        folder.upgrade()
    folder = StudyFolder(folder.path)
    if old and old.name != manifest.name:
        remove_study(folder.database, old.name)
    if old and manifest.source == str(folder.study_file.resolve()):
        manifest = replace(manifest, source=old.source)
    folder.write_record(folder.manifest, manifest)
    folder.write(folder.study_file, to_yaml(study))
    for code in study.code:
        folder.write_code(code)
    for before, trial in zip(folder.read_trials(), trials, strict=True):
        if trial.config != before.config:
            folder.trial(trial.number).checkpoint.unlink(missing_ok=True)
        if trial != before:
            folder.write_record(folder.trial(trial.number).record, trial)
    _relabel_finalists(folder, study, trials)
    return folder


def _relabel_finalists(folder: StudyFolder, study: Study, trials: Sequence[Trial]) -> None:
    """Earlier finals must not go by a label that now means other code."""
    current = [each.entry.key for each in contenders(study)]

    def relabelled(finalist: Finalist) -> Finalist:
        if finalist.config.activation.family in current:
            return finalist
        label = trials[finalist.trial].contender
        name = finalist.name.replace(finalist.contender, label, 1)
        return replace(finalist, contender=label, name=name)

    before = folder.read_contest()
    contest = replace(before, finalists=tuple(map(relabelled, before.finalists)))
    if contest != before:
        folder.write_record(folder.contest, contest)
