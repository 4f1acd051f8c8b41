package config

import "encoding/json"

// Deployment says how a service's stack is created and updated.
type Deployment struct {
	Bucket     Bucket
	Prefix     string // the first segment of S3 keys; never empty
	ChangeSets bool   // deploymentMethod is "changesets"
	RoleARN    string // that CloudFormation acts as; empty for the caller's own rights

	StackTags        []Tag // with STAGE first, unless the file has its own
	Parameters       []StackParameter
	NotificationARNs []string
	StackPolicy      json.RawMessage // the whole document, {"Statement":[...]}; nil without one
	Rollback         *Rollback       // nil without a rollbackConfiguration
	DisableRollback  bool
}

// Bucket is where templates and zips are uploaded.
type Bucket struct {
	Name string // empty if the file names none
	// InStack asks for a bucket that is a resource of the stack, by enableLegacyDeploymentBucket or
	// ENABLE_LEGACY_DEPLOYMENT_BUCKET. It is ignored if Name is set.
	InStack bool

	KeptDeployments int // maxPreviousDeploymentArtifacts
	Versioning      bool
	Encryption      Encryption

	// These concern only a bucket in the stack.
	Tags              []Pair
	BlockPublicAccess bool
	SkipPolicy        bool
}

// Encryption holds the settings of each upload, named as in S3's PutObject.
// Empty ones are not to be sent.
type Encryption struct {
	ServerSideEncryption string
	KMSKeyID             string
	CustomerAlgorithm    string
	CustomerKey          string // as written; a secret
	CustomerKeyMD5       string
}

// Tag is a tag for an API call, so its value cannot be a CloudFormation function.
type Tag struct {
	Key, Value string
}

// StackParameter is the value of one of the template's parameters.
type StackParameter struct {
	Key, Value       string
	UsePreviousValue bool // Value is then empty
}

// Rollback names the alarms that CloudFormation watches during and after a deployment.
type Rollback struct {
	MonitoringMinutes int
	Triggers          []RollbackTrigger
}

// RollbackTrigger is one such alarm.
type RollbackTrigger struct {
	ARN, Type string
}

// Prune is "custom.prune".
type Prune struct {
	Automatic        bool // prune after each deployment; false if no number is given
	Number           int  // of older image versions to keep
	IncludeArtifacts bool
}
