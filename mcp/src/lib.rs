//! The Model Context Protocol as bytes: message views, framing, headers and translation between revisions.
