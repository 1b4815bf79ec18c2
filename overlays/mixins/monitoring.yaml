# Prometheus and Grafana, scraping gpu-operator's DCGM exporter, with a dashboard and alerts.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: monitoring
spec:
  componentRefs:
    - name: kube-prometheus-stack
      valuesFile: components/kube-prometheus-stack/values.yaml
      manifestFiles:
        - components/kube-prometheus-stack/manifests/gpu-alerts.yaml
        - components/kube-prometheus-stack/manifests/gpu-dashboard.yaml
    # The operator skips its ServiceMonitor while that CRD is absent.
    - name: gpu-operator
      dependencyRefs: [kube-prometheus-stack]
