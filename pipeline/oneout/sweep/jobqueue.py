"""Workers in batch jobs. dask-jobqueue writes, submits and cancels the jobs; `Fleet` says when."""

import asyncio
import math
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from distributed import Client, Security
from distributed.utils import get_ip_interface

from oneout.errors import Refused, Stopped
from oneout.sweep.clusters import ENVIRONMENT, SETTINGS, Need, Roster, Workers, own_cluster, sheltered
from oneout.sweep.fleet import Fleet
from oneout.sweep.profile import Profile, read_profile

__all__ = ["batch_jobs", "read_profile"]

_PATIENCE = 1800.0  # seconds for which submissions may fail while no job is left

# Lists the user's jobs. It shows those that ended without a word: cancelled in the queue, or on a lost node.
_LISTINGS = {"slurm": ["squeue", "--all", "--noheader", "--format=%A", f"--user={os.getuid()}"]}


class _Jobs:
    """A job leaves the marks NAME.started and NAME.ended in `shared`, which works with any scheduler."""

    def __init__(self, profile: Profile, client: Client, shared: Path, thread: Executor) -> None:
        self.profile, self.client, self.shared, self.thread = profile, client, shared, thread
        self.fleet = Fleet(profile.keys.jobs, profile.lifetime)
        self.jobs: dict[str, Any] = {}
        self._accepted = -math.inf  # when a submission last succeeded, or a job was last seen
        self._next_submission = self._next_listing = -math.inf
        self._last_id = ""

    def keep_up(self, roster: Roster, returned: int) -> None:
        owners = {address: str(worker["name"]).partition("-")[0] for address, worker in roster.items()}
        marks = set(os.listdir(self.shared))
        started, ended = (
            {name for name in self.jobs if f"{name}.{mark}" in marks} for mark in ("started", "ended")
        )
        over = self.fleet.review(
            time.monotonic(),
            returned,
            started=started,
            working=set(owners.values()),
            ended=ended | self._unlisted(),
        )
        if leaving := [address for address, name in owners.items() if name in over]:
            self.client.retire_workers(leaving)  # so that their tasks move on with no blame
        for name in over:
            self._last_id = self.jobs[name].job_id
            self._cancel(name)
        if self.fleet.hopeless:
            raise Stopped(self._post_mortem())
        self.fill()

    def fill(self) -> None:
        """Submit the jobs that are lacking. A busy controller or a full quota is tried again later."""
        if self.jobs:
            self._accepted = time.monotonic()
        while time.monotonic() > self._next_submission and (name := self.fleet.enlist()):
            self.jobs[name] = self._job(name)
            try:
                self.thread.submit(asyncio.run, self.jobs[name].start()).result()
                self._accepted = time.monotonic()
            except (OSError, RuntimeError, ValueError) as error:
                del self.jobs[name], self.fleet.jobs[name]
                self._next_submission = time.monotonic() + 60
                if time.monotonic() > self._accepted + _PATIENCE:
                    said = " ".join(str(error).rpartition("stderr:")[2].split())
                    kind = Refused if self._accepted == -math.inf else Stopped
                    raise kind(
                        f"{self.profile.path}: a job was not accepted: {said}. Check the profile."
                    ) from None

    def cancel_all(self) -> None:
        for name in list(self.jobs):
            self._cancel(name)

    def _cancel(self, name: str) -> None:
        self.thread.submit(asyncio.run, self.jobs.pop(name).close())  # it runs after a submission under way

    def _job(self, name: str) -> Any:
        keys, mark = self.profile.keys, shlex.quote(str(self.shared / name))
        prologue = [
            f"oneout_mark={mark}",
            """trap 'touch "$oneout_mark.ended"' EXIT""",
            'touch "$oneout_mark.started"',
            *(
                f"export DASK_{key.upper().replace('.', '__').replace('-', '_')}={value}"
                for key, value in SETTINGS.items()
            ),
            *(f"export {name}={value}" for name, value in ENVIRONMENT.items()),
            *keys.job_script_prologue,
        ]
        logs = str(self.shared.parent)
        arguments = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        if keys.host in ("127.0.0.1", "localhost"):
            arguments += ["--host", "127.0.0.1"]
        if keys.tls:
            for option, file in (("ca-file", "cert"), ("cert", "cert"), ("key", "key")):
                arguments += [f"--tls-{option}", shlex.quote(str(self.shared / f"{file}.pem"))]
        return self.profile.job_class(
            self.client.scheduler.address,
            name=name,
            protocol="tls" if keys.tls else "tcp",
            log_directory=os.path.relpath(logs) if " " in logs else logs,  # it is not quoted in the script
            job_script_prologue=prologue,
            worker_extra_args=arguments + keys.worker_extra_args,
            **self.profile.options,
        )

    def _unlisted(self) -> set[str]:
        if time.monotonic() < self._next_listing or not (
            command := _LISTINGS.get(self.profile.keys.scheduler)
        ):
            return set()
        self._next_listing = time.monotonic() + 30  # controllers are shared
        # The user's defaults for squeue could hide jobs.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
        try:
            listing = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=20, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return set()
        listed = set(listing.stdout.split())
        return {name for name, job in self.jobs.items() if job.job_id not in listed}

    def _post_mortem(self) -> str:
        logs = self.shared.parent
        lines = [
            line
            for log in logs.glob(f"*[-.]{self._last_id}.err")
            for line in log.read_text(errors="replace").splitlines()[-5:]
        ]
        return (
            f"{self.profile.path}: its jobs keep ending before any block is done. Either they cannot start "
            f"(check job_script_prologue, that the nodes see {logs}, and that they reach "
            f"{self.client.scheduler.address}; set host or interface), or one draw outlasts the walltime. "
            f"The logs are in {logs}" + "".join(f"\n  {line}" for line in lines) + ("\n" if lines else ".")
        )


