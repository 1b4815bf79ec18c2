# Prometheus and Grafana, scraping gpu-operator's DCGM exporter.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: monitoring
spec:
  componentRefs:
    - name: kube-prometheus-stack
      valuesFile: components/kube-prometheus-stack/values.yaml
    # The operator skips its ServiceMonitor while that CRD is absent.
    - name: gpu-operator
      dependencyRefs: [kube-prometheus-stack]
