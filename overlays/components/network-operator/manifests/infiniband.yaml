apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata:
  name: azure-infiniband
spec:
  rules:
    - name: infiniband-adapter
      labels:
        feature.node.kubernetes.io/pci-15b3.present: "true"
      matchFeatures:
        - feature: pci.device
          matchExpressions:
            vendor: {op: In, value: ["15b3"]}
            device: {op: In, value: ["101c", "101e"]}
---
apiVersion: mellanox.com/v1alpha1
kind: NicClusterPolicy
metadata:
  name: nic-cluster-policy
spec:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: feature.node.kubernetes.io/pci-15b3.present, operator: In, values: ["true"]}
  ofedDriver:
    repository: nvcr.io/nvidia/mellanox
    image: doca-driver
    version: doca3.4.1-26.04-1.1.0.0-1
    env:
      # Stops the host from reloading its own modules while the container swaps them.
      - {name: OFED_BLACKLIST_MODULES_FILE, value: /host/etc/modprobe.d/blacklist-ofed-modules.conf}
  sriovDevicePlugin:
    repository: nvcr.io/nvidia/mellanox
    image: sriov-network-device-plugin
    version: network-operator-v26.4.1
    config: |
      {"resourceList": [{"resourcePrefix": "rdma", "resourceName": "ib",
        "selectors": {"vendors": ["15b3"], "linkTypes": ["infiniband"], "isRdma": true}}]}
