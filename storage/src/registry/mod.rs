//! The registry: locks, members, pauses and lag.
