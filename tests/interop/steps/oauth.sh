#!/usr/bin/env bash
# Both directions of OAuth against oidc-provider, and signing in to the Python SDK's authorization server.
source "$(dirname "$0")/../lib.sh"

node --test --test-reporter=spec --test-timeout=600000 'oauth/*.test.ts'
