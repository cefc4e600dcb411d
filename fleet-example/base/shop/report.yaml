apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly-report
spec:
  schedule: "30 2 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: nightly-report
          restartPolicy: OnFailure
          containers:
            - name: report
              image: worker
              args: [report]
              envFrom:
                - configMapRef: {name: shop-settings}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nightly-report
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nightly-report
rules:
  - {apiGroups: [queue.example.com], resources: [topics], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nightly-report
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nightly-report}
subjects:
  - {kind: ServiceAccount, name: nightly-report}
