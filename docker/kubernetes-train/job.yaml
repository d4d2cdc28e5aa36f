apiVersion: batch/v1
kind: Job
metadata:
  name: thorring
spec:
  # After a failure every rank exits with status 3, and every pod is replaced. There is no
  # podFailurePolicy, because that would replace a pod only after it has terminated, and a dead host
  # never reports that.
  backoffLimitPerIndex: 10
  template:
    spec:
      tolerations:
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      containers:
        - name: rank
          # The join timeout must also exceed Kubernetes' longest restart back-off, which is 6
          # minutes.
          args: [train, --size=14GB, --steps=1000, --checkpoint-dir=/checkpoints, --join-timeout=10m]
          resources:
            requests: {memory: 30Gi}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: checkpoints
          hostPath: {path: /var/lib/thorring, type: DirectoryOrCreate}
