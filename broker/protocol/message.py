"""Every request that the broker takes. A client loads only those that it sends."""

from broker.protocol import requests as r
from broker.protocol.collecting import Collect
from broker.protocol.history import AskHistory
from broker.protocol.mandating import Mandating
from broker.protocol.notes import AboutNotes
from broker.protocol.review import LookingBack

_Writing = r.Hello | r.Mount | r.Open | r.Submit | r.Seal
_Reading = r.Log | r.Show | r.Export | r.Cat | AskHistory | LookingBack
_AboutTheLog = r.Pins | r.Prove | r.ReadTile | r.AwaitErrands | r.Cosign
_Operating = r.Status | r.Stop | r.Retire | r.Rotate | r.Check | Collect
Message = _Writing | _Reading | _AboutTheLog | _Operating | AboutNotes | Mandating
