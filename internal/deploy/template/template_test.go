package template

import (
	"bytes"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/testkit"
)

const oneSandbox = header + "sandboxes: {app: {artifact: ./app, environment: {A: a, B: b}}}\n"

func extraConfig(t *testing.T, name string) string {
	t.Helper()
	return readFile(t, "testdata/extra/"+name+".yml")
}

func TestBucketInStack(t *testing.T) {
	built := build(t, extraConfig(t, "own-bucket"))
	wantAt(t, built, map[string]string{
		"Resources.AppImage.Properties.CodeArtifact.Uri": `{"Fn::Sub": "s3://${ServerlessDeploymentBucket}/team/builds/demo/dev/sandboxes/app-` + zeroHash + `.zip"}`,
		"Outputs.ServerlessDeploymentBucketName": `{
			"Value": {"Ref": "ServerlessDeploymentBucket"}, "Export": {"Name": "sls-demo-dev-ServerlessDeploymentBucketName"}}`,
		"Resources.ServerlessDeploymentBucket.Properties": `{
			"BucketEncryption": {"ServerSideEncryptionConfiguration": [{"ServerSideEncryptionByDefault": {"SSEAlgorithm": "AES256"}}]},
			"VersioningConfiguration": {"Status": "Enabled"},
			"PublicAccessBlockConfiguration": {"BlockPublicAcls": true, "BlockPublicPolicy": true, "IgnorePublicAcls": true, "RestrictPublicBuckets": true},
			"Tags": [{"Key": "team", "Value": "data"}]}`,
		"Resources.ServerlessDeploymentBucketPolicy.Properties.PolicyDocument.Statement": `[{
			"Effect": "Deny", "Principal": "*", "Action": "s3:*", "Condition": {"Bool": {"aws:SecureTransport": false}},
			"Resource": [
				{"Fn::Sub": "arn:${AWS::Partition}:s3:::${ServerlessDeploymentBucket}/*"},
				{"Fn::Sub": "arn:${AWS::Partition}:s3:::${ServerlessDeploymentBucket}"}]}]`,
	})
	const grant = `"Action":["s3:GetObject"],"Resource":{"Fn::Sub":"arn:${AWS::Partition}:s3:::${ServerlessDeploymentBucket}/*"}`
	if !bytes.Contains(built.JSON(true), []byte(grant)) {
		t.Error("the build role cannot read the bucket")
	}
}

func TestBucketOnly(t *testing.T) {
	built, err := BuildBucketOnly(load(t, "service: demo\nprovider: {name: aws, deploymentBucket: {skipPolicySetup: true}}\nsandboxes: {app: {artifact: ./app}}"))
	testkit.Check(t, err)
	equal(t, built.root.Map(resourcesKey).Len(), 1)
	wantAt(t, built, map[string]string{
		"Resources.ServerlessDeploymentBucket.Type":    `"AWS::S3::Bucket"`,
		"Outputs.ServerlessDeploymentBucketName.Value": `{"Ref": "ServerlessDeploymentBucket"}`,
	})
}

func TestFunctionsAndOurOwnSettings(t *testing.T) {
	wantAt(t, build(t, extraConfig(t, "functions-in-settings")), map[string]string{
		"Resources.AppImage.Properties.CpuConfigurations":    `[{"Architecture": "X86_64"}]`,
		"Resources.AppImage.Properties.BaseImageVersion":     `"3"`,
		"Resources.BoundedImage.Properties.BaseImageVersion": `"1"`,
		"Resources.AppImage.Properties.Description":          `{"Fn::Sub": "in ${AWS::Region}"}`,
		"Resources.AppImage.Properties.EnvironmentVariables": `[{"Key": "QUEUE", "Value": {"Ref": "Queue"}}]`,
		"Resources.AppLogGroup.Properties.Tags":              `[{"Key": "queue", "Value": {"Fn::GetAtt": ["Queue", "QueueName"]}}]`,

		"Resources.AppConnector.Properties.Configuration.VpcEgressConfiguration.SubnetIds": `{"Fn::Split": [",", {"Fn::ImportValue": "subnets"}]}`,
		"Resources.AppConnector.Properties.OperatorRole":                                   `"arn:aws:iam::111122223333:role/operator"`,
		"Resources.AppConnectorOperatorRole":                                               `null`,
		"Resources.BoundedConnectorOperatorRole.Properties.PermissionsBoundary":            `"arn:aws:iam::111122223333:policy/limit"`,

		"Resources.AppSlowDashcallsAlarm.Properties.Threshold":    `0.5`,
		"Resources.AppSlowDashcallsAlarm.Properties.AlarmActions": `null`,
		"Outputs.ServerlessDeploymentBucketName.Value":            `"example-deployment-bucket"`,
	})
}

