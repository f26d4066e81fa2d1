# A checklist for `toolweir demo`, which keeps a copy in its folder beside the keys. Run it there:
#
#     ./toolweir check rollout.yaml --html report.html
#
# Without `url`, the gateway that runs on toolweir.toml is checked. docs/check.md has every setting.
name: Widen access to shop and store

# The first key makes every call that names no other. `none` is built in, and sends no key.
keys:
  full: { file: full.key }
  reader: { file: reader.key }
  shop-only: { file: shop-only.key }
  expired: { file: expired.key }
  agent: { file: agent.key }

clients:
  in-house: { protocol: 2025-06-18, key_header: X-Agent-Key }

discovery:
  tools: [shop__greet, shop__get_forecast, store__db_get]
  read_only_keys: [reader, shop-only]

# Each call is made with each key that it names, as each of the clients.
matrix:
  clients: [modern, legacy, codex, gemini, in-house]
  calls:
    - call: store__db_get
      args: { key: alpha }
      expect: { full: ok, reader: ok, shop-only: not_granted, expired: expired_key, none: missing_key }
    - call: shop__delete_record
      args: { id: "7" }
      expect: { full: ok, reader: read_only, shop-only: read_only, expired: expired_key, none: missing_key }

# Results that hold other people's text must give no orders to the agent that reads them.
trust:
  - { call: store__db_get, args: { key: beta } }

sources:
  shop:
    canary: { call: shop__greet, args: { name: Ada }, expect: { text: "Hello, Ada!" } }
    denied: { call: shop__delete_record, args: { id: "7" }, key: reader }
    malformed: { call: shop__greet, args: { name: 7 }, expect: { text: name } }
    budget: { client: 2s, gateway: 500ms, upstream: 2s }
  store:
    canary: { call: store__db_get, args: { key: alpha } }
    denied: { call: store__db_get, args: { key: alpha }, key: shop-only }
    malformed: { call: store__db_get, args: {} }
    budget: { client: 2s, gateway: 500ms, upstream: 2s }

# Each fault strikes only its source's canary, only for the canary's key.
drills:
  - { source: shop, fault: drop }
  - source: shop
    fault: { kind: rate_limit, retry_after: 2s }
    expect:
      json:
        $.data.retryable: true
        $.data.retry_after_ms: 2000
  - { source: store, fault: timeout, within: 5s }

behaviour:
  - name: A slow call reports progress and can be cancelled
    steps:
      - call: shop__slow_op
        args: { delay_ms: 100 }
        expect: { progress: 4 }
      - call: shop__slow_op
        args: { delay_ms: 3000 }
        cancel_after: 100ms
  - name: A forecast comes in the units that were asked for
    client: legacy
    steps:
      - call: shop__get_forecast
        args: { city: Oslo, units: fahrenheit }
        expect:
          json:
            $.structuredContent.units: fahrenheit
            $.structuredContent.temperature: { at_least: -40, at_most: 130 }

# A stand-in. A real one would be [claude, -p, "What is the weather in Oslo?"].
agents:
  - name: The agent finds the forecast tool
    key: agent
    run: [./toolweir, tools, call, shop__get_forecast, --args, '{"city": "Oslo"}']
    expect:
      output: Oslo
      tools: [[get_forecast, weather_now]]
      max_attempts: 2
