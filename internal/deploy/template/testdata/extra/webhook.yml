# The shape of Serverless Framework's self-hosted-webhook example.
service: sandboxes-self-hosted-webhook
frameworkVersion: '4'
provider:
  name: aws
  region: us-east-1
  runtime: nodejs24.x
  architecture: arm64
  environment:
    MICROVM_IMAGE_IDENTIFIER: !Ref WorkerImage
    MICROVM_EXECUTION_ROLE_ARN: !GetAtt WorkerExecutionRole.Arn
    SIGNING_SECRET_ARN: !Ref SigningSecret
    ENVIRONMENT_KEY_SECRET_ID: !Ref EnvironmentKeySecret
    ANTHROPIC_ENVIRONMENT_ID: ${env:CASE_UNSET, ''}
  iam:
    role:
      statements:
        - {Effect: Allow, Action: 'lambda:RunMicrovm', Resource: !Ref WorkerImage}
        - {Effect: Allow, Action: 'iam:PassRole', Resource: !GetAtt WorkerExecutionRole.Arn}
        - {Effect: Allow, Action: 'secretsmanager:GetSecretValue', Resource: !Ref SigningSecret}
package:
  patterns: ['!app/**']
functions:
  launcher:
    handler: launcher/launcher.handler
    timeout: 29
    memorySize: 512
    events:
      - http: {path: webhook, method: post}
sandboxes:
  worker:
    artifact: ./app
    minimumMemory: 2048
    hooks: {ready: {timeout: 5}, run: {timeout: 5}}
    iam:
      executionRole:
        statements:
          - {Effect: Allow, Action: 'secretsmanager:GetSecretValue', Resource: !Ref EnvironmentKeySecret}
resources:
  Resources:
    SigningSecret: {Type: AWS::SecretsManager::Secret}
    EnvironmentKeySecret: {Type: AWS::SecretsManager::Secret}
  Outputs:
    WebhookUrl:
      Value: !Sub https://${ApiGatewayRestApi}.execute-api.${AWS::Region}.amazonaws.com/${sls:stage}/webhook
    SigningSecretArn: {Value: !Ref SigningSecret}
    EnvironmentKeySecretArn: {Value: !Ref EnvironmentKeySecret}
