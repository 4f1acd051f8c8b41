package config

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/config/jsontree"
	"github.com/sandpit/sandpit/internal/egress/rules"
)

// Service is a valid configuration, with variables resolved and defaults applied.
type Service struct {
	Name      string
	Dir       string // absolute; relative paths in the file start here
	File      string // absolute
	Stage     string
	Region    string
	StackName string
	Profile   string // empty for the AWS SDK's default chain

	Sandboxes []Sandbox // in the file's order
	Warnings  []Problem

	PackageDir      string   // package.path, absolute; empty if not set
	PackagePatterns []string // package.patterns
	UseDotenv       bool     // useDotenv is set, and not to false

	// These are zero after a Local load. They must not be changed.
	Functions        []Function // in the file's order
	FunctionSettings FunctionSettings
	Deployment       Deployment
	Prune            Prune
	Resources        *jsontree.Map // sections of a template, such as "Resources" and "Outputs"; none is null
	Extensions       *jsontree.Map // by logical id, each a mapping of valid attributes

	// Inputs holds the absolute path of every file that was read or looked for.
	// A change to any of them can change the result.
	Inputs []string
	// SecretFiles are those of Inputs that hold a build secret.
	SecretFiles []string
	// Dotenv holds the variables that dotenv files add to the process's own.
	// Load does not export them.
	Dotenv map[string]string
}

// Sandbox returns the sandbox called name. Its error lists the known names.
func (s *Service) Sandbox(name string) (*Sandbox, error) {
	names := make([]string, len(s.Sandboxes))
	for i := range s.Sandboxes {
		if s.Sandboxes[i].Name == name {
			return &s.Sandboxes[i], nil
		}
		names[i] = s.Sandboxes[i].Name
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("no sandbox named %q: service %s has no sandboxes", name, s.Name)
	}
	message := fmt.Sprintf("no sandbox named %q: service %s has %s", name, s.Name, quotedList(names, "and"))
	if near := nearest(name, names); near != "" {
		message += fmt.Sprintf("; did you mean %q?", near)
	}
	return nil, errors.New(message)
}

// ArtifactRules returns what decides the files of a sandbox that is not in S3,
// for [artifact.Select].
func (s *Service) ArtifactRules(sandbox *Sandbox) artifact.Rules {
	rules := artifact.Rules{
		Sandbox: sandbox.Name, Dir: sandbox.ArtifactDir, Dockerfile: sandbox.Dockerfile, Image: sandbox.Image,
		ServiceDir: s.Dir, ConfigFile: s.File, OmitDotenv: s.UseDotenv, Secrets: s.SecretFiles,
		ServicePatterns: s.PackagePatterns, Patterns: sandbox.PackagePatterns, HasPackage: sandbox.HasPackage,
	}
	if s.PackageDir != "" {
		rules.Omit = []string{s.PackageDir}
	}
	return rules
}

// Sandbox is one entry of "sandboxes".
type Sandbox struct {
	Name      string // as written, so it may hold any character
	ImageName string // <service>-<sandbox>-<stage>, in at most 64 of [A-Za-z0-9_-]
	LogicalID string // what its CloudFormation resources' ids begin with

	Image           string // a ready image, in place of an artifact
	Artifact        string // as written
	ArtifactDir     string // absolute; empty for an s3:// artifact, and with Image
	Dockerfile      string // absolute; empty for the one at the top of the artifact
	HasPackage      bool   // it has a "package" key, even an empty one
	PackagePatterns []string
	// Build holds "command" and the rest of "build". If the sandbox was not loaded for building, a missing secret is empty.
	Build buildspec.Spec

	Architecture     Architecture // on AWS
	BaseImageVersion string       // empty for the newest
	ExecHelper       bool         // on AWS, the image holds the helper that runs commands

	Description          string
	DescriptionIntrinsic json.RawMessage // if set, it stands in for Description on AWS

	MinimumMemory   int    // MiB
	Environment     []Pair // in the file's order, inherited variables first
	Inheritance     Inheritance
	AllCapabilities bool
	Setuid          bool
	Hooks           Hooks

	Egress        rules.Rules
	VPC           *VPC // nil without one
	IAM           IAM
	Observability Observability
	Tags          []Pair
}

