# Behaviour tests of server-everything. The step `check` gives the endpoint.
name: server-everything
timeout: 60s

behaviour:
  - name: Progress
    steps:
      - call: trigger-long-running-operation
        args: { duration: 0.6, steps: 3 }
        expect: { progress: 3, text: completed }
      - call: trigger-long-running-operation
        args: { duration: 20, steps: 2 }
        cancel_after: 200ms

  - name: Subscriptions
    steps:
      - subscribe: demo://resource/static/document/architecture.md
      - call: toggle-subscriber-updates
      - wait: resources/updated
        expect: { json: { $.uri: { contains: architecture.md } } }
      - unsubscribe: demo://resource/static/document/architecture.md
    cleanup:
      - call: toggle-subscriber-updates

  # These messages belong to no request, and only the legacy era has a way to deliver such.
  - name: Logging
    client: legacy
    steps:
      - log_level: debug
      - call: toggle-simulated-logging
      - wait: message
        expect: { json: { $.data: { matches: level.message } } }
    cleanup:
      - call: toggle-simulated-logging

  - name: Sampling
    answers: { sampling: A low dam. }
    steps:
      - call: trigger-sampling-request
        args: { prompt: "What is a weir?" }
        expect: { text: A low dam. }

  - name: Elicitation
    answers: { elicitation: { name: Ada } }
    steps:
      - call: trigger-elicitation-request
        expect: { text: Ada }
