"""The one place where Ray is started or attached to.

By default Ray listens on the machine's outward address, and starts a process that asks cloud
metadata addresses who hosts it, even with usage statistics and the dashboard off.
"""

import ipaddress
import logging
import os
import secrets
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from reca_search.cluster import overrides
from reca_search.cluster.address_space import free_address_space, reserve_less
from reca_search.cluster.cards import find_cards
from reca_search.cluster.resources import Node, ResourcePlan, with_capability
from reca_search.cluster.watchdog import watched
from reca_search.errors import InputError, StudyError
from reca_search.signals import uninterrupted

_OUTWARD = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_CONNECT_SECONDS = 5
_LEAST_STORE, _MOST_STORE = 80 * 2**20, 2**31  # bytes of Ray's object store
# A socket's path has at most 103 bytes on macOS and 107 on Linux, and Ray adds up to 64.
_LONGEST_PATH = 39


def _skipped(*_: Any, **__: Any) -> None:
    """Stands in for a step of Ray's start-up that has no switch."""


@contextmanager
def contained(loopback: bool = True) -> Iterator[Any]:
    """Yield the `ray` module, set so that whatever it starts stays on this machine.

    Without `loopback`, the driver may name itself by its outward address, as a cluster needs.
    """
    environment = {"RAY_USAGE_STATS_ENABLED": "0", _OUTWARD: "0" if loopback else "1"}
    with overrides.environment(environment):
        import ray
        from ray._private import node, ray_constants

        if not hasattr(node.Node, "start_api_server"):
            raise StudyError(
                f"Ray {ray.__version__} cannot be kept from contacting other hosts; "
                "install the version of Ray that reca-search requires"
            )
        with (
            overrides.attributes(node.Node, start_api_server=_skipped),
            # Ray read the variable when it was first imported, which may have been earlier.
            overrides.attributes(ray_constants, ENABLE_RAY_CLUSTER=not loopback),
            # Under `uv run`, Ray would upload the working folder and build a new environment.
            overrides.attributes(ray_constants, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        ):
            yield ray


@contextmanager
def _session(ray: Any, **options: Any) -> Iterator[None]:
    if ray.is_initialized():
        raise InputError("Ray is already running in this process; call ray.shutdown() first")
    logger, private = logging.getLogger("ray"), ray._private
    with (
        # Ray prints its own account of a worker's death, whatever `log_to_driver` says.
        overrides.attributes(private.worker, _worker_logs_enabled=False),
        # Ray would put two handlers for SIGTERM before the program's own: one exits, one aborts.
        overrides.attributes(private.utils, set_sigterm_handler=_skipped),
        overrides.attributes(private.ray_constants, RAY_DISABLE_FAILURE_SIGNAL_HANDLER=True),
        overrides.environment({"RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1"}),
        ExitStack() as stack,
    ):
        stack.callback(logger.setLevel, logger.level)
        # A half-connected Ray aborts the process.
        stack.callback(uninterrupted()(ray.shutdown))
        with warnings.catch_warnings(action="ignore"):
            quiet = {"logging_level": logging.CRITICAL, "log_to_driver": False}
            uninterrupted()(ray.init)(**quiet, **options)
        yield


def _reload_token() -> None:
    """Ray's core reads the token and its mode from the environment once, unless told to again."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")  # first, or one of its threads may look for a token that has gone
    AuthenticationTokenLoader.instance().reset_cache()


def _new_folder() -> Path:
    """A folder where the user wants it, by a path that is short enough for Ray's sockets."""
    parent = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).absolute()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="reca-", dir=parent))
        if sys.platform == "win32" or len(bytes(folder)) <= _LONGEST_PATH:
            return folder
        link = Path("/tmp", folder.name)
        link.symlink_to(folder)
        return link
    except OSError as error:
        raise InputError(
            f"Ray's scratch folder cannot be made: {error}; set RAY_TMPDIR to a writable folder, "
            "best one with a path of at most 25 characters"
        ) from None


