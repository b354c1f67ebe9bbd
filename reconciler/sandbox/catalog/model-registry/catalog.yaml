# Made up for the demo: none of these images exists.
schema: olm.package
name: model-registry
defaultChannel: stable
---
schema: olm.channel
package: model-registry
name: stable
entries:
  - {name: model-registry.v1.0.0}
  - {name: model-registry.v1.1.0, replaces: model-registry.v1.0.0}
  - {name: model-registry.v1.2.0, replaces: model-registry.v1.1.0}
---
schema: olm.channel
package: model-registry
name: preview
entries:
  - {name: model-registry.v2.0.0-rc.1, skipRange: ">=1.2.0 <2.0.0-rc.1"}
---
schema: olm.bundle
package: model-registry
name: model-registry.v1.0.0
image: registry.example.com/model-registry-bundle:v1.0.0
properties:
  - {type: olm.package, value: {packageName: model-registry, version: 1.0.0}}
  - {type: olm.gvk, value: {group: models.example.com, version: v1, kind: ModelRegistry}}
---
schema: olm.bundle
package: model-registry
name: model-registry.v1.1.0
image: registry.example.com/model-registry-bundle:v1.1.0
properties:
  - {type: olm.package, value: {packageName: model-registry, version: 1.1.0}}
  - {type: olm.gvk, value: {group: models.example.com, version: v1, kind: ModelRegistry}}
---
schema: olm.bundle
package: model-registry
name: model-registry.v1.2.0
image: registry.example.com/model-registry-bundle:v1.2.0
properties:
  - {type: olm.package, value: {packageName: model-registry, version: 1.2.0}}
  - {type: olm.gvk, value: {group: models.example.com, version: v1, kind: ModelRegistry}}
---
schema: olm.bundle
package: model-registry
name: model-registry.v2.0.0-rc.1
image: registry.example.com/model-registry-bundle:v2.0.0-rc.1
properties:
  - {type: olm.package, value: {packageName: model-registry, version: 2.0.0-rc.1}}
  - {type: olm.gvk, value: {group: models.example.com, version: v1, kind: ModelRegistry}}
