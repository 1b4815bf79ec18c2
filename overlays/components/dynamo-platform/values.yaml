dynamo-operator:
  discoveryBackend: kubernetes
  controllerManager:
    manager:
      image:
        tag: "0.9.0"
    # The chart's gcr.io image no longer exists.
    kubeRbacProxy:
      image:
        repository: registry.k8s.io/kubebuilder/kube-rbac-proxy
        tag: v0.15.0
# Workers exit without etcd and NATS, even though discovery goes through Kubernetes.
# Both hold only what running pods put there, so neither gets a volume: that would need a StorageClass,
# tie the pod to one zone, and outlive the release.
etcd:
  enabled: true
  # Bitnami has removed versioned tags from bitnami/etcd.
  image:
    repository: bitnamilegacy/etcd
    tag: 3.5.18-debian-12-r5
  persistence:
    enabled: false
nats:
  enabled: true
  config:
    jetstream:
      fileStore:
        # Without a volume to take its size from, the store could fill the node's disk.
        maxSize: 10Gi
        pvc:
          enabled: false
# Installed as its own release.
kai-scheduler:
  enabled: false
grove:
  enabled: true
