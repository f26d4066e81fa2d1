// The checks, as `scenario:check`, that cannot hold when a modern client reaches a legacy upstream, each with its
// reason. Every other check of these scenarios must pass, and so must everything in every other pair of eras.

const NO_CAPABILITY_ERROR =
  "the legacy era has no error for a missing capability: the tool fails in prose, which the gateway relays unchanged";

export const MODERN_CLIENT_LEGACY_UPSTREAM: Record<string, string> = {
  "server-stateless:sep-2575-server-rejects-undeclared-capability": NO_CAPABILITY_ERROR,
  "server-stateless:sep-2575-missing-capability-http-400": NO_CAPABILITY_ERROR,
  "input-required-result-basic-elicitation:sep-2322-elicitation-incomplete":
    "the suite wants the question under the key `user_name`, and a legacy request carries no key",
  "input-required-result-ignore-extra-params:sep-2322-ignore-unexpected-params":
    "the suite answers `user_name` before being asked, and a legacy question has no key to match it with",
};
