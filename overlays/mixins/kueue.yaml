# Kueue, for queues and topology-aware placement. The stack adds a queue for each pool.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: kueue
spec:
  componentRefs:
    - name: kueue
      overrides:
        controllerManager:
          featureGates:
            # Otherwise a roll's cordon, or a quarantine, evicts a running job once its pod on that node has finished.
            - {name: TASReplaceNodeOnNodeTaints, enabled: false}
            # A job that has lost a node waits for the replacement, and its other pods keep running.
            - {name: TASFailedNodeReplacementFailFast, enabled: false}
