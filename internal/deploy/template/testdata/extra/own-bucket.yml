# A bucket in the stack, with all of its settings.
service: demo
provider:
  name: aws
  deploymentPrefix: team/builds
  enableLegacyDeploymentBucket: true
  deploymentBucket: { versioning: true, blockPublicAccess: true, tags: { team: data } }
sandboxes:
  app: { artifact: ./app }
  prebuilt: { artifact: s3://acme-builds/a.zip }
