# Three nodes, each on a machine of its own. Clients connect to the Service `queue`.
# Push the image that deploy/Dockerfile builds, and name it below. Then:
#
#   plainsail-queue cluster secret > cluster
#   kubectl create secret generic queue --from-file=cluster --from-file=ops=FILE_WITH_A_PASSWORD
#   kubectl apply --filename deploy/cluster.kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: queue
spec:
  selector: {app: queue}
  ports:
    - {name: amqp, port: 5672}
    - {name: http, port: 15672}
    - {name: tcp, port: 15673}
---
apiVersion: v1
kind: Service
metadata:
  name: peers
spec:
  clusterIP: None
  # No node is ready until they have found each other.
  publishNotReadyAddresses: true
  selector: {app: queue}
  ports:
    - {name: peers, port: 5680}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: queue
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: queue}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queue
spec:
  serviceName: peers
  replicas: 3
  podManagementPolicy: Parallel
  # Time for a restarted node to catch up before the next one stops.
  minReadySeconds: 30
  selector:
    matchLabels: {app: queue}
  template:
    metadata:
      labels: {app: queue}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: queue}
      containers:
        - name: queue
          image: plainsail-queue
          args:
            - serve
            - --node=$(POD).peers:5680
            - --cluster=queue-0.peers:5680,queue-1.peers:5680,queue-2.peers:5680
            - --cluster-listen=0.0.0.0:5680
            - --cluster-secret=/secrets/cluster
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: PLAINSAIL_QUEUE_USERS
              value: '[{"name": "ops", "password_file": "/secrets/ops"}]'
          readinessProbe:
            httpGet: {path: /health, port: 15672}
            periodSeconds: 2
            timeoutSeconds: 2
          # Not /health: restarting the nodes that are left brings no majority back.
          livenessProbe:
            tcpSocket: {port: 15672}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: queue, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