// InS3 reports whether the sandbox's artifact is a zip that is already in S3.
func (s *Sandbox) InS3() bool { return s.ArtifactDir == "" && s.Image == "" }

// Source returns the artifact's directory and Dockerfile.
func (s *Sandbox) Source() artifact.Source {
	return artifact.Source{Dir: s.ArtifactDir, Dockerfile: s.Dockerfile}
}

// Architecture is a kind of processor, spelt as in the configuration.
type Architecture string

// The architectures of AWS's MicroVMs.
const (
	ARM64 Architecture = "arm64"
	X8664 Architecture = "x86_64"
)

// Inheritance says which variables of provider.environment a sandbox gets. Names that it sets itself are in neither list.
type Inheritance struct {
	Decided   bool     // inheritEnvironment is set, to either value
	Inherited []string // the names in Environment that came from the provider
	Withheld  []string // the provider's names that the sandbox does not get
}

// Pair is one entry of an ordered mapping.
type Pair struct {
	Key   string
	Value Value
}

// Value is text, or a CloudFormation function such as Ref that only AWS can evaluate.
type Value struct {
	Text      string          // empty for an intrinsic
	Intrinsic json.RawMessage // in its long form, such as {"Ref":"Queue"}; nil for text
}

// IsIntrinsic reports whether v is a CloudFormation function.
func (v Value) IsIntrinsic() bool { return len(v.Intrinsic) > 0 }

// ValueList is a list of values, or one CloudFormation function that gives the whole list.
type ValueList struct {
	Items     []Value
	Intrinsic json.RawMessage
}

// Hooks says which lifecycle requests the app wants.
type Hooks struct {
	Port int

	// Image hooks. Ready is enabled whenever a runtime hook is.
	Ready, Validate Hook
	// Runtime hooks.
	Run, Resume, Suspend, Terminate Hook
}

// Hook is one lifecycle request.
type Hook struct {
	Enabled        bool
	TimeoutSeconds int // zero if not given
}

// VPC is the network that a sandbox's connector joins.
type VPC struct {
	SubnetIDs        ValueList
	SecurityGroupIDs ValueList
	DualStack        bool
	// SharedARNs are the subnets and groups that were written as ARNs, which name their owner. The lists above have their ids.
	SharedARNs []string
}

type IAM struct {
	BuildRole, ExecutionRole, OperatorRole Role
}

// Role names an existing role or adds to the generated one, never both. The
// zero value is the generated role as it comes.
type Role struct {
	Existing *Value

	Statements          []json.RawMessage
	ManagedPolicies     ValueList
	PermissionsBoundary *Value
}

// Observability says what is logged and measured. Each Enabled field is the effective value: metrics and the dashboard are
// off whenever logs are.
type Observability struct {
	Logs      Logs
	Metrics   Metrics
	Alarms    *Alarms // nil without any
	Dashboard Dashboard
}

type Logs struct {
	Enabled       bool
	RetentionDays int
	LogGroup      string
}

// Metrics configures the counts taken from a sandbox's logs.
type Metrics struct {
	Enabled bool
	Filters []Filter // empty unless Enabled
}

// Filter counts the log lines that match a CloudWatch Logs pattern.
type Filter struct {
	Key       string
	LogicalID string // what the ids of its metric filter and alarm begin with
	Pattern   Value
}

// Alarms configures one alarm for each filter.
type Alarms struct {
	Notify     *Value      // nil if nobody is told
	Thresholds []Threshold // one for each filter, in the same order
}

// Threshold says when the alarm on one filter fires.
type Threshold struct {
	Filter             string
	Threshold          float64
	PeriodSeconds      int
	EvaluationPeriods  int
	DatapointsToAlarm  int
	ComparisonOperator string
	TreatMissingData   string
}

// Dashboard says whether a sandbox appears on its service's dashboard.
type Dashboard struct {
	Enabled bool
}
