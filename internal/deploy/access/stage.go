package access

import (
	"slices"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/stack"
	"github.com/sandpit/sandpit/internal/deploy/template"
)

// Stage is a stage of a service as it is in an account. It decides which needs arise, and on what.
type Stage struct {
	Service *config.Service
	Account string
	Stack   *stack.Stack // nil if there is none
	Bucket  bucket.Choice
	// OldTrust says that a deploy would update the trust policies of the build and execution roles.
	OldTrust bool
}

const anyName = "*"

// AnyService stands for a service with default settings whose names are not known.
func AnyService(region string) *config.Service {
	return &config.Service{
		Name: anyName, Stage: "*", StackName: "*", Region: region, Deployment: config.Deployment{Prefix: "serverless"},
		Sandboxes: []config.Sandbox{{Image: "*", ImageName: "*", LogicalID: "*", Observability: config.Observability{
			Logs:    config.Logs{Enabled: true, LogGroup: "/aws/lambda-microvms/*"},
			Metrics: config.Metrics{Enabled: true}, Dashboard: config.Dashboard{Enabled: true},
		}}},
	}
}

// StackRole returns the role that CloudFormation acts as, or "" for the caller. A stack keeps the role that it was last given.
func (s Stage) StackRole() string {
	if s.Service.Deployment.RoleARN == "" && isDeployed(s) && s.Stack.RoleARN != nil {
		return *s.Stack.RoleARN
	}
	return s.Service.Deployment.RoleARN
}

func always(Stage) bool { return true }
func never(Stage) bool  { return false }

func isDeployed(s Stage) bool     { return s.Stack != nil && !s.Stack.IsEmpty() }
func isNew(s Stage) bool          { return !isDeployed(s) }
func hasEmptyStack(s Stage) bool  { return s.Stack != nil && s.Stack.IsEmpty() }
func hasOldTrust(s Stage) bool    { return s.OldTrust }
func usesChangeSets(s Stage) bool { return s.Service.Deployment.ChangeSets }
func hasStackPolicy(s Stage) bool { return s.Service.Deployment.StackPolicy != nil }

// A stack with its own bucket is created with only that, and then updated.
func createsDirectly(s Stage) bool { return isNew(s) && (!usesChangeSets(s) || ownsBucket(s)) }
func updatesDirectly(s Stage) bool { return !usesChangeSets(s) && (isDeployed(s) || ownsBucket(s)) }

func ownsBucket(s Stage) bool          { return s.Bucket.InStack }
func sharesBucket(s Stage) bool        { return s.Bucket.Shared }
func createsSharedBucket(s Stage) bool { return s.Bucket.Shared && s.Bucket.New }
func keepsVersions(s Stage) bool       { return s.Bucket.Shared || s.Service.Deployment.Bucket.Versioning }

// namesSharedBucket is false if the parameter is there and only its bucket is gone.
func namesSharedBucket(s Stage) bool {
	return createsSharedBucket(s) && s.Bucket.Name == bucket.SharedPattern(s.Service.Region)
}

func needsBaseVersion(s Stage) bool { return template.NeedsBaseImageVersion(s.Service) }

func hasLogs(s Stage) bool { return len(logGroups(s)) > 0 }

func hasVPC(s Stage) bool {
	return slices.ContainsFunc(s.Service.Sandboxes, func(sandbox config.Sandbox) bool { return sandbox.VPC != nil })
}
