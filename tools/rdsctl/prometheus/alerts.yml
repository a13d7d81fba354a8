# SPDX-License-Identifier: GPL-2.0
# Alert rules for the metrics of "rdsctl stats --prometheus". Name this file under rule_files.
groups:
  - name: rds
    rules:
      # A connection that is idle may be down, so only one that is needed counts.
      - alert: RdsPeerDown
        expr: rds_peer_up == 0 and rds_peer_queued_messages > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has messages for {{ $labels.peer }}, and no link"
          description: 'Run "rdsctl doctor {{ $labels.peer }}" there.'

      - alert: RdsMessagesStuck
        expr: rds_peer_oldest_unacknowledged_seconds > 60 and rds_peer_up == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.peer }} does not acknowledge the messages of {{ $labels.instance }}"
          description: 'Run "rdsctl doctor {{ $labels.peer }}" there.'

      - alert: RdsPortCongested
        expr: rds_congested_ports > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A reader on {{ $labels.instance }} is holding up its senders"
          description: '"rdsctl doctor" there names the process.'

      - alert: RdsLinkFlapping
        expr: increase(rds_connection_drops_total[5m]) >= 4
        labels:
          severity: warning
        annotations:
          summary: "The link from {{ $labels.local }} to {{ $labels.peer }} keeps dropping"
          description: '"rdsctl conns -i {{ $labels.peer }}" on {{ $labels.instance }} says why.'
