//! What the second release stored opens whole in every later one.
