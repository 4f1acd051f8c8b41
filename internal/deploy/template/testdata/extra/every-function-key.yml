service: demo
provider:
  name: aws
  runtime: python3.13
  memorySize: 256
  logRetentionInDays: 7
  versionFunctions: false
  enableLegacyDeploymentBucket: true
  apiName: shop
  endpointType: regional
  environment: {SHARED: provider, COUNT: 4}
  tags: {team: blue}
  vpc: {subnetIds: [subnet-0123456789abcdef0], securityGroupIds: [sg-0123456789abcdef0]}
  iam:
    role:
      name: shop-functions
      managedPolicies: ['arn:aws:iam::aws:policy/ReadOnlyAccess']
      permissionsBoundary: arn:aws:iam::111122223333:policy/boundary
functions:
  get-user:
    handler: users.get
    name: users
    description: Reads a user
    reservedConcurrency: 0
    environment: {SHARED: own}
    tags: {tier: web}
    url: true
    events:
      - http: GET users/{user_id}
      - http: ANY /users/sign-up/{proxy+}
      - http: {method: get, path: /}
      - httpApi: POST /webhook
      - httpApi: {method: '*', path: '/users/{id}'}
      - httpApi: '*'
  signed:
    handler: signed.main
    role: Own
    vpc: ~
    versionFunction: true
    url: {authorizer: aws_iam, invokeMode: RESPONSE_STREAM}
resources:
  Resources:
    Own:
      Type: AWS::IAM::Role
      Properties:
        AssumeRolePolicyDocument:
          Version: 2012-10-17
          Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: 'sts:AssumeRole'}]
