package account

import (
	"context"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/iam"
)

// PrincipalOf turns a session of a role into that role, though without its path.
func PrincipalOf(callerARN string) string {
	parsed, _ := arn.Parse(callerARN)
	session, isRole := strings.CutPrefix(parsed.Resource, "assumed-role/")
	if !isRole {
		return callerARN
	}
	parsed.Service, parsed.Resource = "iam", "role/"+path.Dir(session)
	return parsed.String()
}

// WithPath completes a role's ARN from [PrincipalOf], as a trust policy or a simulation needs it.
func WithPath(ctx context.Context, client *iam.Client, principal string) string {
	prefix, name, isRole := strings.Cut(principal, ":role/")
	if !isRole {
		return principal
	}
	if found, err := client.GetRole(ctx, &iam.GetRoleInput{RoleName: &name}); err == nil && found.Role != nil {
		return aws.ToString(found.Role.Arn)
	}
	if strings.HasPrefix(name, "AWSReservedSSO_") {
		return prefix + ":role/aws-reserved/sso.amazonaws.com/" + name
	}
	return principal
}
