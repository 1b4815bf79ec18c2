# Whole nodes, with every EFA device. The image must bring libfabric and aws-ofi-nccl, or NCCL falls back to TCP.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: torch-efa
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              template:
                spec:
                  tolerations:
                    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
                  volumes:
                    - {name: shm, emptyDir: {medium: Memory}}
                  containers:
                    - name: node
                      image: public.ecr.aws/deep-learning-containers/pytorch:2.13-cu133-amzn2023
                      env:
                        - {name: FI_PROVIDER, value: efa}
                        - {name: FI_EFA_USE_HUGE_PAGE, value: "0"}
                      resources:
                        limits: {nvidia.com/gpu: "8", vpc.amazonaws.com/efa: "8"}
                      securityContext:
                        capabilities: {add: [IPC_LOCK]}
                      volumeMounts:
                        - {name: shm, mountPath: /dev/shm}