def _amd_cards() -> dict[str, str]:
    """SLURM sets ROCR_VISIBLE_DEVICES, which Ray refuses without HIP's own variable.

    HIP numbers from 0 the cards that the first one leaves.
    """
    listed = os.environ.get("ROCR_VISIBLE_DEVICES")
    if listed is None or "HIP_VISIBLE_DEVICES" in os.environ:
        return {}
    every = ",".join(str(index) for index, card in enumerate(listed.split(",")) if card)
    return {"HIP_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", every)}


@contextmanager
def local(machine: Node, plan: ResourcePlan | None = None) -> Iterator[None]:
    """Run a private Ray for the length of the block, as large as the plan, or else the machine.

    Ray starts a worker for each of its CPUs, so with a plan it counts a trial's cores as one.
    """
    # Other users of this machine can reach loopback too, and whoever reaches Ray can run code.
    environment = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    environment |= _amd_cards()
    early = bool(plan and plan.device == "cpu")
    settings: dict[str, Any] = {
        "enable_worker_prestart": early,
        "prestart_worker_first_driver": False,
    }
    if early:
        settings["preload_python_modules"] = ["reca_search.cluster.preload"]
        # Ray passes on the driver's path only with a job, which is too late for that module.
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    memory = machine.memory
    if (free := free_address_space()) is not None:
        memory = min(memory, free)  # every process maps the whole store
        environment |= reserve_less(free)
    with contained() as ray, ExitStack() as stack:
        stack.callback(_reload_token)
        stack.enter_context(overrides.environment(environment))
        _reload_token()
        # Nothing here scales up or forwards logs, and these would delay the first epoch.
        unused = {"start_monitor": _skipped, "start_log_monitor": _skipped}
        stack.enter_context(overrides.attributes(ray._private.node.Node, **unused))
        with _session(
            ray,
            address="local",
            num_cpus=plan.parallel if plan else machine.cores,
            num_gpus=machine.gpus,
            include_dashboard=False,
            object_store_memory=max(_LEAST_STORE, min(memory // 10, _MOST_STORE)),
            _system_config=settings,
            _temp_dir=stack.enter_context(watched(_new_folder())),
        ):
            yield


def _reach(address: str) -> bool:
    """Fail at once where Ray would retry for minutes, and say whether the head is on loopback."""
    try:
        parts = urlsplit(f"//{address}")
        if "/" in address or not parts.port:
            raise ValueError("expected host:port, as given to the cluster's other nodes")
        with socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS) as head:
            return ipaddress.ip_address(head.getpeername()[0]).is_loopback
    except (OSError, ValueError) as error:
        raise InputError(f"resources.address: no Ray cluster at {address}: {error}") from None


@contextmanager
def attached(address: str, use_gpus: bool = True) -> Iterator[list[Node]]:
    """Join a cluster that the user runs, for the length of the block, and yield its nodes."""
    with (
        contained(loopback=_reach(address)) as ray,
        overrides.environment(_amd_cards()),
        _session(ray, address=address),
    ):
        offers = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        nodes = {
            name: Node(
                int(offer.get("CPU", 0)), int(offer.get("GPU", 0)), int(offer.get("memory", 0))
            )
            for name, offer in offers.items()
        }
        task = ray.remote(num_cpus=0)(find_cards)
        on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        asked = {
            name: task.options(scheduling_strategy=on_node(name, soft=False)).remote()
            for name, node in nodes.items()
            if node.gpus and use_gpus
        }
        # Their free memory says nothing, since Ray's other jobs come and go.
        for name, cards in asked.items():
            try:
                nodes[name] = with_capability(nodes[name], ray.get(cards))
            except ray.exceptions.RayError as error:
                raise InputError(f"node {name[:8]}: {getattr(error, 'cause', error)}") from None
        yield [*nodes.values()]