def _host(profile: Profile) -> str:
    keys = profile.keys
    try:
        return socket.gethostbyname(
            get_ip_interface(keys.interface) if keys.interface else keys.host or socket.gethostname()
        )
    except (OSError, ValueError) as error:
        key = "interface" if keys.interface else "host"
        raise Refused(
            f"{profile.path}: {key}: {error}. Name one on which the nodes reach this machine."
        ) from None


@contextmanager
def _shared_folder(profile: Profile) -> Iterator[Path]:
    """For the keys and the marks; only this user can open it."""
    logs = Path(profile.keys.log_directory).expanduser().absolute()
    new = not logs.exists()
    try:
        logs.mkdir(parents=True, exist_ok=True)
        shared = Path(tempfile.mkdtemp(prefix=".jobs-", dir=logs))
    except OSError as error:
        raise Refused(
            f"{profile.path}: log_directory: cannot write to {logs} ({error.strerror}). Name another."
        ) from None
    try:
        yield shared
    finally:
        with suppress(OSError):  # renamed first, so that ending jobs leave no marks in it
            shutil.rmtree(shared.rename(f"{shared}-closed"))
            if new:
                logs.rmdir()


@contextmanager
def batch_jobs(need: Need, profile: Profile) -> Iterator[Workers]:
    keys = profile.keys
    need.check(keys.memory / keys.cores, f"each worker of {profile.path} (memory over cores) has")
    options: dict[str, Any] = {"n_workers": 0, "host": _host(profile)}
    if not shutil.which(command := profile.job_class.submit_command):
        raise Refused(
            f"{profile.path}: scheduler: {command} is not on the PATH. Run this where jobs are submitted."
        )
    with ExitStack() as stack:
        shared = stack.enter_context(_shared_folder(profile))
        if keys.tls:
            options["security"] = security = Security.temporary()
            (shared / "cert.pem").write_text(security.tls_worker_cert)
            (shared / "key.pem").write_text(security.tls_worker_key)
        client = stack.enter_context(own_cluster(**options))
        jobs = _Jobs(profile, client, shared, stack.enter_context(sheltered()))
        stack.callback(jobs.cancel_all)
        jobs.fill()
        yield Workers(client, jobs.keep_up, longest_task=profile.lifetime / 20)
