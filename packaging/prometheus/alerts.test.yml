# Run with `promtool test rules`. Samples are a minute apart. A check without `exp_alerts` expects none.
rule_files: [alerts.yml]

tests:
  - name: a broker that stays away
    interval: 1m
    input_series:
      - series: up{job="weirmq",instance="mq"}
        values: 1 0 1 0x5
    alert_rule_test:
      - { alertname: WeirmqDown, eval_time: 2m }
      - alertname: WeirmqDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { instance: mq, severity: critical, job: weirmq }
            exp_annotations:
              summary: "mq does not answer"

  - name: a drop, unless an ACL chose it
    interval: 1m
    input_series:
      - series: weirmq_messages_dropped_total{instance="mq",reason="full"}
        values: 7x5 8x9
      - series: weirmq_messages_dropped_total{instance="mq",reason="denied"}
        values: 0+100x15
    alert_rule_test:
      - { alertname: WeirmqDroppingMessages, eval_time: 5m }
      - { alertname: WeirmqDroppingMessages, eval_time: 12m }
      - alertname: WeirmqDroppingMessages
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: mq, severity: warning, reason: full }
            exp_annotations:
              summary: "mq dropped messages: full"

  - name: a refused message
    interval: 1m
    input_series:
      - series: weirmq_messages_refused_total{instance="mq"}
        values: 7x5 8x9
    alert_rule_test:
      - { alertname: WeirmqRefusingMessages, eval_time: 5m }
      - alertname: WeirmqRefusingMessages
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: mq, severity: warning }
            exp_annotations:
              summary: "mq refused messages, for a limit or a full store"

  - name: a disconnect at the memory cap
    interval: 1m
    input_series:
      - series: weirmq_disconnects_total{instance="mq",reason="memory"}
        values: 0x5 1x9
    alert_rule_test:
      - alertname: WeirmqSlowConsumerDisconnected
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: mq, severity: warning, reason: memory }
            exp_annotations:
              summary: "mq disconnected a subscriber that fell too far behind"

  - name: a slow consumer, and no other disconnect
    interval: 1m
    input_series:
      - series: weirmq_disconnects_total{instance="mq",reason="slow_consumer"}
        values: 0x5 1x9
      - series: weirmq_disconnects_total{instance="mq",reason="hangup"}
        values: 0+100x15
    alert_rule_test:
      - { alertname: WeirmqSlowConsumerDisconnected, eval_time: 5m }
      - { alertname: WeirmqSlowConsumerDisconnected, eval_time: 12m }
      - alertname: WeirmqSlowConsumerDisconnected
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: mq, severity: warning, reason: slow_consumer }
            exp_annotations:
              summary: "mq disconnected a subscriber that fell too far behind"

  - name: lag that lasts
    interval: 1m
    input_series:
      - series: weirmq_clients_lagging{instance="mq"}
        values: 1x3 0 2x5
    alert_rule_test:
      - { alertname: WeirmqClientsLagging, eval_time: 3m }
      - alertname: WeirmqClientsLagging
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: mq, severity: warning }
            exp_annotations:
              summary: "Subscribers are falling behind on mq: 2"

  - name: a backlog that ages, until it drains
    interval: 1m
    input_series:
      - series: weirmq_backlog_oldest_seconds{instance="mq"}
        values: 0+60x21 0
    alert_rule_test:
      - { alertname: WeirmqBacklogAgeing, eval_time: 20m }
      - { alertname: WeirmqBacklogAgeing, eval_time: 22m }
      - alertname: WeirmqBacklogAgeing
        eval_time: 21m
        exp_alerts:
          - exp_labels: { instance: mq, severity: warning }
            exp_annotations:
              summary: "A message has waited 21m 0s on mq"

  - name: a store past four fifths
    interval: 1m
    input_series:
      - series: weirmq_store_used_bytes{instance="mq"}
        values: 80x9 90x5
      - series: weirmq_store_capacity_bytes{instance="mq"}
        values: 100x15
    alert_rule_test:
      - { alertname: WeirmqStoreFilling, eval_time: 9m }
      - alertname: WeirmqStoreFilling
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: mq, severity: warning }
            exp_annotations:
              summary: "The store of mq is 90% full"

  - name: a full store, at once
    interval: 1m
    input_series:
      - series: weirmq_store_full{instance="mq"}
        values: 0 1
    alert_rule_test:
      - { alertname: WeirmqStoreFull, eval_time: 0m }
      - alertname: WeirmqStoreFull
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: mq, severity: critical }
            exp_annotations:
              summary: "The store of mq is full, and refuses new messages"

  - name: a failing store, at once
    interval: 1m
    input_series:
      - series: weirmq_store_failing{instance="mq"}
        values: 0 1
    alert_rule_test:
      - { alertname: WeirmqStoreFailing, eval_time: 0m }
      - alertname: WeirmqStoreFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: { instance: mq, severity: critical }
            exp_annotations:
              summary: "The store of mq can't write or read"

  - name: the bridge that stays down, and not one that reconnects
    interval: 1m
    input_series:
      - series: weirmq_bridge_connected{instance="mq",bridge="central"}
        values: 1 0x3
      - series: weirmq_bridge_connected{instance="mq",bridge="cloud"}
        values: 1 0 1 0
    alert_rule_test:
      - { alertname: WeirmqBridgeDown, eval_time: 2m }
      - alertname: WeirmqBridgeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: mq, severity: warning, bridge: central }
            exp_annotations:
              summary: "The bridge central of mq is down"
