package template

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/config"
)

// Logical ids and output keys of which a stack has at most one.
const (
	BucketID       = "ServerlessDeploymentBucket"
	BucketPolicyID = "ServerlessDeploymentBucketPolicy"
	DashboardID    = "SandboxesDashboard"
	BucketOutput   = "ServerlessDeploymentBucketName"
)

// The types of resource that are generated.
const (
	TypeImage        = "AWS::Lambda::MicrovmImage"
	TypeConnector    = "AWS::Lambda::NetworkConnector"
	TypeRole         = "AWS::IAM::Role"
	TypeLogGroup     = "AWS::Logs::LogGroup"
	TypeMetricFilter = "AWS::Logs::MetricFilter"
	TypeAlarm        = "AWS::CloudWatch::Alarm"
	TypeDashboard    = "AWS::CloudWatch::Dashboard"
	TypeBucket       = "AWS::S3::Bucket"
	TypeBucketPolicy = "AWS::S3::BucketPolicy"
)

// SandboxTypes returns the types of resource that are generated for sandboxes.
// The deployment bucket's are not among them: any other bucket is the user's.
func SandboxTypes() []string {
	return []string{TypeImage, TypeConnector, TypeRole, TypeLogGroup, TypeMetricFilter, TypeAlarm, TypeDashboard}
}

const (
	maxNameLength = 255 // of logical ids and exports
	hashDigits    = 7
)

// fitName returns name+suffix. If that is too long, a hash replaces the end of name.
func fitName(name, suffix string) string {
	if len(name)+len(suffix) <= maxNameLength {
		return name + suffix
	}
	sum := sha256.Sum256([]byte(name))
	return name[:maxNameLength-hashDigits-len(suffix)] + hex.EncodeToString(sum[:])[:hashDigits] + suffix
}

// ImageID returns the logical id of a sandbox's image.
func ImageID(s *config.Sandbox) string { return fitName(s.LogicalID, "Image") }

// BuildRoleID returns the logical id of a sandbox's build role, if that is generated.
func BuildRoleID(s *config.Sandbox) string { return fitName(s.LogicalID, "ImageBuildRole") }

// OperatorRoleID returns the logical id of the role of a sandbox's connector, if that is generated.
func OperatorRoleID(s *config.Sandbox) string { return fitName(s.LogicalID, "ConnectorOperatorRole") }

// ExecutionRoleID returns the logical id of a sandbox's execution role, if that is generated.
func ExecutionRoleID(s *config.Sandbox) string { return fitName(s.LogicalID, "ExecutionRole") }

// ImageOutput returns the key of the output that holds the image's ARN.
func ImageOutput(s *config.Sandbox) string { return fitName(s.LogicalID, "ImageIdentifier") }

// ExecutionRoleOutput returns the key of the output that holds the execution role's ARN.
func ExecutionRoleOutput(s *config.Sandbox) string { return fitName(s.LogicalID, "ExecutionRoleArn") }

// ConnectorOutput returns the key of the output that holds the connector's ARN.
// Only a sandbox with a VPC has it.
func ConnectorOutput(s *config.Sandbox) string { return fitName(s.LogicalID, "ConnectorArn") }

// StagePrefix returns what the S3 keys of one stage begin with. It ends in a
// slash, so that "dev" does not match "dev2".
func StagePrefix(service *config.Service) string {
	return service.Deployment.Prefix + "/" + service.Name + "/" + service.Stage + "/"
}

// ArtifactPrefix returns what the S3 keys of a stage's zips begin with. It ends in a slash.
func ArtifactPrefix(service *config.Service) string { return StagePrefix(service) + "sandboxes/" }

// ArtifactKey returns the S3 key of the zip whose SHA-256, in hex, is hash. It
// holds the sandbox's name as written, so it is not safe as a file's name.
func ArtifactKey(service *config.Service, sandbox *config.Sandbox, hash string) string {
	return ArtifactPrefix(service) + sandbox.Name + "-" + hash + ".zip"
}

// HasDashboard reports whether the template has a dashboard.
func HasDashboard(service *config.Service) bool {
	return slices.ContainsFunc(service.Sandboxes, func(s config.Sandbox) bool { return s.Observability.Dashboard.Enabled })
}

// DashboardName returns the name of the service's dashboard.
func DashboardName(service *config.Service) string {
	return fitName(service.Name+"-"+service.Stage, "-sandboxes")
}

// DashboardURL returns the dashboard's address in the AWS console.
func DashboardURL(service *config.Service) string {
	console := "console.aws.amazon.com"
	switch arn.Partition(service.Region) {
	case "aws-cn":
		console = "console.amazonaws.cn"
	case "aws-us-gov":
		console = "console.amazonaws-us-gov.com"
	}
	return "https://" + service.Region + "." + console + "/cloudwatch/home?region=" + service.Region + "#dashboards/dashboard/" + DashboardName(service)
}
