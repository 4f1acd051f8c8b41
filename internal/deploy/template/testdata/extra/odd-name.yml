# A name that means something to Fn::Sub, JSON and Markdown.
service: demo
provider: { name: aws, enableLegacyDeploymentBucket: true }
sandboxes:
  'a${B}"*':
    artifact: ./app
    observability: { alarms: {} }
