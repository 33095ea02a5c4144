groups:
  - name: weirmq
    rules:
      - alert: WeirmqDown
        expr: up{job="weirmq"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      # What an ACL withholds was never that subscriber's to lose.
      - alert: WeirmqDroppingMessages
        expr: increase(weirmq_messages_dropped_total{reason!="denied"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} dropped messages: {{ $labels.reason }}"

      # A publisher at QoS 0 is not told, so nobody else may notice.
      - alert: WeirmqRefusingMessages
        expr: increase(weirmq_messages_refused_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused messages, for a limit or a full store"

      - alert: WeirmqSlowConsumerDisconnected
        expr: >-
          increase(weirmq_disconnects_total{reason="slow_consumer"}[5m]) > 0
          or increase(weirmq_disconnects_total{reason="memory"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} disconnected a subscriber that fell too far behind"

      - alert: WeirmqClientsLagging
        expr: weirmq_clients_lagging > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Subscribers are falling behind on {{ $labels.instance }}: {{ $value }}"

      - alert: WeirmqBacklogAgeing
        expr: weirmq_backlog_oldest_seconds > 15 * 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message has waited {{ $value | humanizeDuration }} on {{ $labels.instance }}"

      - alert: WeirmqStoreFilling
        expr: weirmq_store_used_bytes / weirmq_store_capacity_bytes > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The store of {{ $labels.instance }} is {{ $value | humanizePercentage }} full"

      - alert: WeirmqStoreFull
        expr: weirmq_store_full == 1
        labels: { severity: critical }
        annotations:
          summary: "The store of {{ $labels.instance }} is full, and refuses new messages"

      - alert: WeirmqStoreFailing
        expr: weirmq_store_failing == 1
        labels: { severity: critical }
        annotations:
          summary: "The store of {{ $labels.instance }} can't write or read"

      - alert: WeirmqBridgeDown
        expr: weirmq_bridge_connected == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The bridge {{ $labels.bridge }} of {{ $labels.instance }} is down"
