# Copies one collection as four shards. A pod that is tried again goes on from its shard's last state.
# It needs a Secret named warehouse that holds MONGODB_URI and POSTGRES_PASSWORD.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pipeline
data:
  pipeline.yml: |
    source:
      database_config:
        connection_string: ${MONGODB_URI}
        databases: [shop]
    destination:
      warehouse:
        type: postgres
        host: db.example.com
        database: analytics
        username: loader
        password: ${POSTGRES_PASSWORD}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: backfill-orders
spec:
  completionMode: Indexed
  completions: 4  # The same as N in --shard.
  parallelism: 4
  backoffLimitPerIndex: 5
  template:
    spec:
      restartPolicy: Never
      # SIGTERM makes a shard save its progress.
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
      containers:
        - name: sync
          image: mongodb-warehouse/destination-warehouse:dev
          command:
            - sh
            - -c
            - exec destination-warehouse sync /config/pipeline.yml --only orders --shard "$((JOB_COMPLETION_INDEX + 1))/4"
          envFrom:
            - secretRef:
                name: warehouse
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: pipeline
