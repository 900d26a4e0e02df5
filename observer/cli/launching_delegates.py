"""A delegate's launcher, on the host. The parent's `observer run` gets the gate, and relays signals and terminal."""

import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress

from broker.protocol.mandating import Redeem
from broker.protocol.replies import Failure
from broker.protocol.requests import Open
from isolation.sandbox import Given, Sandbox
from journal.errors import ObserverError, Refused, WrongCall
from observer.cli.run_summary import own_lines
from observer.client.blocking import Client
from observer.client.core import Call
from observer.runs.delegate_plan import plan_delegate
from observer.runs.delegation_wire import Answer, Ended, Start, Wire
from observer.runs.launch import launch
from observer.runs.plan import RunPlan

_PATIENCE_SECONDS = 10


class _ParentsStreams:
    def __init__(self, wire: Wire, start: Start, ending: int) -> None:
        if len(wire.descriptors) != 3:
            raise WrongCall("a delegate needs three standard streams")
        self._wire, self._ending = wire, ending
        self.given = Given(dict(enumerate(wire.descriptors)), start.has_terminal)

    def attend(self, sandbox: Sandbox, meanwhile: Callable[[], None] | None) -> None:
        # Once the parent alone holds the gate, its end closes that, and the delegate ends too.
        with sandbox.gate, suppress(OSError):
            self._wire.send(Answer(), [sandbox.gate.fileno()])
        sandbox.hand_over(self._wire.descriptors)
        poll = select.poll()
        poll.register(sandbox.pidfd, select.POLLIN)
        # The parent could hand either end to the delegate itself, so the end of its run counts too.
        poll.register(self._wire.socket, select.POLLRDHUP)
        poll.register(self._ending, select.POLLIN)
        while not poll.poll(1000 if meanwhile else None):
            if meanwhile:
                meanwhile()
        sandbox.kill()

    def finish(self) -> None:
        pass


def serve(parent: RunPlan, connection: socket.socket, ending: int) -> None:
    connection.settimeout(_PATIENCE_SECONDS)
    wire = Wire(connection)
    try:
        answer = Answer(ended=_launch(parent, wire, ending))
    except ObserverError as error:
        answer = Answer(Failure.of(error))
    except OSError as error:
        answer = Answer(Failure.of(Refused(f"the delegate was not started: {os.strerror(error.errno or 0)}")))
    with suppress(OSError):
        wire.send(answer)


def _launch(parent: RunPlan, wire: Wire, ending: int) -> Ended:
    start = wire.receive(Start)
    streams = _ParentsStreams(wire, start, ending)
    with Client() as client:
        plan = plan_delegate(parent, client.perform(Call(Redeem(start.ticket), Open)), start)
        status, summary = launch(client, plan, streams, serve)
        # Its gaps may name paths that are hidden from the parent.
        return Ended(status, summary.id, summary.status, summary.counts, own_lines(client, summary)[0])
