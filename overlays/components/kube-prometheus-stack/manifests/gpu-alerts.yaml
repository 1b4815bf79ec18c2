# These use only metrics that DCGM's exporter has on by default. Its node label is `hostname`, and was `Hostname`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpuyard-gpus
spec:
  groups:
    - name: gpuyard
      rules:
        # Pods of one Indexed Job or TrainJob are peers. In any other pod, its own GPUs are.
        - record: gpuyard:busy_gpu_tensor_active
          expr: >-
            label_replace(
              avg_over_time(DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{exported_pod!=""}[5m])
                and on (UUID) avg_over_time(DCGM_FI_DEV_GPU_UTIL[5m]) > 50,
              "workload", "$1", "exported_pod", "(.+?)(?:-[0-9]+-[a-z0-9]{5})?")
        - alert: GpuStraggler
          expr: >-
            abs(gpuyard:busy_gpu_tensor_active - on (exported_namespace, workload) group_left
              quantile by (exported_namespace, workload) (0.5, gpuyard:busy_gpu_tensor_active)) > 0.15
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "GPU {{ $labels.gpu }} of {{ $labels.hostname }}{{ $labels.Hostname }} works at another pace than its job's others."
        # Utilisation stays near 100 while NCCL waits, so it cannot show a hang alone.
        - alert: GpuHang
          expr: >-
            DCGM_FI_DEV_GPU_UTIL > 95
              and on (UUID) DCGM_FI_PROF_PIPE_TENSOR_ACTIVE < 0.01
              and on (UUID) DCGM_FI_PROF_DRAM_ACTIVE < 0.02
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "GPU {{ $labels.gpu }} of {{ $labels.hostname }}{{ $labels.Hostname }} is occupied and computes nothing."
        # A GPU at its power limit normally gives up a quarter of its clock.
        - alert: GpuThrottled
          expr: >-
            DCGM_FI_DEV_SM_CLOCK < on (modelName) group_left
              0.6 * max by (modelName) (max_over_time(DCGM_FI_DEV_SM_CLOCK[1d]))
              and on (UUID) DCGM_FI_DEV_GPU_UTIL > 90
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "GPU {{ $labels.gpu }} of {{ $labels.hostname }}{{ $labels.Hostname }} runs far below its clock. Check its temperature."
        # The value is the last code, not a count. Those left out are usually the application's own faults.
        - alert: GpuXid
          expr: DCGM_FI_DEV_XID_ERRORS > 0 != 13 != 31 != 43 != 45
          labels: {severity: critical}
          annotations:
            summary: "GPU {{ $labels.gpu }} of {{ $labels.hostname }}{{ $labels.Hostname }} reported Xid {{ $value }}."
