"""Keeps what one run's code does to the process from reaching the next run."""

from reca_search.user_code.process_state import record_torch_settings

_restore = record_torch_settings()


def restore_process_state() -> None:
    """Put torch's settings and global hooks back as they were when this module was imported."""
    _restore()
