package template

import (
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/config"
)

const connectorService = "network-connectors.lambda.amazonaws.com"

type roleProperties struct {
	RoleName, Path           string `json:",omitempty"`
	AssumeRolePolicyDocument policyDocument
	Policies                 []inlinePolicy `json:",omitempty"`
	ManagedPolicyArns        expression     `json:",omitempty"`
	PermissionsBoundary      expression     `json:",omitempty"`
	Tags                     []pair         `json:",omitempty"`
}

type inlinePolicy struct {
	PolicyName     string
	PolicyDocument policyDocument
}

type policyDocument struct {
	Version   string
	Statement []expression // each a [statement], or one that the user wrote
}

type statement struct {
	Effect    string
	Principal expression `json:",omitempty"`
	Action    expression
	Resource  expression `json:",omitempty"`
	Condition condition  `json:",omitempty"`
}

// condition holds values by operator and key.
type condition map[string]map[string]expression

type servicePrincipal struct {
	Service string
}

func newPolicy(statements ...expression) policyDocument {
	return policyDocument{Version: "2012-10-17", Statement: statements}
}

func allow(resource expression, actions ...string) statement {
	return statement{Effect: "Allow", Action: actions, Resource: resource}
}

func trust(service string, when condition) statement {
	return statement{Effect: "Allow", Principal: servicePrincipal{service}, Action: "sts:AssumeRole", Condition: when}
}

// trustLambda is for the build and execution roles. Lambda tags their sessions, and does not always name the source account.
//
// https://docs.aws.amazon.com/lambda/latest/dg/microvms-security.html
func trustLambda() statement {
	trusted := trust("lambda.amazonaws.com", condition{"StringEqualsIfExists": {"aws:SourceAccount": ref{"AWS::AccountId"}}})
	trusted.Action = []string{"sts:AssumeRole", "sts:TagSession"}
	return trusted
}

func s3ARN(path string) sub { return sub{"arn:${AWS::Partition}:s3:::" + path} }

// ownARN names a resource in the stack's own account and region.
func ownARN(service, resource string) sub {
	return sub{"arn:${AWS::Partition}:" + service + ":${AWS::Region}:${AWS::AccountId}:" + escapeSub(resource)}
}

// generatedRole is a role as it is before the user's additions.
type generatedRole struct {
	id, policyName string
	trust          statement
	statements     []expression
}

// addRole adds the role unless the user names an existing one, and returns its ARN.
func (s *stack) addRole(sandbox *config.Sandbox, settings config.Role, generated generatedRole) expression {
	if settings.Existing != nil {
		return valueOf(*settings.Existing)
	}
	role := roleProperties{
		AssumeRolePolicyDocument: newPolicy(generated.trust),
		ManagedPolicyArns:        listOf(settings.ManagedPolicies),
		Tags:                     pairsOf(sandbox.Tags),
	}
	if statements := append(generated.statements, expressions(settings.Statements)...); len(statements) > 0 {
		role.Policies = []inlinePolicy{{generated.policyName, newPolicy(statements...)}}
	}
	if settings.PermissionsBoundary != nil {
		role.PermissionsBoundary = valueOf(*settings.PermissionsBoundary)
	}
	s.addResource(generated.id, resource{Type: TypeRole, Properties: role})
	return arnOf(generated.id)
}

func (s *stack) addBuildRole(sandbox *config.Sandbox) expression {
	deployed := s3ARN(s.bucketName() + "/*")
	var readable expression = deployed
	key := s.service.Deployment.Bucket.Encryption.KMSKeyID
	if sandbox.InS3() {
		bucket, _, _ := strings.Cut(strings.TrimPrefix(sandbox.Artifact, "s3://"), "/")
		if other := s3ARN(escapeSub(bucket) + "/*"); other != deployed {
			readable, key = []sub{deployed, other}, "" // the key is not that bucket's
		}
	}
	return s.addRole(sandbox, sandbox.IAM.BuildRole, generatedRole{
		id: BuildRoleID(sandbox), policyName: "sandboxes-build-policy", trust: trustLambda(),
		statements: slices.Concat([]expression{allow(readable, "s3:GetObject")}, allowLogging(sandbox),
			allowPull(s.inputs.Images[sandbox.Name]), allowDecrypt(key)),
	})
}

func (s *stack) addExecutionRole(sandbox *config.Sandbox) expression {
	role := generatedRole{id: ExecutionRoleID(sandbox), policyName: "sandboxes-execution-policy", trust: trustLambda()}
	if sandbox.Observability.Logs.Enabled {
		role.statements = allowLogging(sandbox)
	}
	return s.addRole(sandbox, sandbox.IAM.ExecutionRole, role)
}

func allowLogging(sandbox *config.Sandbox) []expression {
	group := "log-group:" + sandbox.Observability.Logs.LogGroup
	return []expression{
		allow(ownARN("logs", group+":*"), "logs:CreateLogGroup", "logs:CreateLogStream"),
		allow(ownARN("logs", group+":log-stream:*"), "logs:PutLogEvents"),
	}
}

func (s *stack) addOperatorRole(sandbox *config.Sandbox) expression {
	interfaces := ownARN("ec2", "network-interface/*")
	tagging := allow(interfaces, "ec2:CreateTags")
	tagging.Condition = condition{"StringEquals": {"ec2:ManagedResourceOperator": connectorService}}
	usable := []expression{interfaces, ownARN("ec2", "subnet/*"), ownARN("ec2", "security-group/*")}
	for _, shared := range sandbox.VPC.SharedARNs {
		usable = append(usable, shared)
	}
	return s.addRole(sandbox, sandbox.IAM.OperatorRole, generatedRole{
		id: OperatorRoleID(sandbox), policyName: "sandboxes-network-connector-policy",
		// This service cannot assume a role that requires aws:SourceAccount.
		trust:      trust(connectorService, nil),
		statements: []expression{allow(usable, "ec2:CreateNetworkInterface"), tagging},
	})
}
