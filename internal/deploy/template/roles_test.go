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
