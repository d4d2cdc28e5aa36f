apiVersion: batch/v1
kind: Job
metadata:
  name: thorring
spec:
  completionMode: Indexed
  completions: 5
  parallelism: 5
  # A failed rank is not restarted. The other ranks keep running until they print the verdict.
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels: {app: thorring}
    spec:
      subdomain: thorring
      restartPolicy: Never
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The lanes are the host's own interfaces.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: thorring}
      containers:
        - name: rank
          image: thorring
          imagePullPolicy: IfNotPresent
          # The join timeout allows for a host that has to pull the image.
          args: [run, --size=14GB, --join-timeout=10m]
          env:
            - {name: THORRING_WORLD, value: "5"}
            - {name: THORRING_RENDEZVOUS, value: "thorring-0.thorring:29500"}
            - {name: THORRING_SECRET_FILE, value: /run/secrets/thorring/secret}
          resources:
            requests: {memory: 16Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            capabilities:
              add: [IPC_LOCK, SYS_NICE]
          volumeMounts:
            - {name: secret, mountPath: /run/secrets/thorring, readOnly: true}
      volumes:
        - name: secret
          secret: {secretName: thorring, defaultMode: 256}
