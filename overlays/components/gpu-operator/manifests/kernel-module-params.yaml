# GB200 needs this parameter for EFA. On p6-b200 it is harmless and probably unneeded; only hardware can tell.
# Write bare pairs: the driver container adds `options nvidia` itself.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kernel-module-params
data:
  nvidia.conf: |
    NVreg_GrdmaPciTopoCheckOverride=1
