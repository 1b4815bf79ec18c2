# What a stack with both the watch and the monitoring mixin adds to Prometheus and Grafana.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpuyard-watch
spec:
  namespaceSelector: {matchNames: [gpuyard-watch]}
  selector: {matchLabels: {app.kubernetes.io/name: gpuyard-watch}}
  # The label `namespace` says who holds the GPUs, and must not become the watch's own.
  podMetricsEndpoints: [{port: metrics, honorLabels: true}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpuyard-watch
spec:
  groups:
    - name: gpuyard-watch
      # Each rule drops the labels of the watch's pod, so that a new pod does not reset an alert.
      rules:
        - alert: GpuWatchSilent
          expr: time() - max(gpuyard_last_look_timestamp_seconds) > 600 or absent(gpuyard_last_look_timestamp_seconds)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "The watch has stopped looking, so new nodes are not tested and bad ones are not quarantined."
        - alert: GpuWatchFailing
          expr: max by (pool) (gpuyard_look_failing) > 0
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: "The watch cannot test or repair pool {{ $labels.pool }}. Its log says why."
        - alert: GpuNodeHeld
          expr: max by (pool) (gpuyard_held_nodes) > 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: "Pool {{ $labels.pool }} has had nodes waiting for their test for an hour. `gpuyard status` says why."
        - alert: GpuNodeQuarantined
          expr: max by (pool) (gpuyard_nodes{state="quarantined"}) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "Pool {{ $labels.pool }} has {{ $value }} quarantined nodes. `gpuyard status` says why."
        - alert: GpuNodeMissing
          expr: max by (pool) (gpuyard_nodes{state="missing"}) > 0
          for: 45m
          labels: {severity: critical}
          annotations:
            summary: "Pool {{ $labels.pool }} has been {{ $value }} nodes short for longer than a replacement takes."
        - alert: GpuRepairStopped
          expr: max by (pool) (gpuyard_repair_stopped) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "A faulty node of pool {{ $labels.pool }} needs a person. `gpuyard repair` says why."
        - alert: GpuReservationEnding
          expr: max by (pool) (gpuyard_reservation_end_timestamp_seconds) - time() < 86400 > 0
          labels: {severity: warning}
          annotations:
            summary: "The reservation of pool {{ $labels.pool }} ends in {{ $value | humanizeDuration }}."
        - alert: GpusIdle
          expr: max by (pool) (gpuyard_idle_gpus) > 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: "Pool {{ $labels.pool }} has had GPUs with no job for an hour, {{ $value }} of them now."
        - alert: GpusHeldIdle
          expr: max by (exported_namespace, exported_pod) (DCGM_FI_DEV_GPU_UTIL{exported_pod!="", exported_namespace!="slurm"}) == 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.exported_namespace }}/{{ $labels.exported_pod }} has not used its GPUs for an hour."
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuyard-watch
  labels: {grafana_dashboard: "1"}
data:
  gpuyard-watch.json: |
    {
      "uid": "gpuyard-watch", "title": "gpuyard: pools", "schemaVersion": 39, "refresh": "1m",
      "time": {"from": "now-24h", "to": "now"},
      "panels": [
        {"id": 1, "title": "Who holds GPUs", "type": "timeseries", "gridPos": {"x": 0, "y": 0, "w": 12, "h": 8},
         "targets": [{"refId": "A", "expr": "sum by (namespace) (gpuyard_gpus_in_use)", "legendFormat": "{{namespace}}"}]},
        {"id": 2, "title": "What idle GPUs cost an hour, at list prices", "type": "timeseries", "gridPos": {"x": 12, "y": 0, "w": 12, "h": 8},
         "fieldConfig": {"defaults": {"unit": "currencyUSD"}},
         "targets": [{"refId": "A", "expr": "max by (pool) (gpuyard_idle_gpus * gpuyard_gpu_dollars_per_hour)", "legendFormat": "{{pool}}"}]},
        {"id": 3, "title": "Nodes by state", "type": "timeseries", "gridPos": {"x": 0, "y": 8, "w": 12, "h": 8},
         "targets": [{"refId": "A", "expr": "max by (pool, state) (gpuyard_nodes)", "legendFormat": "{{pool}} {{state}}"}]},
        {"id": 4, "title": "Repairs in the last day", "type": "timeseries", "gridPos": {"x": 12, "y": 8, "w": 12, "h": 8},
         "targets": [{"refId": "A", "expr": "sum by (pool, action) (increase(gpuyard_repairs_total[1d]))", "legendFormat": "{{pool}} {{action}}"}]}
      ]
    }
