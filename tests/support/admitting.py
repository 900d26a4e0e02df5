"""Admitting one bundle's lines, with no expectations."""

from observer.admission.expectations import Expectations
from observer.admission.gate import admit_all


def admit(lines, store, policy):
    return admit_all([lines], store, policy, Expectations()).runs[0]
