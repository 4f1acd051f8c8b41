// Package access knows the IAM actions that each command needs on AWS, and asks IAM which of them are missing.
package access

import "strings"

// Need is some actions that commands need for one purpose.
type Need struct {
	Commands, Actions []string
	Purpose           string
	// ByStack marks actions that CloudFormation takes, with the caller's rights or the deployment role's.
	ByStack bool

	// on returns the ARNs that are acted on, or none if the need does not arise. It is nil for what doctor finds out by trying.
	on func(Stage) []string
	// stopsDeploy reports whether the stage's next deploy would fail without the actions.
	stopsDeploy func(Stage) bool
}

// The names in [Need.Commands] that are more than a command's own.
const (
	DryRun = "deploy --dry-run"
	Job    = "run -- CMD"
	// Variables stands for any command whose configuration has a variable such as ${ssm:...}.
	Variables = "variables"
)

const (
	launching = "invoke, run, " + Job + ", mcp"
	inGuest   = "shell, exec, cp, " + Job + ", mcp"
	// byID are the commands that are given a MicroVM. They list all to complete the start of an id.
	byID = "shell, exec, cp, forward, suspend, resume, terminate"
)

// Needs is the one list of actions. A test compares the manual with it, and another the calls that commands make.
var Needs = []Need{
	caller("deploy, remove, info, prune, package, "+launching, "reading the stack", theStack, always, "cloudformation:DescribeStacks"),
	caller("deploy, remove, info, prune, package", "reading the stack", theStack, always, "cloudformation:ListStackResources"),
	caller("deploy, info, prune", "reading the deployed template", theStack, isDeployed, "cloudformation:GetTemplate"),
	caller("deploy, remove", "following the stack", theStack, always, "cloudformation:DescribeStackEvents"),
	caller("deploy", "creating the stack", theStack, createsDirectly, "cloudformation:CreateStack"),
	caller("deploy", "updating the stack", theStack, updatesDirectly, "cloudformation:UpdateStack"),
	caller("remove, deploy", "deleting the stack, or one whose creation failed", theStack, hasEmptyStack, "cloudformation:DeleteStack"),
	caller("deploy", "explaining a failed validation", theStack, never, "cloudformation:DescribeEvents"),
	caller("deploy, "+DryRun, "change sets", theStack, usesChangeSets, "cloudformation:CreateChangeSet DescribeChangeSet DeleteChangeSet"),
	caller("deploy", "change sets", only(usesChangeSets, theStack), always, "cloudformation:ListChangeSets ExecuteChangeSet"),
	caller("deploy", "provider.stackPolicy", only(hasStackPolicy, theStack), always, "cloudformation:SetStackPolicy"),
	caller("deploy, remove", "provider.iam.deploymentRole", deploymentRole, always, "iam:PassRole"),

	caller("deploy, remove, prune, package", "finding the shared bucket", only(sharesBucket, sharedParameter), always, "ssm:GetParameter"),
	caller("deploy", "creating the shared bucket", only(namesSharedBucket, sharedParameter), always, "ssm:PutParameter"),
	caller("deploy", "creating the shared bucket", only(createsSharedBucket, theBucket), always, "s3:CreateBucket PutBucketVersioning"),
	caller("deploy, remove, prune", "listing uploads", theBucket, always, "s3:ListBucket"),
	caller("deploy", "uploading", uploads, always, "s3:PutObject"),
	caller("deploy, remove, prune", "reading uploads", uploads, always, "s3:GetObject"),
	caller("deploy, remove, prune", "deleting old uploads", uploads, never, "s3:DeleteObject"),
	caller("deploy, remove, prune", "deleting old uploads", only(keepsVersions, theBucket), never, "s3:ListBucketVersions"),
	caller("deploy, remove, prune", "deleting old uploads", only(keepsVersions, uploads), never, "s3:DeleteObjectVersion"),
	caller("deploy", "uploading under sseKMSKeyId", bucketKey, always, "kms:GenerateDataKey"),
	caller("deploy, remove, prune", "reading uploads under sseKMSKeyId", bucketKey, always, "kms:Decrypt"),

	// doctor makes this call itself, so a real refusal is found there.
	caller("deploy, package", "finding the newest base image", only(needsBaseVersion, everything), never, "lambda:ListManagedMicrovmImageVersions"),
	caller("deploy, prune", "explaining a failed build, and pruning", images, never, "lambda:ListMicrovmImageVersions"),
	caller("deploy", "explaining a failed build", images, never, "lambda:ListMicrovmImageBuilds"),
	caller("logs, deploy", "reading logs, or a failed build's", logStreams, never, "logs:FilterLogEvents"),
	caller("prune", "deleting old versions", images, never, "lambda:GetMicrovmImage GetMicrovmImageVersion DeleteMicrovmImageVersion"),

	caller("ps, remove, prune, "+byID, "listing MicroVMs", everything, never, "lambda:ListMicrovms"),
	caller("remove, "+launching+", "+byID, "reading a MicroVM's state", images, never, "lambda:GetMicrovm"),
	caller(launching, "launching", images, never, "lambda:RunMicrovm"),
	caller(launching, "launching with the execution role", executionRoles, never, "iam:PassRole"),
	caller(launching, "launching, even with the default connectors", everything, never, "lambda:PassNetworkConnector"),
	caller(launching, "finding the image's log group", images, never, "lambda:GetMicrovmImage GetMicrovmImageVersion"),
	caller("invoke, forward", "reaching the app", images, never, "lambda:CreateMicrovmAuthToken"),
	caller(inGuest, "reaching the shell", images, never, "lambda:CreateMicrovmShellAuthToken"),
	caller("suspend", "suspending", images, never, "lambda:SuspendMicrovm"),
	caller("resume", "resuming", images, never, "lambda:ResumeMicrovm"),
	caller("terminate, remove, "+launching, "ending MicroVMs", images, never, "lambda:TerminateMicrovm"),

	caller(Variables, "looking up variables", nil, never, "ssm:GetParameter kms:Decrypt cloudformation:DescribeStacks s3:GetObject"),
	caller("doctor", "reading what a deploy reads", nil, never, "cloudformation:DescribeStacks ListStackResources GetTemplate ListChangeSets "+
		"ssm:GetParameter s3:ListBucket GetEncryptionConfiguration lambda:ListManagedMicrovmImageVersions"),
	caller("doctor", "checking permissions", nil, never, "iam:SimulatePrincipalPolicy GetRole"),

	// Those of images and connectors are from the handlers in their CloudFormation schemas.
	byStack("deploy", "creating images", everything, always, "lambda:CreateMicrovmImage PassNetworkConnector"),
	// A new image has no ARN yet, so its first tags are reported to be authorized on *, as its creation is.
	byStack("deploy", "tagging new images", everything, never, "lambda:TagResource"),
	byStack("deploy, remove", "following images", images, always, "lambda:GetMicrovmImage"),
	byStack("deploy", "tagging images", images, always, "lambda:TagResource ListTags"),
	byStack("deploy", "updating images", images, isDeployed, "lambda:UpdateMicrovmImage GetMicrovmImageVersion DeleteMicrovmImageVersion UntagResource"),
	byStack("remove", "deleting images", images, never, "lambda:DeleteMicrovmImage"),
	byStack("deploy", "giving images and connectors their roles", passedRoles, always, "iam:PassRole"),
	byStack("deploy", "creating roles", generatedRoles, always, "iam:CreateRole GetRole GetRolePolicy PutRolePolicy TagRole"),
	byStack("deploy", "updating roles' trust", lambdaRoles, hasOldTrust, "iam:UpdateAssumeRolePolicy"),
	byStack("deploy", "managedPolicies", rolesWithManagedPolicies, always, "iam:AttachRolePolicy"),
	byStack("remove", "managedPolicies", rolesWithManagedPolicies, never, "iam:DetachRolePolicy"),
	byStack("remove", "deleting roles", generatedRoles, never, "iam:DeleteRole DeleteRolePolicy"),
	byStack("deploy", "creating log groups", only(hasLogs, everything), always, "logs:DescribeLogGroups"),
	byStack("deploy", "creating log groups", logStreams, always, "logs:CreateLogGroup PutRetentionPolicy"),
	byStack("deploy", "tagging log groups", logGroups, always, "logs:TagResource"),
	byStack("remove", "deleting log groups", logStreams, never, "logs:DeleteLogGroup"),
	byStack("deploy", "creating metric filters", filteredLogs, always, "logs:PutMetricFilter DescribeMetricFilters"),
	byStack("remove", "deleting metric filters", filteredLogs, never, "logs:DeleteMetricFilter"),
	byStack("deploy", "creating alarms", alarms, always, "cloudwatch:PutMetricAlarm DescribeAlarms"),
	byStack("remove", "deleting alarms", alarms, never, "cloudwatch:DeleteAlarms"),
	byStack("deploy", "creating the dashboard", dashboard, always, "cloudwatch:PutDashboard GetDashboard"),
	byStack("remove", "deleting the dashboard", dashboard, never, "cloudwatch:DeleteDashboards"),
	byStack("deploy", "creating connectors", connectors, always, "lambda:CreateNetworkConnector GetNetworkConnector TagResource"),
	byStack("deploy", "creating connectors", only(hasVPC, everything), always, "ec2:DescribeSubnets DescribeSecurityGroups"),
	byStack("deploy", "the account's first connector", only(hasVPC, serviceLinkedRoles), never, "iam:CreateServiceLinkedRole"),
	byStack("deploy", "updating connectors", connectors, never, "lambda:UpdateNetworkConnector"),
	byStack("remove", "deleting connectors", connectors, never, "lambda:DeleteNetworkConnector"),
	byStack("deploy", "creating the stack's bucket", only(ownsBucket, theBucket), isNew, "s3:CreateBucket PutEncryptionConfiguration PutBucketTagging PutBucketPolicy"),
	byStack("remove", "deleting the stack's bucket", only(ownsBucket, theBucket), never, "s3:DeleteBucket DeleteBucketPolicy"),
}

// caller returns a need of the caller's own. An action with no service has that of the one before it.
func caller(commands, purpose string, on func(Stage) []string, stopsDeploy func(Stage) bool, actions string) Need {
	need := Need{Commands: strings.Split(commands, ", "), Purpose: purpose, on: on, stopsDeploy: stopsDeploy}
	var service string
	for action := range strings.FieldsSeq(actions) {
		if prefix, name, ok := strings.Cut(action, ":"); ok {
			service, action = prefix, name
		}
		need.Actions = append(need.Actions, service+":"+action)
	}
	return need
}

func byStack(commands, purpose string, on func(Stage) []string, stopsDeploy func(Stage) bool, actions string) Need {
	need := caller(commands, purpose, on, stopsDeploy, actions)
	need.ByStack = true
	return need
}
