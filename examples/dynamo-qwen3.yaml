# Qwen3-8B on one GPU, behind an OpenAI-style API. For the stack eks-b200-ubuntu-inference-dynamo.
# It needs the secret hf-token, with the key HF_TOKEN: see docs/inference.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  # A claim that Dynamo made would be deleted with the deployment, and the weights with it.
  name: model-cache
  namespace: default
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata:
  name: qwen3
  namespace: default
spec:
  backendFramework: vllm
  pvcs:
    - {name: model-cache, create: false}
  services:
    Frontend:
      componentType: frontend
      replicas: 1
      # It downloads the model's tokenizer for itself.
      envFromSecret: hf-token
      extraPodSpec:
        # It takes no GPU, but shares the worker's large image, which the CPU nodes then need not pull.
        nodeSelector: {nvidia.com/gpu.present: "true"}
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        mainContainer:
          image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:0.9.1
    Worker:
      componentType: worker
      # The cache attaches to one node at a time.
      replicas: 1
      envFromSecret: hf-token
      envs:
        - {name: HF_HOME, value: /models}
      volumeMounts:
        - {name: model-cache, mountPoint: /models}
      resources:
        limits: {gpu: "1"}
      extraPodSpec:
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        mainContainer:
          image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:0.9.1
          command: [python3, -m, dynamo.vllm]
          args: [--model, Qwen/Qwen3-8B]
