apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: operators.operators.operatorframework.io
spec:
  group: operators.operatorframework.io
  scope: Cluster
  names:
    kind: Operator
    listKind: OperatorList
    plural: operators
    singular: operator
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Package, type: string, jsonPath: .spec.packageName}
        - {name: Resolved, type: string, jsonPath: .status.resolvedBundleVersion}
        - {name: Installed, type: string, jsonPath: .status.installedBundleVersion}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - name: Message
          type: string
          priority: 1
          jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      schema:
        openAPIV3Schema:
          description: An Operator names a package to install from the catalogs, and to keep current.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [packageName]
              x-kubernetes-validations:
                # A rule on the field itself doesn't run when the field is added or removed.
                - rule: >-
                    has(self.installNamespace) == has(oldSelf.installNamespace) &&
                    (!has(self.installNamespace) || self.installNamespace == oldSelf.installNamespace)
                  message: installNamespace is immutable
              properties:
                packageName:
                  description: The package to install. Immutable.
                  type: string
                  maxLength: 48
                  pattern: ^[a-z0-9]+(-[a-z0-9]+)*$
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: packageName is immutable}
                channel:
                  description: >-
                    The channel to follow. Without one it is the package's default channel, or
                    every channel when a version is given.
                  type: string
                  maxLength: 253
                version:
                  description: A version or a range, such as 1.2.3, 1.2.x, ^1.2 or ">=1.2 <3".
                  type: string
                  maxLength: 256
                upgradeConstraintPolicy:
                  description: >-
                    Enforce moves only along the catalog's upgrade edges. Ignore allows any move,
                    a downgrade too.
                  type: string
                  enum: [Enforce, Ignore]
                  default: Enforce
                installNamespace:
                  description: >-
                    Where to install, for installers that ask. The default is the controller's
                    --install-namespace. Immutable.
                  type: string
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
            status:
              type: object
              properties:
                resolvedBundleResource:
                  description: The image of the bundle that was chosen; in an upgrade, the next step.
                  type: string
                resolvedBundleVersion: {description: That bundle's version., type: string}
                installedBundleResource:
                  description: The image of the bundle that was last installed.
                  type: string
                installedBundleVersion: {description: That bundle's version., type: string}
                conditions:
                  description: Resolved tells whether a bundle was chosen, Ready whether it is installed.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, minLength: 1, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
