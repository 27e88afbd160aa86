"""A verifier of the ledger, written from docs/ledger.md and sharing no code with lakegate."""