func TestUsersTextStaysText(t *testing.T) {
	yaml := extraConfig(t, "odd-name")
	heading := func(body any) any {
		return at(at(parse(t, body.(string)), "widgets").([]any)[0], "properties.markdown")
	}
	const body = "Resources.SandboxesDashboard.Properties.DashboardBody"

	root := parse(t, string(build(t, yaml).JSON(true)))
	equal(t, at(root, "Resources.ABImage.Properties.CodeArtifact.Uri.Fn::Sub"),
		`s3://${ServerlessDeploymentBucket}/serverless/demo/dev/sandboxes/a${!B}"*-`+zeroHash+".zip")
	equal(t, heading(at(root, body+".Fn::Sub")), `## a${!B}"\*`)

	withoutAlarms := parse(t, string(build(t, strings.Replace(yaml, "alarms: {}", "", 1)).JSON(true)))
	equal(t, heading(at(withoutAlarms, body)), `## a${B}"\*`)
}

func TestLongIDsAreCut(t *testing.T) {
	service := load(t, header+"sandboxes:\n  "+strings.Repeat("a", 251)+": {artifact: ./app}")
	built, err := Build(service, standIns(service))
	testkit.Check(t, err)
	// The digits are those of the SHA-256 of "A" and 250 times "a".
	cut := func(suffix string) string { return "A" + strings.Repeat("a", 247-len(suffix)) + "64af0ff" + suffix }
	equal(t, ImageID(&service.Sandboxes[0]), cut("Image"))
	wantAt(t, built, map[string]string{
		"Resources." + cut("ErrorsMetricFilter") + ".Properties.LogGroupName": `{"Ref": "` + cut("LogGroup") + `"}`,
		"Outputs." + cut("ImageIdentifier") + ".Value":                        `{"Ref": "` + cut("Image") + `"}`,
	})
}

func TestResourcesEditWhatIsGenerated(t *testing.T) {
	service := load(t, oneSandbox+`resources:
  - Description: mine
    Outputs:
    Resources:
      SandboxesDashboard: null
      Queue: {Type: AWS::SQS::Queue, DependsOn: AppLogGroup, Properties: {Tags: [null, {Key: a, Value: null}]}}
      AppImage:
        Properties:
          BuildRoleArn: !ImportValue builder
          EnvironmentVariables: [{}, {Value: 007}, {Key: C, Value: 2012-10-17}]
  - Resources:
      Queue: {Properties: {DelaySeconds: 1.0}}
    extensions:
      Queue: {DependsOn: [AppLogGroup, AppImage], Metadata: {a: b}, DeletionPolicy: Retain}
      AppImage: {Properties: {Logging: {Disabled: true}}}
`)
	built, err := Build(service, standIns(service))
	testkit.Check(t, err)
	wantAt(t, built, map[string]string{
		"Description":                      `"mine"`,
		"Outputs.AppImageIdentifier.Value": `{"Ref": "AppImage"}`,
		"Resources.Queue": `{"Type": "AWS::SQS::Queue", "DependsOn": ["AppLogGroup", "AppImage"], "Metadata": {"a": "b"},
			"DeletionPolicy": "Retain", "Properties": {"Tags": [{"Key": "a"}], "DelaySeconds": 1}}`,
		"Resources.AppImage.Properties.BuildRoleArn": `{"Fn::ImportValue": "builder"}`,
		"Resources.AppImage.Properties.Logging":      `{"Disabled": true}`,
		"Resources.AppImage.Properties.EnvironmentVariables": `[
			{"Key": "A", "Value": "a"}, {"Key": "B", "Value": "007"}, {"Key": "C", "Value": "2012-10-17"}]`,
	})
	if bytes.Contains(built.JSON(true), []byte(DashboardID)) {
		t.Error("a resource that was set to null is still there")
	}

	again, err := Build(service, standIns(service))
	testkit.Check(t, err)
	equal(t, string(again.JSON(false)), string(built.JSON(false)))
}

func TestInheritedValuesOnCyclesAreLeftOut(t *testing.T) {
	built := build(t, extraConfig(t, "inherited-cycles"))
	const rest = `[{"Key": "ROLE", "Value": {"Fn::GetAtt": ["OneExecutionRole", "Arn"]}},
		{"Key": "SHADOWED", "Value": {"Fn::Sub": ["${OneImage} ${!OneImage}", {"OneImage": "text"}]}}]`
	wantAt(t, built, map[string]string{
		"Resources.OneImage.Properties.EnvironmentVariables": rest,
		"Resources.TwoImage.Properties.EnvironmentVariables": rest,
	})
	const because = " from provider.environment, since its image would then depend on itself "
	equal(t, built.Notices, []string{
		"sandbox one does not inherit OWN_IMAGE" + because + "(OneImage → OneImage)",
		"sandbox one does not inherit BY_RESOURCE" + because + "(OneImage → Pointer → TwoImage → OneImage)",
		"sandbox two does not inherit OWN_IMAGE" + because + "(TwoImage → OneImage → Pointer → TwoImage)",
		"sandbox two does not inherit BY_RESOURCE" + because + "(TwoImage → Pointer → TwoImage)",
	})
}

