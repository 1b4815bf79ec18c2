# Grafana's sidecar loads every ConfigMap with this label.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuyard-gpus
  labels: {grafana_dashboard: "1"}
data:
  gpuyard-gpus.json: |
    {
      "uid": "gpuyard-gpus", "title": "gpuyard: GPUs", "schemaVersion": 39, "refresh": "30s",
      "time": {"from": "now-3h", "to": "now"},
      "panels": [
        {"id": 1, "title": "Tensor cores active", "type": "timeseries", "gridPos": {"x": 0, "y": 0, "w": 12, "h": 8},
         "fieldConfig": {"defaults": {"unit": "percentunit"}},
         "targets": [{"refId": "A", "expr": "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "legendFormat": "{{hostname}}{{Hostname}} {{gpu}}"}]},
        {"id": 2, "title": "Memory used", "type": "timeseries", "gridPos": {"x": 12, "y": 0, "w": 12, "h": 8},
         "fieldConfig": {"defaults": {"unit": "mbytes"}},
         "targets": [{"refId": "A", "expr": "DCGM_FI_DEV_FB_USED", "legendFormat": "{{hostname}}{{Hostname}} {{gpu}}"}]},
        {"id": 3, "title": "Memory bus active", "type": "timeseries", "gridPos": {"x": 0, "y": 8, "w": 12, "h": 8},
         "fieldConfig": {"defaults": {"unit": "percentunit"}},
         "targets": [{"refId": "A", "expr": "DCGM_FI_PROF_DRAM_ACTIVE", "legendFormat": "{{hostname}}{{Hostname}} {{gpu}}"}]},
        {"id": 4, "title": "Power", "type": "timeseries", "gridPos": {"x": 12, "y": 8, "w": 12, "h": 8},
         "fieldConfig": {"defaults": {"unit": "watt"}},
         "targets": [{"refId": "A", "expr": "DCGM_FI_DEV_POWER_USAGE", "legendFormat": "{{hostname}}{{Hostname}} {{gpu}}"}]},
        {"id": 5, "title": "SM clock, MHz", "type": "timeseries", "gridPos": {"x": 0, "y": 16, "w": 12, "h": 8},
         "fieldConfig": {"defaults": {"unit": "none"}},
         "targets": [{"refId": "A", "expr": "DCGM_FI_DEV_SM_CLOCK", "legendFormat": "{{hostname}}{{Hostname}} {{gpu}}"}]},
        {"id": 6, "title": "Temperature", "type": "timeseries", "gridPos": {"x": 12, "y": 16, "w": 12, "h": 8},
         "fieldConfig": {"defaults": {"unit": "celsius"}},
         "targets": [{"refId": "A", "expr": "DCGM_FI_DEV_GPU_TEMP", "legendFormat": "{{hostname}}{{Hostname}} {{gpu}}"}]},
        {"id": 7, "title": "Last Xid code", "type": "timeseries", "gridPos": {"x": 0, "y": 24, "w": 12, "h": 8},
         "fieldConfig": {"defaults": {"unit": "none"}},
         "targets": [{"refId": "A", "expr": "DCGM_FI_DEV_XID_ERRORS", "legendFormat": "{{hostname}}{{Hostname}} {{gpu}}"}]},
        {"id": 8, "title": "Uncorrectable remapped rows", "type": "timeseries", "gridPos": {"x": 12, "y": 24, "w": 12, "h": 8},
         "fieldConfig": {"defaults": {"unit": "none"}},
         "targets": [{"refId": "A", "expr": "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "legendFormat": "{{hostname}}{{Hostname}} {{gpu}}"}]}
      ]
    }
