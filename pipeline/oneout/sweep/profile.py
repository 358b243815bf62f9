"""A cluster profile: a TOML file that says which batch jobs to ask for."""

import inspect
import math
import re
import shlex
import signal
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

from dask.utils import parse_bytes
from pydantic import BaseModel, BeforeValidator, Field

from oneout.errors import Refused
from oneout.study import blaming, read_toml
from oneout.study.keys import Invalid, Number, known_keys, listed, spelled, validated

_CLUSTERS = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
    "htcondor": "HTCondorCluster",
}
# Arguments of dask-jobqueue that are set here, and those it has renamed.
_OURS = {"name", "processes", "nanny", "protocol", "security", "worker_command"}
_RENAMED = {"extra", "job_extra", "env_extra", "header_skip"}


def _bytes(text: Any) -> int:
    if not isinstance(text, str) or not re.fullmatch(r"\d+(\.\d+)? *[kmgt]i?b?", text.strip().lower()):
        raise ValueError('give an amount with its unit, such as "16GB"')
    return parse_bytes(text)


def _seconds(text: Any) -> int:
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", str(text).strip())):
        raise ValueError('give "HH:MM:SS" or "DAYS-HH:MM:SS"')
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    if not (days or hours or minutes):
        raise ValueError("give at least a minute")
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


Lines = Annotated[list[str], BeforeValidator(listed)]


class Keys(BaseModel):
    scheduler: Annotated[
        Literal["slurm", "pbs", "sge", "lsf", "oar", "moab", "htcondor"],
        BeforeValidator(lambda name: spelled(str(name))),
    ]
    jobs: Number[int] = Field(ge=1, le=10_000)
    cores: Number[int] = Field(1, ge=1)
    memory: Annotated[int, BeforeValidator(_bytes)]
    walltime: Annotated[int, BeforeValidator(_seconds)]
    host: str | None = None
    interface: str | None = None
    tls: bool = True
    log_directory: str = "oneout-logs"
    job_script_prologue: Lines = []
    job_extra_directives: Lines = []
    worker_extra_args: Lines = []


@dataclass(frozen=True)
class Profile:
    path: Path
    keys: Keys
    job_class: Any  # dask-jobqueue's
    options: dict[str, Any]  # its arguments

    @property
    def lifetime(self) -> float:
        """Seconds from a job's start to its retirement."""
        return self.keys.walltime - min(self.keys.walltime / 5, 600)


def _job_class(scheduler: str) -> Any:
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    try:
        import_module("cryptography")
        return getattr(import_module("dask_jobqueue"), _CLUSTERS[scheduler]).job_cls
    except ImportError as error:
        raise Refused(
            f"a profile needs oneout's extra `cluster` ({error}). "
            'In oneout\'s source folder, run: pip install ".[cluster]"'
        ) from None
    finally:
        signal.signal(signal.SIGINT, on_ctrl_c)  # importing dask-jobqueue makes Ctrl-C exit with status 0


def _arguments(job_class: type) -> set[str]:
    signatures = (inspect.signature(base) for base in job_class.__mro__[:-1])
    return {p.name for each in signatures for p in each.parameters.values() if p.kind is not p.VAR_KEYWORD}


def _walltime(keys: Keys) -> str:
    if keys.scheduler == "lsf":  # which counts no seconds
        return "{:02}:{:02}".format(*divmod(math.ceil(keys.walltime / 60), 60))
    minutes, seconds = divmod(keys.walltime, 60)
    return "{:02}:{:02}:{:02}".format(*divmod(minutes, 60), seconds)


def read_profile(path: Path) -> Profile:
    """Keys other than those of `Keys` are arguments of dask-jobqueue's job class."""
    table = read_toml(path)
    with blaming(str(path)):
        own = {key: value for key, value in table.items() if spelled(key) in Keys.model_fields}
        scheduler = {spelled(key): value for key, value in own.items() if spelled(key) == "scheduler"}
        # The scheduler decides which keys there are, and a misspelt key explains a missing one.
        stand_ins = {"jobs": 1, "memory": "1GB", "walltime": "1:00:00"}
        job_class = _job_class(validated(Keys, scheduler | stand_ins, "").scheduler)
        arguments = _arguments(job_class) - _OURS - _RENAMED
        table = known_keys(table, sorted({*Keys.model_fields, *arguments}), "")
        keys = validated(Keys, {key: table[key] for key in table if key in Keys.model_fields}, "")
        if keys.host and keys.interface:
            raise Invalid("host", "give either host or interface")
        options: dict[str, Any] = {"job_name": "oneout", "python": shlex.quote(sys.executable)}
        options |= {key: table[key] for key in table if key not in Keys.model_fields}
        options |= {"cores": keys.cores, "processes": keys.cores, "memory": f"{keys.memory}B"}
        options |= {"interface": keys.interface, "job_extra_directives": keys.job_extra_directives or None}
        if "walltime" in arguments:
            options["walltime"] = _walltime(keys)
        try:
            job_class("tcp://127.0.0.1:1", name="trial", **options, log_directory=None).job_script()
        except (TypeError, ValueError, AttributeError) as error:
            raise Refused(f"dask-jobqueue cannot make a job of it: {error}. Correct the profile.") from None
    return Profile(path, keys, job_class, options)
