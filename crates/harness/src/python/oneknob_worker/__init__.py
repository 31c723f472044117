"""Calls a Python function for oneknob. `../protocol.rs` says what is asked and answered."""

from __future__ import annotations


class Fault(Exception):
    """Why a visit fails, in words that follow "failed: ", with a visit's status and a remedy."""

    def __init__(self, status: str, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.remedy = remedy
