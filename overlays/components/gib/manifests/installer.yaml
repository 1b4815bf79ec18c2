# Puts Google's NCCL plugin, and the NCCL that it was built for, where pods mount them from.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gib-installer
  annotations:
    # There is no GPU node yet. The gate waits for it instead.
    pulumi.com/skipAwait: "true"
spec:
  selector:
    matchLabels: {app: gib-installer}
  # A rolling update would overwrite libraries that running jobs have loaded. New nodes get the new version.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app: gib-installer}
    spec:
      nodeSelector: {cloud.google.com/gke-accelerator: nvidia-b200}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      hostNetwork: true
      hostPID: true
      initContainers:
        - name: install
          # Keep this tag and the gate's image in step. v1.1.2 needs driver 580.126.09, which GKE may not have.
          image: us-docker.pkg.dev/gce-ai-infra/gpudirect-gib/nccl-plugin-gib:v1.1.0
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
