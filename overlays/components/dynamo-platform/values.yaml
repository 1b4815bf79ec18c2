dynamo-operator:
  discoveryBackend: kubernetes
  nats:
    enabled: false
  controllerManager:
    manager:
      image:
        tag: "0.9.0"
    # The chart's gcr.io image no longer exists.
    kubeRbacProxy:
      image:
        repository: registry.k8s.io/kubebuilder/kube-rbac-proxy
        tag: v0.15.0
# Discovery goes through Kubernetes, which leaves nothing for these two to store.
etcd:
  enabled: false
nats:
  enabled: false
# Installed as its own release.
kai-scheduler:
  enabled: false
grove:
  enabled: true
