package access

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// These ARNs have a * for each part that AWS will choose. A simulation takes it literally, so only a policy's own * matches it.

func (s Stage) arn(service, region, account, resource string) string {
	return strings.Join([]string{"arn", arn.Partition(s.Service.Region), service, region, account, resource}, ":")
}

func (s Stage) regional(service, resource string) string {
	return s.arn(service, s.Service.Region, s.Account, resource)
}

func only(when func(Stage) bool, on func(Stage) []string) func(Stage) []string {
	return func(s Stage) []string {
		if !when(s) {
			return nil
		}
		return on(s)
	}
}

// ofSandboxes collects what name gives for each sandbox, unless that is empty.
func (s Stage) ofSandboxes(name func(*config.Sandbox) string) (arns []string) {
	for i := range s.Service.Sandboxes {
		if named := name(&s.Service.Sandboxes[i]); named != "" && !slices.Contains(arns, named) {
			arns = append(arns, named)
		}
	}
	return arns
}

func everything(Stage) []string { return []string{"*"} }

func theStack(s Stage) []string {
	return []string{s.regional("cloudformation", "stack/"+s.Service.StackName+"/*")}
}

func sharedParameter(s Stage) []string {
	return []string{s.regional("ssm", "parameter"+bucket.SharedParameter)}
}

func theBucket(s Stage) []string { return []string{s.arn("s3", "", "", s.Bucket.Name)} }

func uploads(s Stage) []string {
	return []string{s.arn("s3", "", "", s.Bucket.Name+"/"+template.StagePrefix(s.Service)+"*")}
}

func bucketKey(s Stage) []string {
	switch key := s.Service.Deployment.Bucket.Encryption.KMSKeyID; {
	case key == "" || strings.Contains(key, "alias/aws/"):
		return nil
	case strings.HasPrefix(key, "alias/"):
		return []string{s.regional("kms", "key/*")}
	case strings.Contains(key, ":alias/"):
		return []string{strings.TrimSuffix(key, keyAlias(s)) + "key/*"}
	case strings.HasPrefix(key, "arn:"):
		return []string{key}
	default:
		return []string{s.regional("kms", "key/"+key)}
	}
}

// keyAlias returns the name of the alias by which the bucket's key is given, or "".
func keyAlias(s Stage) string {
	if _, name, ok := strings.Cut(s.Service.Deployment.Bucket.Encryption.KMSKeyID, "alias/"); ok {
		return "alias/" + name
	}
	return ""
}

func images(s Stage) []string {
	return s.ofSandboxes(func(sandbox *config.Sandbox) string { return s.regional("lambda", arn.KindImage+":"+sandbox.ImageName) })
}

// connectors are named by an id that AWS chooses.
func connectors(s Stage) []string {
	if !hasVPC(s) {
		return nil
	}
	return []string{s.regional("lambda", arn.KindConnector+":*")}
}

func (s Stage) logs(suffix string, wanted func(config.Observability) bool) []string {
	return s.ofSandboxes(func(sandbox *config.Sandbox) string {
		if !wanted(sandbox.Observability) {
			return ""
		}
		return s.regional("logs", "log-group:"+sandbox.Observability.Logs.LogGroup+suffix)
	})
}

func logGroups(s Stage) []string {
	return s.logs("", func(o config.Observability) bool { return o.Logs.Enabled })
}

// logStreams is how all but the actions on tags name a log group.
func logStreams(s Stage) []string {
	return s.logs(":*", func(o config.Observability) bool { return o.Logs.Enabled })
}

func filteredLogs(s Stage) []string {
	return s.logs(":*", func(o config.Observability) bool { return o.Metrics.Enabled })
}

func alarms(s Stage) []string {
	return s.ofSandboxes(func(sandbox *config.Sandbox) string {
		if sandbox.Observability.Alarms == nil {
			return ""
		}
		return s.regional("cloudwatch", "alarm:"+sandbox.ImageName+"-*")
	})
}

func dashboard(s Stage) []string {
	if !template.HasDashboard(s.Service) {
		return nil
	}
	return []string{s.arn("cloudwatch", "", s.Account, "dashboard/"+template.DashboardName(s.Service))}
}

func deploymentRole(s Stage) []string {
	if s.Service.Deployment.RoleARN == "" {
		return nil
	}
	return []string{s.Service.Deployment.RoleARN}
}

func serviceLinkedRoles(s Stage) []string {
	return []string{s.arn("iam", "", s.Account, "role/aws-service-role/*")}
}

// role is one of a sandbox's roles.
type role struct {
	config.Role
	logicalID               string
	isExecution, isOperator bool
}

// roles leaves out an existing role whose ARN only CloudFormation knows.
func (s Stage) roles(wanted func(role) bool) (arns []string) {
	for i := range s.Service.Sandboxes {
		sandbox := &s.Service.Sandboxes[i]
		all := []role{
			{Role: sandbox.IAM.BuildRole, logicalID: template.BuildRoleID(sandbox)},
			{Role: sandbox.IAM.ExecutionRole, logicalID: template.ExecutionRoleID(sandbox), isExecution: true},
		}
		if sandbox.VPC != nil {
			all = append(all, role{Role: sandbox.IAM.OperatorRole, logicalID: template.OperatorRoleID(sandbox), isOperator: true})
		}
		for _, r := range all {
			switch {
			case !wanted(r):
			case r.Existing == nil:
				arns = append(arns, s.arn("iam", "", s.Account, "role/"+generatedName(s.Service.StackName, r.logicalID)))
			case strings.HasPrefix(r.Existing.Text, "arn:") && !slices.Contains(arns, r.Existing.Text):
				arns = append(arns, r.Existing.Text)
			}
		}
	}
	return arns
}

// generatedName matches CloudFormation's name for a role: the stack's, the logical id and 12 random characters, cut to fit 64.
func generatedName(stack, logicalID string) string {
	const room, half = 50, 25
	if len(stack)+len(logicalID) <= room {
		return stack + "-" + logicalID + "-*"
	}
	return fmt.Sprintf("%.*s*", half, stack+"-")
}

func generatedRoles(s Stage) []string { return s.roles(func(r role) bool { return r.Existing == nil }) }
func executionRoles(s Stage) []string { return s.roles(func(r role) bool { return r.isExecution }) }
func passedRoles(s Stage) []string    { return s.roles(func(r role) bool { return !r.isExecution }) }

// lambdaRoles are the generated build and execution roles.
func lambdaRoles(s Stage) []string {
	return s.roles(func(r role) bool { return r.Existing == nil && !r.isOperator })
}

func rolesWithManagedPolicies(s Stage) []string {
	return s.roles(func(r role) bool { return len(r.ManagedPolicies.Items) > 0 || r.ManagedPolicies.Intrinsic != nil })
}
