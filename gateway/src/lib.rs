//! The MCP endpoint: listener, request pipeline, catalog, fault effects and telemetry.
