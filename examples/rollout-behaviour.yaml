# Behaviour tests of a stdio server, which need no gateway:
#
#     toolweir check examples/rollout-behaviour.yaml
#
# Add `client: legacy` to a test to run it in the older era.
name: The lab's live server
command: [toolweir, lab, --stdio, --path, /mcp-live]

behaviour:
  - name: The list has several pages
    steps:
      - list: tools
        expect:
          json:
            $.pages: { at_least: 2 }
            $.tools[*].name: { contains: ask_user }

  - name: A subscriber hears of changes until it leaves
    steps:
      - subscribe: live://counter
      - call: increment
      - wait: resources/updated
        expect: { json: { $.uri: "live://counter" } }
      - read: live://counter
        expect: { json: { "$.contents[0].text": { matches: "^[1-9]" } } }
      - unsubscribe: live://counter
      - call: increment
      - quiet: resources/updated
        within: 200ms

  - name: Logs keep to their level
    steps:
      - log_level: warning
      - call: emit_logs
      - wait: message
        expect: { json: { $.level: error } }
      - quiet: message
        within: 100ms
        expect: { json: { $.level: debug } }

  - name: A task runs to its end
    steps:
      - { call: run_task, args: { delay_ms: 100 }, as_task: true }
      - task: wait
        expect: { text: The job is done., json: { $.status: completed } }

  - name: A task can be cancelled
    steps:
      - { call: run_task, args: { delay_ms: 30000 }, as_task: true }
      - task: get
        expect: { json: { $.status: working } }
    cleanup:
      - task: cancel
      - task: get
        expect: { json: { $.status: cancelled } }

  - name: The server asks for roots, a sample and a confirmation
    answers:
      roots: ["file:///work"]
      sampling: A weir is a low dam.
      elicitation: { confirm: true }
    steps:
      - call: ask_roots
        expect: { json: { "$.structuredContent.roots[0].uri": "file:///work" } }
      - call: ask_model
        expect: { text: low dam }
      - call: ask_user
        expect: { json: { $.structuredContent.content.confirm: true } }