func TestAnotherSandboxsImageIsInherited(t *testing.T) {
	built := build(t, `service: demo
provider: {name: aws, environment: {IMAGE: !Ref OneImage}}
sandboxes:
  one: {artifact: ./app, inheritEnvironment: true, environment: {OTHER: x}}
  two: {artifact: ./app, inheritEnvironment: true}`)
	wantAt(t, built, map[string]string{
		"Resources.OneImage.Properties.EnvironmentVariables": `[{"Key": "OTHER", "Value": "x"}]`,
		"Resources.TwoImage.Properties.EnvironmentVariables": `[{"Key": "IMAGE", "Value": {"Ref": "OneImage"}}]`,
	})
}

func TestMistakes(t *testing.T) {
	for want, tc := range map[string]struct {
		yaml string
		edit func(*Inputs)
	}{
		"sandboxes.app.environment.SELF: makes the image depend on itself (AppImage → AppImage)": {
			yaml: header + "sandboxes: {app: {artifact: ./app, environment: {SELF: !GetAtt AppImage.Name}}}",
		},
		"resources.extensions.AppRole: the template has no resource": {yaml: oneSandbox + "resources: {extensions: {AppRole: {}}}"},
		"resources.Resources.AppLogs: has no Type":                   {yaml: oneSandbox + "resources: {Resources: {AppLogs: {DeletionPolicy: Retain}}}"},
		"there is nothing to deploy":                                 {yaml: header},
		"the deployment bucket is not known":                         {oneSandbox, func(in *Inputs) { in.Bucket = "" }},
		"the base image's version is not known":                      {oneSandbox, func(in *Inputs) { in.BaseImageVersion = "" }},
		"the sandbox app has not been zipped":                        {oneSandbox, func(in *Inputs) { in.ArtifactHashes = nil }},
	} {
		service := load(t, tc.yaml)
		inputs := standIns(service)
		if tc.edit != nil {
			tc.edit(&inputs)
		}
		if _, err := Build(service, inputs); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("Build returned %v, want %q", err, want)
		}
	}
}

func TestUndeclaredReferences(t *testing.T) {
	topic := func(name string) string {
		return "Resources: {T: {Type: AWS::SNS::Topic, Properties: {TopicName: " + name + "}}}"
	}
	for resources, want := range map[string]string{
		topic("!Ref Gone"):                              `Resources.T.Properties.TopicName has a Ref to "Gone"`,
		topic("!Join ['', [a, !GetAtt Gone.Arn]]"):      `TopicName.Fn::Join.1.1 has a Fn::GetAtt to "Gone"`,
		"Outputs: {O: {Value: {Fn::GetAtt: Gone.Arn}}}": `Outputs.O.Value has a Fn::GetAtt to "Gone"`,
		"Resources: {AppImage: null}":                   `has a Ref to "AppImage"`,

		topic("!GetAtt AppImage.Name"):                                                           "",
		topic("!Ref AWS::StackName"):                                                             "",
		topic("!Ref P") + ", Parameters: {P: {Type: String}}":                                    "",
		topic("{Ref: Gone, Other: data}"):                                                        "",
		topic("!If [Never, !Ref Gone, a]"):                                                       "",
		topic("!Ref Made") + ", Transform: Macro":                                                "",
		"Outputs: {O: {Condition: Never, Value: !Ref Gone}}":                                     "",
		"Outputs: {O: {Value: !Ref MBucket}}, Resources: {M: {Type: 'A::B::C::MODULE'}}":         "",
		"Outputs: {O: {Value: !Ref Made}}, Resources: {'Fn::Transform': {Name: 'AWS::Include'}}": "",
	} {
		service := load(t, oneSandbox+"resources: {"+resources+"}")
		if _, err := Build(service, standIns(service)); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", resources, err, want)
		}
	}
}

func TestNames(t *testing.T) {
	service := &config.Service{Name: "demo", Stage: "dev", Region: "eu-west-1", Deployment: config.Deployment{Prefix: "builds"}}
	equal(t, StagePrefix(service), "builds/demo/dev/")
	equal(t, DashboardURL(service), "https://eu-west-1.console.aws.amazon.com/cloudwatch/home?region=eu-west-1#dashboards/dashboard/demo-dev-sandboxes")
	service.Region = "cn-north-1"
	equal(t, strings.HasPrefix(DashboardURL(service), "https://cn-north-1.console.amazonaws.cn/"), true)
}
