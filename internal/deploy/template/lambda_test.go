package template

import (
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

// idsWith returns the logical ids that have the text, sorted.
func idsWith(built *Template, text string) (ids []string) {
	for id := range built.root.Map(resourcesKey).All() {
		if strings.Contains(id, text) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func TestWebhookExample(t *testing.T) {
	built := build(t, extraConfig(t, "webhook"))
	const name, logs = "sandboxes-self-hosted-webhook-dev", "arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/lambda/"
	deployment, version := idsWith(built, "ApiGatewayDeployment")[0], idsWith(built, "LauncherLambdaVersion")[0]
	wantAt(t, built, map[string]string{
		"Resources.LauncherLambdaFunction": `{"Type": "AWS::Lambda::Function", "DependsOn": ["LauncherLogGroup"], "Properties": {
			"FunctionName": "` + name + `-launcher", "Handler": "launcher/launcher.handler", "Runtime": "nodejs24.x",
			"Architectures": ["arm64"], "MemorySize": 512, "Timeout": 29, "Role": {"Fn::GetAtt": ["IamRoleLambdaExecution", "Arn"]},
			"Code": {"S3Bucket": "example-deployment-bucket", "S3Key": "serverless/sandboxes-self-hosted-webhook/dev/functions/launcher-` + zeroHash + `.zip"},
			"Environment": {"Variables": {
				"MICROVM_IMAGE_IDENTIFIER": {"Ref": "WorkerImage"}, "MICROVM_EXECUTION_ROLE_ARN": {"Fn::GetAtt": ["WorkerExecutionRole", "Arn"]},
				"SIGNING_SECRET_ARN": {"Ref": "SigningSecret"}, "ENVIRONMENT_KEY_SECRET_ID": {"Ref": "EnvironmentKeySecret"}, "ANTHROPIC_ENVIRONMENT_ID": ""}}}}`,
		"Resources.LauncherLogGroup.Properties":                `{"LogGroupName": "/aws/lambda/` + name + `-launcher"}`,
		"Resources.IamRoleLambdaExecution.Properties.RoleName": `"` + name + `-us-east-1-lambdaRole"`,
		"Resources.IamRoleLambdaExecution.Properties.Policies": `[{"PolicyName": "` + name + `-lambda", "PolicyDocument": {"Version": "2012-10-17", "Statement": [
			{"Effect": "Allow", "Action": ["logs:CreateLogStream", "logs:CreateLogGroup", "logs:TagResource"], "Resource": [{"Fn::Sub": "` + logs + name + `*:*"}]},
			{"Effect": "Allow", "Action": ["logs:PutLogEvents"], "Resource": [{"Fn::Sub": "` + logs + name + `*:*:*"}]},
			{"Effect": "Allow", "Action": "lambda:RunMicrovm", "Resource": {"Ref": "WorkerImage"}},
			{"Effect": "Allow", "Action": "iam:PassRole", "Resource": {"Fn::GetAtt": ["WorkerExecutionRole", "Arn"]}},
			{"Effect": "Allow", "Action": "secretsmanager:GetSecretValue", "Resource": {"Ref": "SigningSecret"}}]}}]`,
		"Resources.ApiGatewayRestApi.Properties":                            `{"Name": "dev-sandboxes-self-hosted-webhook", "EndpointConfiguration": {"Types": ["EDGE"]}}`,
		"Resources.ApiGatewayMethodWebhookPost.Properties.ResourceId":       `{"Ref": "ApiGatewayResourceWebhook"}`,
		"Resources.ApiGatewayMethodWebhookPost.Properties.Integration.Type": `"AWS_PROXY"`,
		"Resources.LauncherLambdaPermissionApiGateway.Properties.Principal": `"apigateway.amazonaws.com"`,
		"Resources.WorkerImage.Properties.EnvironmentVariables":             `[]`,
		"Resources." + deployment + ".DependsOn":                            `["ApiGatewayMethodWebhookPost"]`,
		"Resources." + version + ".DeletionPolicy":                          `"Retain"`,
		"Outputs.LauncherLambdaFunctionQualifiedArn.Value":                  `{"Ref": "` + version + `"}`,
		"Outputs.ServiceEndpoint.Export.Name":                               `"sls-` + name + `-ServiceEndpoint"`,
	})
}

func TestEveryFunctionKey(t *testing.T) {
	built := build(t, extraConfig(t, "every-function-key"))
	equal(t, idsWith(built, "ApiGatewayMethod"), []string{"ApiGatewayMethodGet", "ApiGatewayMethodUsersSignDashupProxyVarAny", "ApiGatewayMethodUsersUseridVarGet"})
	equal(t, idsWith(built, "HttpApi"), []string{
		"GetDashuserLambdaPermissionHttpApi", "HttpApi", "HttpApiIntegrationGetDashuser",
		"HttpApiRouteAnyUsersIdVar", "HttpApiRouteDefault", "HttpApiRoutePostWebhook", "HttpApiStage",
	})
	equal(t, idsWith(built, "FnUrl"), []string{"GetDashuserLambdaPermissionFnUrl", "GetDashuserLambdaPermissionFnUrlInvokeFunction"})
	equal(t, len(idsWith(built, "LambdaVersion")), 1)
	const user, signed = "Resources.GetDashuserLambdaFunction.Properties.", "Resources.SignedLambdaFunction.Properties."
	wantAt(t, built, map[string]string{
		user + "Code.S3Bucket":                `{"Ref": "ServerlessDeploymentBucket"}`,
		user + "Environment.Variables":        `{"SHARED": "own", "COUNT": "4"}`,
		user + "Tags":                         `[{"Key": "team", "Value": "blue"}, {"Key": "tier", "Value": "web"}]`,
		user + "ReservedConcurrentExecutions": `0`,
		user + "VpcConfig.SubnetIds":          `["subnet-0123456789abcdef0"]`,
		signed + "VpcConfig":                  `null`,
		signed + "Role":                       `{"Fn::GetAtt": ["Own", "Arn"]}`,

		"Resources.SignedLambdaFunctionUrl.Properties.AuthType":           `"AWS_IAM"`,
		"Resources.GetDashuserLambdaFunctionUrl.Properties.AuthType":      `"NONE"`,
		"Resources.SignedLogGroup.Properties.RetentionInDays":             `7`,
		"Resources.HttpApiRouteDefault.Properties.RouteKey":               `"$default"`,
		"Resources.HttpApiRouteAnyUsersIdVar.Properties.RouteKey":         `"ANY /users/{id}"`,
		"Resources.ApiGatewayResourceUsersUseridVar.Properties.ParentId":  `{"Ref": "ApiGatewayResourceUsers"}`,
		"Resources.IamRoleLambdaExecution.Properties.PermissionsBoundary": `"arn:aws:iam::111122223333:policy/boundary"`,
	})
	if role := string(built.JSON(true)); !strings.Contains(role, "/aws/lambda/users:*:*") {
		t.Error("the role cannot write to the log group of a function with a name of its own")
	}
}

func TestVersionAndDeploymentChangeOnlyWhenTheyMust(t *testing.T) {
	const base = header + "functions:\n  f:\n    handler: a.b\n    events:\n      - http: GET a\n"
	ids := func(yaml, hash string) [2]string {
		service := load(t, yaml)
		inputs := standIns(service)
		inputs.FunctionZips["f"] = FunctionZip{"f", hash}
		built, err := Build(service, inputs)
		testkit.Check(t, err)
		return [2]string{idsWith(built, "LambdaVersion")[0], idsWith(built, "ApiGatewayDeployment")[0]}
	}
	first := ids(base, zeroHash)
	changes := func(now [2]string) [2]bool { return [2]bool{now[0] != first[0], now[1] != first[1]} }
	equal(t, changes(ids(base, strings.Repeat("1", 64))), [2]bool{true, false})
	for addition, want := range map[string][2]bool{
		"    tags: {a: b}\n    reservedConcurrency: 1": {false, false},
		"    timeout: 7":      {true, false},
		"    name: other":     {true, true},
		"      - http: GET b": {false, true},
		"resources: {extensions: {FLambdaFunction: {Properties: {Timeout: 7}}}}":                 {true, false},
		"resources: {Resources: {ApiGatewayMethodAGet: {Properties: {ApiKeyRequired: true}}}}":   {false, true},
		"resources: {Resources: {Denied: {Type: AWS::ApiGateway::GatewayResponse}}}":             {false, true},
		"resources: {Resources: {Jobs: {Type: AWS::SQS::Queue, Properties: {QueueName: jobs}}}}": {false, false},
	} {
		if got := changes(ids(base+addition, zeroHash)); got != want {
			t.Errorf("%s: the version and the deployment change: %v, want %v", addition, got, want)
		}
	}

	built := build(t, base+"resources: {Resources: {Jobs: {Type: AWS::SQS::Queue, DependsOn: 'ApiGatewayDeployment${sls:instanceId}'}}}")
	wantAt(t, built, map[string]string{"Resources.Jobs.DependsOn": `"` + idsWith(built, "ApiGatewayDeployment")[0] + `"`})
}
