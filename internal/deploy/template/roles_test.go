package template

import (
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
)

func statementsOf(t *testing.T, built *Template, role string) []any {
	t.Helper()
	policies := at(parse(t, string(built.JSON(false))), "Resources."+role+".Properties.Policies").([]any)
	return at(policies[0], "PolicyDocument.Statement").([]any)
}

// buildGrants returns the build role's statements beyond the three that it always has.
func buildGrants(t *testing.T, yaml string, images ...string) any {
	t.Helper()
	service := load(t, yaml)
	inputs := standIns(service)
	inputs.Images = map[string][]string{"app": images}
	return statementsOf(t, testkit.Must(Build(service, inputs))(t), "AppImageBuildRole")[3:]
}

func TestTheBuildRoleMayPullFromECR(t *testing.T) {
	const registry = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
	grants := func(resource string) any {
		return parse(t, `[{"Effect": "Allow", "Action": ["ecr:GetAuthorizationToken"], "Resource": "*"},
			{"Effect": "Allow", "Action": ["ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"], "Resource": `+resource+`}]`)
	}
	const app = `{"Fn::Sub": "arn:${AWS::Partition}:ecr:eu-west-1:123456789012:repository/team/app"}`
	equal(t, buildGrants(t, oneSandbox, "public.ecr.aws/team/app:1", registry+".example.com/app", registry+"/*", registry+"/a${B}"), []any{})
	equal(t, buildGrants(t, oneSandbox, registry+"/team/app:1@sha256:"+zeroHash, registry+"/team/app"), grants(app))
	equal(t, buildGrants(t, oneSandbox, registry+"/team/app:1", "debian", "210987654321.dkr-ecr.us-east-2.on.aws/tools"),
		grants(`[`+app+`, {"Fn::Sub": "arn:${AWS::Partition}:ecr:us-east-2:210987654321:repository/tools"}]`))
}

func TestTheBuildRoleMayDecryptItsZip(t *testing.T) {
	const (
		theirs  = "arn:aws:kms:us-east-1:210987654321:"
		ours    = "arn:${AWS::Partition}:kms:${AWS::Region}:${AWS::AccountId}:"
		byAlias = `, "Condition": {"ForAnyValue:StringEquals": {"kms:ResourceAliases": "alias/zips"}}`
	)
	grants := func(key, artifact string) any {
		return buildGrants(t, "service: demo\nprovider: {name: aws, deploymentBucket: {name: ours, serverSideEncryption: 'aws:kms', sseKMSKeyId: '"+key+"'}}\n"+
			"sandboxes: {app: {artifact: '"+artifact+"'}}")
	}
	for key, resource := range map[string]string{
		theirs + "key/1234":   `"` + theirs + `key/1234"`,
		"1234":                `{"Fn::Sub": "` + ours + `key/1234"}`,
		theirs + "alias/zips": `"` + theirs + `key/*"` + byAlias,
		"alias/zips":          `{"Fn::Sub": "` + ours + `key/*"}` + byAlias,
	} {
		want := parse(t, `[{"Effect": "Allow", "Action": ["kms:Decrypt", "kms:DescribeKey"], "Resource": `+resource+`}]`)
		equal(t, grants(key, "app"), want)
		equal(t, grants(key, "s3://ours/app.zip"), want)
		equal(t, grants(key, "s3://another/app.zip"), []any{})
	}
	equal(t, grants("alias/aws/s3", "app"), []any{})
	equal(t, grants("", "app"), []any{})
}

func TestASharedSubnetKeepsItsOwnersARN(t *testing.T) {
	const subnet, group = "arn:aws:ec2:us-east-1:210987654321:subnet/subnet-2", "arn:aws:ec2:us-east-1:210987654321:security-group/sg-1"
	built := build(t, header+"sandboxes: {app: {artifact: app, vpc: {subnetIds: [subnet-1, '"+subnet+"'], securityGroupIds: '"+group+"'}}}")
	const egress = "Resources.AppConnector.Properties.Configuration.VpcEgressConfiguration."
	wantAt(t, built, map[string]string{egress + "SubnetIds": `["subnet-1", "subnet-2"]`, egress + "SecurityGroupIds": `["sg-1"]`})
	equal(t, at(statementsOf(t, built, "AppConnectorOperatorRole")[0], "Resource").([]any)[3:], []any{subnet, group})
}

func TestWhomEachRoleTrusts(t *testing.T) {
	const (
		path   = ".Properties.AssumeRolePolicyDocument.Statement"
		lambda = `[{"Effect": "Allow", "Principal": {"Service": "lambda.amazonaws.com"}, "Action": ["sts:AssumeRole", "sts:TagSession"],
			"Condition": {"StringEqualsIfExists": {"aws:SourceAccount": {"Ref": "AWS::AccountId"}}}}]`
	)
	wantAt(t, build(t, header+"sandboxes: {app: {artifact: app, vpc: {subnetIds: subnet-1, securityGroupIds: sg-1}}}"), map[string]string{
		"Resources.AppImageBuildRole" + path: lambda,
		"Resources.AppExecutionRole" + path:  lambda,
		"Resources.AppConnectorOperatorRole" + path: `[{"Effect": "Allow",
			"Principal": {"Service": "network-connectors.lambda.amazonaws.com"}, "Action": "sts:AssumeRole"}]`,
	})
}
