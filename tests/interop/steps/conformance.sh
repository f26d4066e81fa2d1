#!/usr/bin/env bash
# The official MCP conformance suite, on both sides of the gateway and in every pair of eras.
source "$(dirname "$0")/../lib.sh"

node conformance/main.ts
