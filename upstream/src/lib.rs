//! The MCP client: transports, sessions and health of upstream servers.
