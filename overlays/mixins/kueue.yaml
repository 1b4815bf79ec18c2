# Kueue, for queues and topology-aware placement. The stack adds a queue for each pool.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: kueue
spec:
  componentRefs:
    - name: kueue
