package template

import (
	"strings"
	"testing"
)

func TestTheBuildRoleMayPullAnImageFromECR(t *testing.T) {
	statementsFor := func(image string) []any {
		built := build(t, header+"sandboxes: {app: {image: '"+image+"'}}")
		policies := at(parse(t, string(built.JSON(false))), "Resources.AppImageBuildRole.Properties.Policies").([]any)
		return at(policies[0], "PolicyDocument.Statement").([]any)
	}
	public := statementsFor("public.ecr.aws/team/app:1")
	private := statementsFor("123456789012.dkr.ecr.eu-west-1.amazonaws.com/team/app:1@sha256:" + strings.Repeat("a", 64))
	equal(t, private[len(public):], parse(t, `[
		{"Effect": "Allow", "Action": ["ecr:GetAuthorizationToken"], "Resource": "*"},
		{"Effect": "Allow", "Action": ["ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"],
			"Resource": {"Fn::Sub": "arn:${AWS::Partition}:ecr:eu-west-1:123456789012:repository/team/app"}}]`))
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
