# SPDX-License-Identifier: GPL-2.0
# For "promtool test rules". Each rule meets its outage, beside what only looks like one.
rule_files:
  - alerts.yml

tests:
  - name: a dead peer, an idle one, a busy one and one that was away briefly
    interval: 1m
    input_series:
      - series: rds_peer_up{instance="db1", peer="192.0.2.2"}
        values: 0x5
      - series: rds_peer_queued_messages{instance="db1", peer="192.0.2.2"}
        values: 3x5
      - series: rds_peer_up{instance="db1", peer="192.0.2.3"}
        values: 0x5
      - series: rds_peer_queued_messages{instance="db1", peer="192.0.2.3"}
        values: 0x5
      - series: rds_peer_up{instance="db1", peer="192.0.2.4"}
        values: 1x5
      - series: rds_peer_queued_messages{instance="db1", peer="192.0.2.4"}
        values: 900x5
      - series: rds_peer_up{instance="db1", peer="192.0.2.5"}
        values: 1x4 0
      - series: rds_peer_queued_messages{instance="db1", peer="192.0.2.5"}
        values: 3x5
    alert_rule_test:
      - alertname: RdsPeerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: db1, peer: 192.0.2.2}
            exp_annotations:
              summary: db1 has messages for 192.0.2.2, and no link
              description: Run "rdsctl doctor 192.0.2.2" there.

  - name: a stuck queue, one that moves, and one that RdsPeerDown reports
    interval: 1m
    input_series:
      - series: rds_peer_up{instance="db1", peer="192.0.2.2"}
        values: 1x5
      - series: rds_peer_oldest_unacknowledged_seconds{instance="db1", peer="192.0.2.2"}
        values: 0+60x5
      - series: rds_peer_up{instance="db1", peer="192.0.2.3"}
        values: 1x5
      - series: rds_peer_oldest_unacknowledged_seconds{instance="db1", peer="192.0.2.3"}
        values: 2x5
      - series: rds_peer_up{instance="db1", peer="192.0.2.4"}
        values: 0x5
      - series: rds_peer_oldest_unacknowledged_seconds{instance="db1", peer="192.0.2.4"}
        values: 0+60x5
    alert_rule_test:
      - alertname: RdsMessagesStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: db1, peer: 192.0.2.2}
            exp_annotations:
              summary: 192.0.2.2 does not acknowledge the messages of db1
              description: Run "rdsctl doctor 192.0.2.2" there.

  - name: a port that stays congested, and one that clears
    interval: 1m
    input_series:
      - series: rds_congested_ports{instance="db1"}
        values: 1x6
      - series: rds_congested_ports{instance="db2"}
        values: 1 1 1 0 1 1 1
    alert_rule_test:
      - alertname: RdsPortCongested
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: db1}
            exp_annotations:
              summary: A reader on db1 is holding up its senders
              description: '"rdsctl doctor" there names the process.'

  - name: a link that keeps dropping, and one that dropped once
    interval: 1m
    input_series:
      - series: rds_connection_drops_total{instance="db1", local="192.0.2.1", peer="192.0.2.2"}
        values: 0+2x6
      - series: rds_connection_drops_total{instance="db1", local="192.0.2.1", peer="192.0.2.3"}
        values: 50x3 51x2
    alert_rule_test:
      - alertname: RdsLinkFlapping
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: db1, local: 192.0.2.1, peer: 192.0.2.2}
            exp_annotations:
              summary: The link from 192.0.2.1 to 192.0.2.2 keeps dropping
              description: '"rdsctl conns -i 192.0.2.2" on db1 says why.'
