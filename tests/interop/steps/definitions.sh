#!/usr/bin/env bash
# The official clients judge the definitions that the gateway mends, before and after.
source "$(dirname "$0")/../lib.sh"

node --test --test-reporter=spec --test-timeout=300000 definitions/definitions.test.ts
