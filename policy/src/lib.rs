//! Who may call what: callers, grants, rate limits, argument checks and fault selection.
