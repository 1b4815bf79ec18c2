# installer.yaml for A4X, with the arm64 image.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gib-installer-arm64
  annotations:
    pulumi.com/skipAwait: "true"
spec:
  selector:
    matchLabels: {app: gib-installer-arm64}
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app: gib-installer-arm64}
    spec:
      nodeSelector: {cloud.google.com/gke-accelerator: nvidia-gb200}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      hostNetwork: true
      hostPID: true
      initContainers:
        - name: install
          image: us-docker.pkg.dev/gce-ai-infra/gpudirect-gib/nccl-plugin-gib-arm64:v1.1.0
          securityContext: {privileged: true}
          command:
            - sh
            - -c
            - >-
              /scripts/container_entry.sh install --install-nccl &&
              cp -r /var/lib/gib/lib64/. /host/nvidia-lib64 &&
              cp -r /var/lib/gib/. /host/gib
          volumeMounts:
            - {name: nvidia-lib64, mountPath: /host/nvidia-lib64}
            - {name: gib, mountPath: /host/gib}
      containers:
        - {name: idle, image: "gke.gcr.io/pause:3.8"}
      volumes:
        - name: nvidia-lib64
          hostPath: {path: /home/kubernetes/bin/nvidia/lib64, type: DirectoryOrCreate}
        - name: gib
          hostPath: {path: /home/kubernetes/bin/gib, type: DirectoryOrCreate}
