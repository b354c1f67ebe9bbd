# Made up for the demo: none of these images exists.
schema: olm.package
name: model-serving
defaultChannel: stable
---
schema: olm.channel
package: model-serving
name: stable
entries:
  - {name: model-serving.v0.4.0}
---
schema: olm.bundle
package: model-serving
name: model-serving.v0.4.0
image: registry.example.com/model-serving-bundle:v0.4.0
properties:
  - {type: olm.package, value: {packageName: model-serving, version: 0.4.0}}
  - {type: olm.gvk, value: {group: serving.example.com, version: v1, kind: ModelServer}}
  - {type: olm.package.required, value: {packageName: model-registry, versionRange: ">=1.1.0"}}
