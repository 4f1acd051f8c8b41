# CloudFormation functions wherever they may stand, and the settings of our own.
service: demo
provider: { name: aws, region: eu-west-1 }
sandboxes:
  app:
    artifact: ./app
    architecture: x86_64
    baseImageVersion: 3
    description: !Sub in ${AWS::Region}
    environment: { QUEUE: !Ref Queue }
    tags: { queue: !GetAtt Queue.QueueName }
    vpc:
      subnetIds: !Split [',', !ImportValue subnets]
      securityGroupIds: [!ImportValue group]
    iam:
      operatorRole: arn:aws:iam::111122223333:role/operator
    observability:
      metrics: { filters: { slow-calls: slow } }
      alarms: { thresholds: { slow-calls: { threshold: 0.5 } } }
  bounded:
    artifact: ./app
    vpc: { subnetIds: subnet-0a1a1a1a, securityGroupIds: sg-0c3c3c3c }
    iam:
      operatorRole: { permissionsBoundary: 'arn:aws:iam::111122223333:policy/limit' }
resources:
  Resources:
    Queue: { Type: AWS::SQS::Queue }
