"""Files, addresses, frames, log layouts and recomputation, as typed relations in the engine."""
