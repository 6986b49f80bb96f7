"""What the rank that leads a node does for the coordinator. An order is untrusted too."""

import contextlib
import json
import os
import socket
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.cluster import network
from opdoctor.cluster.launch import Launch
from opdoctor.cluster.messages import NOWHERE, Answer, Checked, Hello, Order
from opdoctor.errors import InputError
from opdoctor.flows.examine import examine
from opdoctor.model.collective import GLOO, NCCL, SETTINGS, variables_for
from opdoctor.model.report import Report
from opdoctor.model.request import Request
from opdoctor.render.formats import render
from opdoctor.trials import collective
from opdoctor.trials.progress import Progress

_VISIT_SECONDS, _STOP_SECONDS = 4, 2


class NodeTasks:
    def __init__(
        self,
        supervisor: Supervisor,
        python: str,
        launch: Launch,
        request: Request,
        refusal: str | None,
        progress: Progress,
    ) -> None:
        self._supervisor, self._python, self._launch = supervisor, python, launch
        self._request, self._refusal, self._progress = request, refusal, progress
        self._beacon = network.Beacon()
        self._report: Report | None = None
        self._joining = NOWHERE
        self._clock = Deadline(0)
        self._stopped = False
        self._marker: Path | None = None

    def hello(self) -> Hello:
        source = network.toward(self._launch.host)
        beacon = self._beacon.port, self._beacon.token
        return Hello(socket.gethostname(), self._launch.nodes, *beacon, source or NOWHERE)

    def check(self) -> Checked:
        if self._refusal:
            return Checked(refusal=self._refusal)
        try:
            self._report = examine(self._request, self._progress)
        except InputError as error:
            return Checked(refusal=str(error))
        gpus = collective.gpus_for_nccl(self._report.facts, self._request)
        return Checked(json.loads(render(self._report, "json", False)), gpus)

    def carry_out(self, order: Order, meeting: Mapping[str, Any]) -> Answer:
        task, self._stopped = order.task, False
        if task == "collective":
            return self._collective(order, meeting)
        tasks = {
            "locate": self._locate,
            "visit": self._visit,
            "mark": self._mark,
            "look": self._look,
        }
        return tasks[task](order) if task in tasks else Answer()

    def stop(self) -> None:
        """Ends this node's collective soon, because another node's has failed."""
        if self._clock.left > _STOP_SECONDS:
            self._stopped = True
            self._clock.restart(_STOP_SECONDS)

    def _locate(self, order: Order) -> Answer:
        # Node 0 has no way to the master, and takes that to another node.
        peer = order.peer.address if self._launch.node == 0 else None
        self._joining = network.toward(peer or self._launch.host) or NOWHERE
        chosen = network.gloos_choice(self._supervisor.environment)
        return Answer(joining=self._joining, gloo=chosen)

    def _visit(self, order: Order) -> Answer:
        others = ((at, b) for at, b in enumerate(order.beacons) if b.node != self._launch.node)
        places = {(b.end.address, b.port, b.token): at for at, b in others if b.end.address}
        seconds = min(_VISIT_SECONDS, self._request.time_for(_VISIT_SECONDS))
        failures = network.visit(list(places), seconds)
        return Answer(unreached=tuple((places[target], why) for target, why in failures.items()))

    def _collective(self, order: Order, meeting: Mapping[str, Any]) -> Answer:
        backend = NCCL if order.backend == NCCL else GLOO
        settings = tuple(setting for setting in SETTINGS if setting in order.settings)
        counts, node = order.counts, self._launch.node
        share = collective.Share(
            backend, node, sum(counts[:node]), sum(counts[node:][:1]), sum(counts)
        )
        variables = variables_for(backend, settings, self._joining.interface)
        self._clock = Deadline(self._request.time_for(collective.IMPORT_SECONDS))
        try:
            mishap = collective.run_share(
                self._supervisor,
                self._python,
                self._request,
                share,
                meeting,
                variables,
                self._clock,
            )
        except collective.NoBackend:
            return Answer(lacks_backend=True)
        if mishap is None:
            return Answer(passed=True)
        was_stopped = mishap.hung and self._stopped
        message = "stopped once another node had failed" if was_stopped else mishap.message
        return Answer(
            hung=mishap.hung, activity=mishap.activity, message=message, output=mishap.output
        )

    def _marker_of(self, token: str) -> Path | None:
        """Gives the path of the file that marks this node's cache, in a folder that exists."""
        cache = self._report.facts.extension_cache.value if self._report else None
        if not (cache and token):
            return None
        path = Path(cache.path)
        folder = next(filter(os.path.isdir, (path, *path.parents)), path)
        rest = zlib.crc32(os.fsencode(path.relative_to(folder)))
        return folder / f".opdoctor-{token}-{rest:x}"

    def _mark(self, _: Order) -> Answer:
        self._marker = self._marker_of(self._beacon.token)
        if self._marker:
            with contextlib.suppress(OSError):
                self._marker.touch()
        return Answer()

    def _look(self, order: Order) -> Answer:
        markers = {token: self._marker_of(token) for token in order.tokens}
        return Answer(
            tokens=tuple(t for t, path in markers.items() if path and os.path.exists(path))
        )

    def tidy(self) -> None:
        if self._marker:
            with contextlib.suppress(OSError):
                self._marker.unlink()
