service: demo
provider:
  name: aws
  environment:
    OWN_IMAGE: !Ref OneImage
    BY_RESOURCE: !Sub ${Pointer.Value}
    ROLE: !GetAtt OneExecutionRole.Arn
    SHADOWED: !Sub ['${OneImage} ${!OneImage}', { OneImage: text }]
sandboxes:
  one: { artifact: ./app, inheritEnvironment: true }
  two: { artifact: ./app, inheritEnvironment: true }
resources:
  Resources:
    Pointer:
      Type: AWS::SSM::Parameter
      DependsOn: TwoImage
      Properties: { Type: String, Value: text }
